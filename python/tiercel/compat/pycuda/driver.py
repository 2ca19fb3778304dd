"""Memory, copies, streams and events, under `pycuda.driver`'s names."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import math
import operator
import os
import re
from collections.abc import Iterator
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

import tiercel
from tiercel.compat import _device


class Error(Exception):
    pass


class LogicError(Error):
    pass


class MemoryError(Error, builtins.MemoryError):
    pass


@contextlib.contextmanager
def _as_pycuda_errors() -> Iterator[None]:
    try:
        yield
    except tiercel.Error as error:
        kind = MemoryError if error.code == tiercel.ErrorCode.out_of_memory else LogicError
        raise kind(str(error)) from None


def init(flags: int = 0) -> None:
    """Tiercel starts the device at first use."""


class Device:
    def __init__(self, ordinal: int) -> None:
        self._name = f"cuda:{ordinal}" if ordinal else "auto"

    @staticmethod
    def count() -> int:
        return max(1, sum(part["name"].startswith("cuda:") for part in tiercel.describe_system()["components"]))

    def name(self) -> str:
        return self._detail().split(",")[0]

    def compute_capability(self) -> tuple[int, int]:
        """(0, 0) for the CPU."""
        found = re.search(r"sm_(\d+)", self._detail())
        return divmod(int(found[1]) if found else 0, 10)

    def total_memory(self) -> int:
        return _memory_of(self._find())[1]

    def _detail(self) -> str:
        parts = tiercel.describe_system()["components"]
        return next(str(part["detail"]) for part in parts if part["name"] == self._find())

    def make_context(self, flags: int = 0) -> Context:
        context = Context(self)
        context.push()
        return context

    def retain_primary_context(self) -> Context:
        return Context(self)

    @_as_pycuda_errors()
    def _find(self) -> str:
        return tiercel.find_device(self._name)


class Context:
    """It only selects a device: all of one device's contexts are its primary one."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def push(self) -> None:
        _device.selection.stack.append(self._device._find())

    @staticmethod
    def pop() -> None:
        del _device.selection.stack[-1:]

    @staticmethod
    def get_current() -> Context:
        return Context(Context.get_device())

    attach = get_current

    @staticmethod
    def get_device() -> Device:
        return Device(int(_device.current().partition(":")[2] or 0))

    def detach(self) -> None:
        self.synchronize()

    @staticmethod
    @_as_pycuda_errors()
    def synchronize() -> None:
        _device.default_stream(_device.current()).synchronize()


class Stream:
    @_as_pycuda_errors()
    def __init__(self, flags: int = 0) -> None:
        self._stream = _device.create_stream(self)

    @property
    def handle(self) -> int:
        return self._stream.handle

    @_as_pycuda_errors()
    def synchronize(self) -> None:
        self._stream.synchronize()

    @_as_pycuda_errors()
    def wait_for_event(self, event: Event) -> None:
        if event._event is not None:
            self._stream.wait_for(event._event)


class Event:
    def __init__(self, flags: int = 0) -> None:
        self._event: tiercel.Event | None = None

    @_as_pycuda_errors()
    def record(self, stream: Stream | None = None) -> Event:
        self._event = _stream_or_default(stream).record()
        return self

    @_as_pycuda_errors()
    def synchronize(self) -> Event:
        if self._event is not None:
            self._event.wait()
        return self

    @_as_pycuda_errors()
    def query(self) -> bool:
        return self._event is None or self._event.ready()

    @_as_pycuda_errors()
    def time_since(self, start: Event) -> float:
        """In milliseconds."""
        if self._event is None or start._event is None:
            raise LogicError("both events must be recorded before they are timed")
        return self._event.milliseconds_since(start._event)

    def time_till(self, end: Event) -> float:
        return end.time_since(self)


class DeviceAllocation:
    """`int()` of it is the address. The memory goes when it is freed or collected, and no run or copy uses it."""

    def __init__(self, tensor: tiercel.Tensor) -> None:
        self._tensor: tiercel.Tensor | None = tensor

    def __index__(self) -> int:
        if self._tensor is None:
            raise LogicError("this allocation has been freed")
        return self._tensor.address

    def free(self) -> None:
        self._tensor = None


@_as_pycuda_errors()
def mem_alloc(bytes: SupportsIndex) -> DeviceAllocation:
    return DeviceAllocation(_device.allocate(operator.index(bytes)))


def mem_alloc_like(array: NDArray[Any]) -> DeviceAllocation:
    return mem_alloc(array.nbytes)


@_as_pycuda_errors()
def pagelocked_empty(shape: Any, dtype: DTypeLike, order: Literal["C", "F"] = "C") -> NDArray[Any]:
    dims = [operator.index(dim) for dim in (shape if np.iterable(shape) else [shape])]
    block = _device.allocate(math.prod(dims) * np.dtype(dtype).itemsize, pinned=True)
    # The array must hold the block itself, since `allocation_at` knows pinned memory by it.
    memory = tiercel.Tensor.from_address(block.address, block.shape, np.uint8, "cpu", owner=block)
    return np.asarray(memory).view(dtype).reshape(dims, order=order)


def pagelocked_zeros(shape: Any, dtype: DTypeLike, order: Literal["C", "F"] = "C") -> NDArray[Any]:
    array = pagelocked_empty(shape, dtype, order)
    array[...] = 0
    return array


def pagelocked_empty_like(array: NDArray[Any]) -> NDArray[Any]:
    return pagelocked_empty(array.shape, array.dtype)


def pagelocked_zeros_like(array: NDArray[Any]) -> NDArray[Any]:
    return pagelocked_zeros(array.shape, array.dtype)


def to_device(buffer: Any) -> DeviceAllocation:
    memory = mem_alloc(_bytes_of(buffer).size)
    memcpy_htod(memory, buffer)
    return memory


def from_device(devptr: SupportsIndex, shape: Any, dtype: DTypeLike, order: Literal["C", "F"] = "C") -> NDArray[Any]:
    array = np.empty(shape, dtype, order)
    memcpy_dtoh(array, devptr)
    return array


def from_device_like(devptr: SupportsIndex, other_ary: NDArray[Any]) -> NDArray[Any]:
    return from_device(devptr, other_ary.shape, other_ary.dtype)


def memset_d8(dest: SupportsIndex, data: int, count: int, stream: Stream | None = None) -> None:
    memcpy_htod_async(dest, np.full(count, data, np.uint8), stream)


def memset_d16(dest: SupportsIndex, data: int, count: int, stream: Stream | None = None) -> None:
    memcpy_htod_async(dest, np.full(count, data, np.uint16), stream)


def memset_d32(dest: SupportsIndex, data: int, count: int, stream: Stream | None = None) -> None:
    memcpy_htod_async(dest, np.full(count, data, np.uint32), stream)


memset_d8_async, memset_d16_async, memset_d32_async = memset_d8, memset_d16, memset_d32


def mem_get_info() -> tuple[int, int]:
    """The free bytes, and all of them."""
    return _memory_of(_device.current())


def _memory_of(device: str) -> tuple[int, int]:
    if device == "cpu":
        page = os.sysconf("SC_PAGE_SIZE")
        return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")
    driver, ordinal = ctypes.CDLL("libcuda.so.1"), int(device.partition(":")[2])
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            raise LogicError(f"{function} failed with the status {status}")

    with contextlib.ExitStack() as undo:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), ordinal)
        undo.callback(call, "cuDevicePrimaryCtxRelease_v2", ordinal)
        call("cuCtxPushCurrent_v2", context)
        undo.callback(call, "cuCtxPopCurrent_v2", ctypes.byref(context))
        call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


def memcpy_htod(dest: SupportsIndex, src: Any) -> None:
    memcpy_htod_async(dest, src)


def memcpy_dtoh(dest: Any, src: SupportsIndex) -> None:
    memcpy_dtoh_async(dest, src)


def memcpy_dtod(dest: SupportsIndex, src: SupportsIndex, size: int) -> None:
    memcpy_dtod_async(dest, src, size)


@_as_pycuda_errors()
def memcpy_htod_async(dest: SupportsIndex, src: Any, stream: Stream | None = None) -> None:
    source, queue = _bytes_of(src), _stream_or_default(stream)
    # As in CUDA, a pageable array may be changed as soon as this returns.
    if stream is not None and queue.device == "cpu" and not _is_pinned(source):
        source = source.copy()
    done = queue.copy(_device_bytes(dest, source.size, queue), source)
    if stream is None:
        done.wait()


@_as_pycuda_errors()
def memcpy_dtoh_async(dest: Any, src: SupportsIndex, stream: Stream | None = None) -> None:
    target, queue = _bytes_of(dest), _stream_or_default(stream)
    queue.copy(target, _device_bytes(src, target.size, queue))
    # As in CUDA, a pageable array may be read as soon as this returns.
    if stream is None or not _is_pinned(target):
        queue.synchronize()


@_as_pycuda_errors()
def memcpy_dtod_async(dest: SupportsIndex, src: SupportsIndex, size: int, stream: Stream | None = None) -> None:
    queue = _stream_or_default(stream)
    done = queue.copy(_device_bytes(dest, size, queue), _device_bytes(src, size, queue))
    if stream is None:
        done.wait()


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"Tiercel's stand-in for pycuda has no '{name}': it covers memory, copies, streams and events. "
        "Install the real pycuda for the rest, and it is used in the stand-in's place"
    )


def _stream_or_default(stream: Stream | None) -> tiercel.Stream:
    if stream is not None and not isinstance(stream, Stream):
        raise TypeError(f"a stream is a pycuda.driver.Stream, not a {type(stream).__name__}")
    return _device.default_stream(_device.current()) if stream is None else stream._stream


def _bytes_of(host: Any) -> NDArray[np.uint8]:
    if not isinstance(host, np.ndarray):
        return np.frombuffer(host, np.uint8)
    if not host.flags.forc:
        raise ValueError("ndarray is not contiguous")
    return host.ravel(order="A").view(np.uint8)


def _is_pinned(host: NDArray[np.uint8]) -> bool:
    return _device.allocation_at(host.ctypes.data) is not None


def _device_bytes(address: SupportsIndex, size: int, queue: tiercel.Stream) -> tiercel.Tensor:
    return _device.view(operator.index(address), (size,), np.uint8, queue.device, "the copy")
