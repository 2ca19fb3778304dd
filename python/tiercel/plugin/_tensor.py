"""Tensors as a JIT plugin sees them during a run."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tiercel import _native
from tiercel._arrays import DTYPES, Array
from tiercel._data_types import ElementType, TensorFormat, element_type
from tiercel.plugin._descs import Shape

PackedBuffer: TypeAlias = tuple[_native.Tensor, int, list[int], bool]
"""The memory, the layout, the strides, and whether it is read-only."""

_GROUPS = {TensorFormat.CHW2: 2, TensorFormat.CHW4: 4, TensorFormat.CHW16: 16, TensorFormat.CHW32: 32}
_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class Loan:
    """One call's right to its tensors' memory."""

    has_ended = False


class Tensor:
    """Memory that a plugin may use until it returns. NumPy, PyTorch and CuPy take it without a copy.

    They see the logical axes whatever the layout, but for `CHWn`, which they see as [..., ceil(C / n), H, W, n].
    """

    def __init__(self, packed: PackedBuffer, loan: Loan) -> None:
        self._native, layout, strides, self._is_read_only = packed
        self._format = TensorFormat(layout)
        self._shape, self._strides = tuple(self._native.shape), tuple(strides)
        self._loan = loan

    @property
    def data_ptr(self) -> int:
        if self._loan.has_ended:
            raise RuntimeError("a plugin's tensor can be used only until its impl returns; keep a copy instead")
        return self._native.address

    @property
    def dtype(self) -> ElementType:
        return element_type(self._native.dtype)

    @property
    def shape(self) -> Shape:
        """A size that depends on data is at its upper bound."""
        return Shape(self._shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements. In a `CHWn` layout, that of C is from one group of n channels to the next."""
        return self._strides

    @property
    def format(self) -> TensorFormat:
        return self._format

    @property
    def scale(self) -> float:
        """Always 1: an int8 tensor reaches a plugin as the integers that the model gives."""
        return 1.0

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return str(self._native.device)

    def numel(self) -> int:
        return math.prod(self._shape)

    def aliased(self, shape: Iterable[SupportsIndex] | None = None) -> Tensor:
        """The start of the same memory as a dense tensor, which is how an output with a size from data is written."""
        alias = copy.copy(self)
        if shape is None:
            return alias
        dims = tuple(Shape(shape))
        if self._format != TensorFormat.LINEAR:
            raise ValueError(f"only a LINEAR tensor can be given another shape, and this is {self._format.name}")
        if any(dim < 0 for dim in dims) or math.prod(dims) > math.prod(self._native.shape):
            raise ValueError(f"the shape {dims} does not fit in a tensor with room for {tuple(self._native.shape)}")
        alias._shape, alias._strides = dims, tuple(math.prod(dims[axis + 1 :]) for axis in range(len(dims)))
        return alias

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._native.device.is_cuda:
            raise AttributeError("this tensor is on the CPU; use np.asarray, or DLPack")
        # PyTorch refuses memory that is marked as read-only.
        return self._interface(is_read_only=False) | {"stream": None}

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._native.device.is_cuda or DTYPES[self._native.dtype].isbuiltin != 1:
            raise AttributeError("this tensor is on a GPU, or has a type that the interface cannot name")
        return self._interface(self._is_read_only)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._native.device.is_cuda:
            raise TypeError(f"NumPy cannot reach a tensor on {self.device}; use PyTorch or CuPy, or build for the CPU")
        own = DTYPES[self._native.dtype]
        bits = _Bits(self, self._interface(self._is_read_only) | {"typestr": np.dtype(f"u{own.itemsize}").str})
        return np.asarray(bits).view(own).astype(dtype or own, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        is_read_only = self._is_read_only and not self._native.device.is_cuda
        _ = self.data_ptr
        exposed: Any = self._native.expose_strided(*self._axes(), is_read_only)
        return exposed.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._native.device
        return _DLPACK_CUDA if device.is_cuda else _DLPACK_CPU, device.index

    def __repr__(self) -> str:
        return f"Tensor(shape={self._shape}, dtype={self.dtype}, format={self._format.name}, device='{self.device}')"

    def _axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        group = _GROUPS.get(self._format)
        if group is None:
            return self._shape, self._strides
        *batch, channels, height, width = self._shape
        return (*batch, -(-channels // group), height, width, group), (*self._strides, 1)

    def _interface(self, is_read_only: bool) -> dict[str, Any]:
        dtype = DTYPES[self._native.dtype]
        shape, strides = self._axes()
        in_bytes = None if self._format == TensorFormat.LINEAR else tuple(x * dtype.itemsize for x in strides)
        data = (self.data_ptr, is_read_only)
        return {"version": 3, "shape": shape, "typestr": dtype.str, "strides": in_bytes, "data": data}


class _Bits:
    """A tensor's elements as unsigned integers."""

    def __init__(self, tensor: Tensor, interface: dict[str, Any]) -> None:
        self._kept_alive, self.__array_interface__ = tensor, interface
