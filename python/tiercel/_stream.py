from __future__ import annotations

from tiercel import _native
from tiercel._arrays import to_address
from tiercel._completion import Completion, Event
from tiercel._tensor import DEFAULT_STREAM, Queued, Tensor, TensorLike, borrow, note_user


class Stream:
    """A queue of work that runs in order: a CUDA stream on a GPU, a thread on the CPU. Threads may share one."""

    __slots__ = ("_native",)

    def __init__(self, device: str = "auto", *, handle: int | None = None) -> None:
        """With a `handle`, it uses a stream that someone else made and keeps alive; 0 is the default stream."""
        place = _native.find_device(device)
        self._native = (
            _native.Stream(place) if handle is None else _native.Stream(place, to_address(handle, "a stream"))
        )

    @property
    def device(self) -> str:
        return str(self._native.device)

    @property
    def handle(self) -> int:
        return self._native.handle

    def copy(self, to: TensorLike, source: TensorLike) -> Completion:
        """Queues a copy, and keeps both tensors alive. A GPU blocks the caller for host memory that is not pinned."""
        # Tiercel's own tensors are ordered by the caller's `wait_for`, so that a copy can overlap a run.
        own = (self.handle or DEFAULT_STREAM) if self._native.device.is_cuda else None
        streams = [None if isinstance(tensor, Tensor) else own for tensor in (to, source)]
        done = self._native.copy(
            borrow(to, "the copy's destination", streams[0]), borrow(source, "the copy's source", streams[1])
        )
        queued = Queued(done)
        note_user(to, queued)
        note_user(source, queued)
        return Completion._of(done)

    def wait_for(self, other: Completion) -> None:
        """Holds later work back until `other` has ended."""
        self._native.wait_for(other._native)

    def record(self) -> Event:
        """Ends when all that is queued now has, and fails if any of that failed since the last event."""
        return Event._of(self._native.record())

    def synchronize(self) -> None:
        self._native.synchronize()
