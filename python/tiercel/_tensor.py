from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tiercel import _native
from tiercel._arrays import DTYPES, Array, ShapeLike, dtype_number, to_address, to_dims
from tiercel._errors import Error, invalid

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_MANAGED = 1, 2, 13
DEFAULT_STREAM = 1
"""CUDA's legacy default stream, as the array API names it. Tiercel's own streams keep order with it."""
_NO_STREAM = -1
_USERS_BETWEEN_SWEEPS = 8


class Queued:
    """Work on some tensors, for them to find: one copy, or the latest run of a context."""

    __slots__ = ("is_last", "latest")

    def __init__(self, only: _native.Completion | None = None) -> None:
        self.latest = only
        self.is_last = only is not None

    def is_over(self) -> bool:
        return self.is_last and (self.latest is None or self.latest.has_ended())


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


TensorLike: TypeAlias = "Tensor | Array | SupportsDLPack"


class Tensor:
    """Dense row-major memory on the host or a GPU. Other libraries take it by DLPack, without a copy."""

    __slots__ = ("__weakref__", "_native", "_users")

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = np.float32, device: str = "cpu", *, pinned: bool = False
    ) -> None:
        """The elements are not initialised. With `pinned`, it is host memory that `device` copies without blocking."""
        self._native = _native.allocate(dtype_number(dtype), to_dims(shape), _native.find_device(device), pinned)
        self._users: set[Queued] = set()

    @classmethod
    def _adopt(cls, native: _native.Tensor) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._native, tensor._users = native, set()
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

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        """Makes the consumer's `stream` wait for the work that is queued on this tensor. On the host, this waits."""
        if self._native.device.is_cuda:
            self._hold_back(DEFAULT_STREAM if stream is None else stream)
        else:
            for done in self._queued():
                done.settle()
        exposed: Any = self._native.expose_dlpack()
        return exposed.__dlpack__(**options)

    def _queued(self) -> list[_native.Completion]:
        return [done for user in tuple(self._users) if (done := user.latest) is not None and not done.has_ended()]

    def _hold_back(self, stream: int) -> None:
        for done in self._queued() if stream != _NO_STREAM else ():
            _native.Stream(self._native.device, stream).wait_for(done)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._native.device
        return _DLPACK_CUDA if device.is_cuda else _DLPACK_CPU, device.index

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"


def copy(to: TensorLike, source: TensorLike) -> None:
    """Copies between tensors of one type and shape, on any devices, before it returns."""
    _native.copy(
        borrow(to, "the copy's destination", DEFAULT_STREAM), borrow(source, "the copy's source", DEFAULT_STREAM)
    )


def as_array(tensor: _native.Tensor) -> Array:
    """The same host memory."""
    buffer: Any = tensor  # Before Python 3.12 the buffer protocol has no type.
    return np.ndarray(tensor.shape, DTYPES[tensor.dtype], buffer)


def borrow(tensor: object, role: str, stream: int | None = None) -> _native.Tensor:
    """The same memory, kept alive. `role` names it in an error.

    Work on `stream` then finds a GPU's tensor written. Leave it out where the work comes later, on a stream that is not
    known yet: waiting would then be useless, and would break a capture that the caller has begun.
    """
    if isinstance(tensor, Tensor):
        if stream is not None and tensor._users and tensor._native.device.is_cuda:
            tensor._hold_back(stream)
        return tensor._native
    try:
        if isinstance(tensor, np.ndarray):
            return borrow_array(tensor)
        return _native.from_dlpack(_capsule_of(tensor, stream))
    except (Error, BufferError, RuntimeError) as problem:
        raise invalid(f"cannot use {role}: {problem}") from None


def borrow_array(array: Array) -> _native.Tensor:
    # Not by DLPack, through which NumPy passes neither the types of ml_dtypes nor, before 2.1, read-only arrays.
    if not array.flags.c_contiguous:
        raise invalid("it is not contiguous in row-major order; make a contiguous copy")
    return _native.wrap_array(array, dtype_number(array.dtype))


def note_user(tensor: object, queued: Queued) -> None:
    if isinstance(tensor, Tensor) and queued not in tensor._users:
        if len(tensor._users) % _USERS_BETWEEN_SWEEPS == _USERS_BETWEEN_SWEEPS - 1:
            tensor._users.difference_update([user for user in tuple(tensor._users) if user.is_over()])
        tensor._users.add(queued)


def _capsule_of(tensor: Any, stream: int | None) -> object:
    if not hasattr(tensor, "__dlpack__"):
        raise invalid(f"a {type(tensor).__name__} is not a tensor; pass an array, or anything that speaks DLPack")
    is_on_gpu = hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] in (
        _DLPACK_CUDA,
        _DLPACK_MANAGED,
    )
    options = {"stream": stream} if is_on_gpu and stream is not None else {}
    try:
        return tensor.__dlpack__(max_version=(1, 1), **options)
    except TypeError:
        return tensor.__dlpack__(**options)
