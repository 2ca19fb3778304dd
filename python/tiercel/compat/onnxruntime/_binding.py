from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import tiercel
from tiercel._arrays import Array
from tiercel._settled_run import run_and_wait
from tiercel.compat.onnxruntime._errors import InvalidArgument, translated
from tiercel.compat.onnxruntime._values import OrtValue, device_named, to_dtype


class _Session(Protocol):
    """What a binding needs of the `InferenceSession` that makes it."""

    _device: str
    _input_names: Collection[str]
    _output_names: list[str]


class IOBinding:
    """Memory for a session's inputs and outputs. What lies on the engine's device is used in place."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, tiercel.Tensor] = {}
        self._targets: dict[str, tiercel.Tensor | str] = {}
        """By output, the caller's memory, or the device on which each run gives new memory."""
        self._results: dict[str, tiercel.Tensor] = {}
        self._context: tiercel.Context | None = None
        self._purpose: object = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _value_at(buffer_ptr, shape, element_type, device_named(device_type, device_id)))

    @translated()
    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """A value on another device is copied now."""
        _require_name(name, self._session._input_names, "input")
        tensor, device = ortvalue._tensor, self._session._device
        self._inputs[name] = tensor if tensor.device == device else tensor.to(device)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            _require_name(name, self._session._output_names, "output")
            self._targets[name] = device
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and its shape")
        else:
            self.bind_ortvalue_output(name, _value_at(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _require_name(name, self._session._output_names, "output")
        self._targets[name] = self._results[name] = ortvalue._tensor

    def synchronize_inputs(self) -> None:
        """Runs keep order with CUDA's default stream, and copies have ended when their calls return."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if missing := [name for name in self._targets if name not in self._results]:
            raise RuntimeError(f"output '{missing[0]}' has no value yet; call run_with_iobinding first")
        return [OrtValue(self._results[name]) for name in self._targets]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value._tensor.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def _run(self, engine: tiercel.Engine, stream: int | None) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound; call bind_output")
        in_place = {
            name: target
            for name, target in self._targets.items()
            if isinstance(target, tiercel.Tensor) and target.device == engine.device and name not in self._inputs
        }
        # A context cannot unbind an output.
        if self._context is None or self._purpose != (engine, in_place.keys()):
            self._context, self._purpose = engine.create_context(), (engine, in_place.keys())
        for name, tensor in (self._inputs | in_place).items():
            self._context.bind(name, tensor)
        run_and_wait(self._context, stream)
        for name, target in self._targets.items():
            if isinstance(target, str):
                self._results[name] = self._context.output(name).to(target)
            elif name not in in_place:
                tiercel.copy(target, self._context.output(name))


def _require_name(name: str, known: Collection[str], side: str) -> None:
    if name not in known:
        raise InvalidArgument(f"the model has no {side} '{name}'; its {side}s are {', '.join(map(repr, known))}")


@translated()
def _value_at(address: int, shape: Sequence[int], element_type: Any, device: str) -> OrtValue:
    return OrtValue(tiercel.Tensor.from_address(address, shape, to_dtype(element_type), device))
