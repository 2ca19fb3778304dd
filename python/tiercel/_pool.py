from __future__ import annotations

import weakref
from collections.abc import Coroutine
from typing import Any

from tiercel import _native
from tiercel._completion import Completion, Future
from tiercel._context import Inputs, Outputs, Signature
from tiercel._engine import Engine


class ContextPool:
    """Serves `Context.infer` to any number of threads and tasks, from a few contexts and a bounded queue.

    Each call copies its inputs, so the caller may reuse them as soon as it returns.
    """

    def __init__(self, engine: Engine, *, contexts: int = 2, queue_limit: int = 64) -> None:
        """`contexts` requests run at once, and `queue_limit` more may wait."""
        self._native = _native.ContextPool(engine._native, contexts, queue_limit)
        self._signature = Signature(engine)
        self._turnstiles: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    def submit(self, inputs: Inputs) -> Future[Outputs]:
        """Blocks while the queue is full."""
        return Future(self._native.submit(self._signature.to_tensors(inputs)), self._signature.to_arrays)

    def try_submit(self, inputs: Inputs) -> Future[Outputs] | None:
        """Gives None where `submit` would block."""
        return self._try_submit(self._signature.to_tensors(inputs))

    def infer(self, inputs: Inputs) -> Coroutine[Any, Any, Outputs]:
        """Waits for room in the queue and then for the result, without blocking the event loop."""
        # The coroutine may start long after this call, so the inputs are taken here.
        tensors = self._signature.to_tensors(inputs)
        if not self._turnstiles and (future := self._try_submit(tensors)) is not None:
            return _result_of(future)
        return self._queue_up({name: _copy_of(tensor) for name, tensor in tensors.items()})

    async def _queue_up(self, tensors: dict[str, _native.Tensor]) -> Outputs:
        import asyncio  # noqa: PLC0415  It is slow to import, and whoever awaits has it already.

        # One task of a loop waits for room, and the rest wait for it, so a free place wakes one task and not all.
        async with self._turnstiles.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            while (future := self._try_submit(tensors)) is None:
                await Completion._of(self._native.vacancy())
        return await future

    def _try_submit(self, tensors: dict[str, _native.Tensor]) -> Future[Outputs] | None:
        future = self._native.try_submit(tensors)
        return None if future is None else Future(future, self._signature.to_arrays)


async def _result_of(future: Future[Outputs]) -> Outputs:
    return await future


def _copy_of(tensor: _native.Tensor) -> _native.Tensor:
    copy = _native.allocate(tensor.dtype, tensor.shape, tensor.device, False)
    _native.copy(copy, tensor)
    return copy
