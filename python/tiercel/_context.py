from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tiercel import _native
from tiercel._arrays import Array, ShapeLike, conform, to_address, to_dims
from tiercel._completion import Completion
from tiercel._errors import invalid
from tiercel._memory import WorkingMemory
from tiercel._stream import Stream
from tiercel._tensor import DEFAULT_STREAM, Queued, Tensor, TensorLike, as_array, borrow, borrow_array, note_user
from tiercel._tensor_info import EngineLike

Inputs: TypeAlias = Mapping[str, Any]
Outputs: TypeAlias = dict[str, Array]


class Context:
    """The working memory for running an engine, from `Engine.create_context`. It has one user at a time.

    Its runs happen in the order of the calls, whatever their streams, and finish even if it is dropped.
    """

    __slots__ = ("__weakref__", "_native", "_queued", "_signature")

    def __init__(self, engine: EngineLike, memory: WorkingMemory | None = None) -> None:
        self._queued = Queued()
        native = engine._native
        self._native = native.create_context() if memory is None else native.create_context_in(memory._native)
        self._signature = Signature(engine)

    def __del__(self) -> None:
        self._queued.is_last = True

    def infer(self, inputs: Inputs) -> Outputs:
        """Runs on arrays or tensors, waits, and gives new arrays. It neither uses nor changes what is bound."""
        return self._signature.to_arrays(self._native.infer(self._signature.to_tensors(inputs)))

    def bind(self, name: str, tensor: TensorLike) -> None:
        """Makes later runs read an input from, or write an output to, `tensor`, which is kept alive and not copied."""
        self._native.bind(name, borrow(tensor, f"the tensor for '{name}'"))
        note_user(tensor, self._queued)

    def bind_address(self, name: str, address: int) -> None:
        """Binds raw memory, which the caller keeps alive. An input with dynamic dimensions also needs `set_shape`."""
        self._native.bind_address(name, to_address(address, "an address"))

    def set_shape(self, name: str, shape: ShapeLike) -> None:
        self._native.set_shape(name, to_dims(shape))

    def shape(self, name: str) -> tuple[int, ...]:
        """A size that depends on data is -1 until `enqueue`, and after it this waits for the run."""
        return tuple(self._native.shape(name))

    def enqueue(self, stream: int | Stream | None = None) -> Completion:
        """Queues a run on what is bound, and returns. With no stream named, the context uses one of its own."""
        if type(stream) is int and stream >= 0:
            done = self._native.enqueue_on_handle(stream)
        elif stream is None:
            done = self._native.enqueue()
        elif isinstance(stream, Stream):
            done = self._native.enqueue_on_stream(stream._native)
        else:
            done = self._native.enqueue_on_handle(to_address(stream, "a stream's handle"))
        completion = Completion()  # A call of `_of` would add a tenth to this one.
        completion._native = self._queued.latest = done
        return completion

    def output(self, name: str) -> Tensor:
        """Waits for the latest `enqueue` and gives an output with its real shape. The next run overwrites it."""
        return self._adopt(self._native.output(name))

    def state(self, name: str) -> Tensor:
        """Waits for the runs so far, and gives the memory from which the next one reads a state. It may be written."""
        return self._adopt(self._native.state(name))

    def reset(self) -> None:
        """Waits for the runs so far, and sets every state and camera history to zeros."""
        self._native.reset()

    def _adopt(self, native: _native.Tensor) -> Tensor:
        tensor = Tensor._adopt(native)
        note_user(tensor, self._queued)
        return tensor


class Signature:
    """Carries an engine's inputs and outputs between Python and the library."""

    def __init__(self, engine: EngineLike) -> None:
        self._dtypes = {info.name: info.dtype for info in engine.inputs}
        self._output_names = [info.name for info in engine.outputs]

    def to_tensors(self, inputs: Inputs) -> dict[str, _native.Tensor]:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise invalid(f"the inputs are given as a dict with the keys {list(self._dtypes)}")
        return {name: self._to_tensor(name, value) for name, value in inputs.items()}

    def to_arrays(self, outputs: dict[str, _native.Tensor]) -> Outputs:
        return {name: as_array(outputs[name]) for name in self._output_names}

    def _to_tensor(self, name: str, value: Any) -> _native.Tensor:
        if name not in self._dtypes:
            raise invalid(f"the engine has no input {name!r}; its inputs are {', '.join(map(repr, self._dtypes))}")
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            return borrow(value, f"input '{name}'", DEFAULT_STREAM)
        return borrow_array(conform(name, value, self._dtypes[name]))
