"""NumPy's types and shapes, and the conversions that `infer` allows."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tiercel import _native
from tiercel._errors import invalid

Array: TypeAlias = NDArray[Any]
ShapeLike: TypeAlias = Iterable[SupportsIndex]

_NUMPY = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
_NARROW = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
DTYPES: dict[int, np.dtype[Any]] = {number: np.dtype(code) for number, code in _NUMPY.items()} | {
    number: np.dtype(getattr(ml_dtypes, name)) for number, name in _NARROW.items()
}
"""By ONNX's number, which is also `tiercel::DType`'s."""
_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def dtype_number(dtype: DTypeLike) -> int:
    try:
        return _NUMBERS[np.dtype(dtype)]
    except (KeyError, TypeError):
        raise invalid(f"Tiercel has no element type {dtype}") from None


def to_dims(shape: ShapeLike) -> list[int]:
    try:
        dims = [operator.index(dim) for dim in shape]
    except TypeError:
        raise invalid(f"a shape is a sequence of integers, not {shape!r}") from None
    if any(abs(dim) >= 2**63 for dim in dims):
        raise invalid(f"the shape {dims} is too large for any memory")
    return dims


def to_address(value: SupportsIndex, role: str) -> int:
    try:
        address = operator.index(value)
    except TypeError:
        address = -1
    if not 0 <= address < 2**64:
        raise invalid(f"{role} is given as a non-negative integer, not as {value!r}")
    return address


def conform(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """A dense array of `dtype`. The library converts the elements, by the same rules as the command does."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as problem:
        raise invalid(f"input '{name}' is not an array: {problem}") from None
    if array.dtype == dtype:
        return array if array.flags.c_contiguous else array.copy(order="C")
    held = array.dtype.newbyteorder("=")
    if held not in _NUMBERS:
        raise invalid(f"input '{name}' must have the type {dtype}, not {array.dtype}")
    # Whoever writes [1, 2] for a float input means floats.
    if isinstance(value, (list, tuple, int)) and "float" in dtype.name:
        held = np.dtype(np.float64)
    given = _native.wrap_array(np.asarray(array, held, order="C"), _NUMBERS[held])
    converted: Any = _native.conform(given, _NUMBERS[dtype], name)
    return np.ndarray(array.shape, dtype, converted)
