from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tiercel import _native
from tiercel._arrays import DTYPES, Array, ShapeLike, dtype_number, to_address, to_dims
from tiercel._errors import Error, invalid

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


TensorLike: TypeAlias = "Tensor | Array | SupportsDLPack"


class Tensor:
    """Dense row-major memory on the host or a GPU. Other libraries take it by DLPack, without a copy."""

    __slots__ = ("__weakref__", "_native")

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = np.float32, device: str = "cpu", *, pinned: bool = False
    ) -> None:
        """The elements are not initialised. With `pinned`, it is host memory that `device` copies without blocking."""
        self._native = _native.allocate(dtype_number(dtype), to_dims(shape), _native.find_device(device), pinned)

    @classmethod
    def _adopt(cls, native: _native.Tensor) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._native = native
        return tensor

    @classmethod
    def from_numpy(cls, array: Array, device: str = "cpu") -> Tensor:
        """A copy of `array` on `device`."""
        tensor = cls(array.shape, array.dtype, device)
        copy(tensor, np.asarray(array, order="C"))
        return tensor

    @classmethod
    def from_address(
        cls, address: int, shape: ShapeLike, dtype: DTypeLike, device: str, *, owner: object = None
    ) -> Tensor:
        """Raw memory, which is not checked. `owner` is kept alive for as long as Tiercel may touch it."""
        start, place = to_address(address, "an address"), _native.find_device(device)
        return cls._adopt(_native.wrap(start, dtype_number(dtype), to_dims(shape), place, False, (owner,)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._native.dtype]

    @property
    def device(self) -> str:
        return str(self._native.device)

    @property
    def nbytes(self) -> int:
        return self._native.bytes

    @property
    def address(self) -> int:
        return self._native.address

    def to(self, device: str) -> Tensor:
        """A new copy on `device`."""
        tensor = Tensor(self.shape, self.dtype, device)
        copy(tensor, self)
        return tensor

    def numpy(self) -> Array:
        """A new copy on the host. `np.asarray` shares a host tensor's memory instead."""
        return as_array(self.to("cpu")._native)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._native.device.is_cuda:
            raise TypeError(f"NumPy cannot reach a tensor on {self.device}; call numpy() for a copy")
        return as_array(self._native).astype(dtype or self.dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self._native.expose_dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._native.device
        return _DLPACK_CUDA if device.is_cuda else _DLPACK_CPU, device.index

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"


def copy(to: TensorLike, source: TensorLike) -> None:
    """Copies between tensors of one type and shape, on any devices, before it returns."""
    _native.copy(borrow(to, "the copy's destination"), borrow(source, "the copy's source"))


def as_array(tensor: _native.Tensor) -> Array:
    """The same host memory."""
    buffer: Any = tensor  # Before Python 3.12 the buffer protocol has no type.
    return np.ndarray(tensor.shape, DTYPES[tensor.dtype], buffer)


def borrow(tensor: object, role: str) -> _native.Tensor:
    """The same memory, kept alive. `role` names it in an error."""
    if isinstance(tensor, Tensor):
        return tensor._native
    try:
        if isinstance(tensor, np.ndarray):
            return borrow_array(tensor)
        return _native.from_dlpack(_capsule_of(tensor))
    except (Error, BufferError, RuntimeError) as problem:
        raise invalid(f"cannot use {role}: {problem}") from None


def borrow_array(array: Array) -> _native.Tensor:
    # Not by DLPack, through which NumPy passes neither the types of ml_dtypes nor, before 2.1, read-only arrays.
    if not array.flags.c_contiguous:
        raise invalid("it is not contiguous in row-major order; make a contiguous copy")
    return _native.wrap_array(array, dtype_number(array.dtype))


def _capsule_of(tensor: Any) -> object:
    if not hasattr(tensor, "__dlpack__"):
        raise invalid(f"a {type(tensor).__name__} is not a tensor; pass an array, or anything that speaks DLPack")
    try:
        return tensor.__dlpack__(max_version=(1, 1))
    except TypeError:
        return tensor.__dlpack__()
