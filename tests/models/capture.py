"""Captures a run into a CUDA graph as a caller would, through the driver alone."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator

import tiercel


@contextlib.contextmanager
def captured(context: tiercel.Context) -> Iterator[Callable[[], None]]:
    """Gives a function that launches the graph, and waits for it."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        assert getattr(driver, name)(*arguments) == 0, name

    owner, stream, graph, ready = (ctypes.c_void_p() for _ in range(4))
    with contextlib.ExitStack() as undo:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(owner), 0)
        undo.callback(call, "cuDevicePrimaryCtxRelease_v2", 0)
        call("cuCtxPushCurrent_v2", owner)
        undo.callback(call, "cuCtxPopCurrent_v2", ctypes.byref(owner))
        call("cuStreamCreate", ctypes.byref(stream), 1)
        undo.callback(call, "cuStreamDestroy_v2", stream)
        call("cuStreamBeginCapture_v2", stream, 0)
        try:
            context.enqueue(stream=stream.value)
        finally:
            call("cuStreamEndCapture", stream, ctypes.byref(graph))
            undo.callback(call, "cuGraphDestroy", graph)
        call("cuGraphInstantiateWithFlags", ctypes.byref(ready), graph, ctypes.c_ulonglong(0))
        undo.callback(call, "cuGraphExecDestroy", ready)

        def replay() -> None:
            call("cuGraphLaunch", ready, stream)
            call("cuStreamSynchronize", stream)

        yield replay
