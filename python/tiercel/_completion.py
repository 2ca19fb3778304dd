from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeAlias, TypeVar

from tiercel import _native
from tiercel._errors import Error

T = TypeVar("T")
SomeCompletion = TypeVar("SomeCompletion", bound="Completion")
NativeCompletion: TypeAlias = _native.Completion
NativeFuture: TypeAlias = _native.EngineFuture | _native.OutputsFuture


class Completion:
    """The end of some work that was started earlier. It can be awaited, shared by threads, or dropped."""

    __slots__ = ("_native",)
    _native: NativeCompletion

    @classmethod
    def _of(cls: type[SomeCompletion], native: NativeCompletion) -> SomeCompletion:
        completion = cls()
        completion._native = native
        return completion

    def wait(self) -> None:
        """Blocks until the work has ended, and raises its failure."""
        self._native.wait()

    def ready(self) -> bool:
        """Whether the work has ended. It never blocks, but raises a failure too."""
        return self._native.ready()

    def then(self, callback: Callable[[Error | None], object]) -> None:
        """Calls back with the failure, or None. All callbacks take turns on one thread, so they should be brief."""
        self._native.then(callback)

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio  # noqa: PLC0415  It is slow to import, and whoever awaits has it already.

        if self.ready():
            return
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_failure: Error | None) -> None:
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                loop.call_soon_threadsafe(ended.set)

        self.then(wake)
        yield from ended.wait().__await__()
        self.ready()


class Event(Completion):
    """The moment at which a stream reached some point."""

    __slots__ = ()
    _native: _native.Event

    def milliseconds_since(self, earlier: Event) -> float:
        """Waits for both events, which must be of one device."""
        return self._native.milliseconds_since(earlier._native)


class Future(Completion, Generic[T]):
    """A `Completion` with a result, which awaiting it gives. Cancelling the task that awaits it cancels the work."""

    __slots__ = ("_convert",)
    _native: NativeFuture

    def __init__(self, native: NativeFuture, convert: Callable[[Any], T]) -> None:
        self._native, self._convert = native, convert

    def get(self) -> T:
        """Waits for the result."""
        return self._convert(self._native.get())

    def cancel(self) -> None:
        """Asks the work to stop. If it does, it fails with `ErrorCode.cancelled`."""
        self._native.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        try:
            yield from super().__await__()
        except BaseException:
            self.cancel()
            raise
        return self.get()
