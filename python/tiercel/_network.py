from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from tiercel import _native
from tiercel._arrays import ShapeLike, to_dims
from tiercel._data_types import element_number
from tiercel._errors import invalid
from tiercel._sources import ModelProto, Source, to_source
from tiercel._tensor import borrow_array
from tiercel._tensor_info import TensorInfo, describe_tensor

TensorRef: TypeAlias = "NetworkTensor | Layer | str"
Operand: TypeAlias = "TensorRef | ArrayLike | None"


class NetworkTensor:
    """A tensor of a `Network`. Its type and shape are worked out when they are first asked for."""

    __slots__ = ("_info", "_name", "_network")

    def __init__(self, network: Network, name: str) -> None:
        self._network, self._name = network, name
        self._info: TensorInfo | None = None

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._network.rename(self, name)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._describe().dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """-1 where dynamic."""
        return self._describe().shape

    def __repr__(self) -> str:
        return f"<NetworkTensor '{self._name}'>"

    def _describe(self) -> TensorInfo:
        if self._info is None:
            self._info = describe_tensor(self._network._native.describe(self._name))
        return self._info


class Layer(tuple[NetworkTensor, ...]):
    """The outputs of a node. One with a single output may stand for that tensor."""

    __slots__ = ()

    @property
    def num_outputs(self) -> int:
        return len(self)

    def get_output(self, index: int) -> NetworkTensor:
        return self[index]


@dataclasses.dataclass(frozen=True)
class PluginNode:
    """What `tiercel.plugin.op.NAMESPACE.NAME(...)` gives."""

    id: str
    inputs: Sequence[Any]
    attributes: Mapping[str, object]


class Network:
    """An ONNX model that can be added to before it goes to `build`. It starts empty, or from a path or bytes."""

    def __init__(self, model: Source | ModelProto | None = None) -> None:
        self._native = _native.Network() if model is None else _native.Network(to_source(model))
        self._tensors: dict[str, NetworkTensor] = {}

    @property
    def opset(self) -> int:
        """The version of ONNX's operators that `add` follows: the loaded model's, or else 23."""
        return self._native.opset()

    @property
    def inputs(self) -> list[NetworkTensor]:
        return list(map(self._handle, self._native.inputs()))

    @property
    def outputs(self) -> list[NetworkTensor]:
        return list(map(self._handle, self._native.outputs()))

    def __getitem__(self, name: str) -> NetworkTensor:
        """Any tensor, by its name in the model."""
        if name not in self:
            raise invalid(f"the network has no tensor '{name}'")
        return self._handle(name)

    def __contains__(self, name: str) -> bool:
        return self._native.contains(name)

    def describe(self) -> list[TensorInfo]:
        """The inputs and then the outputs. It finds whatever would keep the model from being imported."""
        infos = list(map(describe_tensor, self._native.describe_all()))
        for info in infos:
            self._handle(info.name)._info = info
        return infos

    def add_input(self, name: str, dtype: Any, shape: ShapeLike) -> NetworkTensor:
        """A dimension of -1 is dynamic."""
        return self._handle(self._native.add_input(name, element_number(dtype), to_dims(shape)))

    def add_constant(self, values: ArrayLike) -> NetworkTensor:
        """Copies the values. Python's own floats become float32, and its integers int64."""
        array = np.asarray(values, order="C")
        if array.dtype == np.float64 and not isinstance(values, (np.ndarray, np.generic)):
            array = array.astype(np.float32)
        return self._handle(self._native.add_constant(borrow_array(array)))

    @overload
    def add(self, op: str, /, *inputs: Operand, outputs: Literal[None] = None, **attributes: Any) -> NetworkTensor: ...
    @overload
    def add(self, op: str, /, *inputs: Operand, outputs: int, **attributes: Any) -> Layer: ...
    def add(self, op: str, /, *inputs: Operand, outputs: int | None = None, **attributes: Any) -> NetworkTensor | Layer:
        """An ONNX operator, such as "Conv" or "com.microsoft.Gelu". It gives one tensor, or `outputs` of them.

        An input is a tensor, its name, values for a constant, or None for one that is left out.
        """
        count = 1 if outputs is None else outputs
        layer = self._layer(self._native.add(op, self._operands(inputs), _to_attributes(attributes), count))
        return layer[0] if outputs is None else layer

    def add_plugin(self, plugin: PluginNode, aot: bool | None = None) -> Layer:
        """Takes `tiercel.plugin.op.NAMESPACE.NAME(tensors..., attribute=...)`.

        With `aot` left out, a GPU takes the AOT form where there is one.
        """
        if not isinstance(plugin, PluginNode):
            raise invalid(f"add_plugin takes the result of plugin.op.NAMESPACE.NAME(...), not {plugin!r}")
        attributes, wish = _to_attributes(plugin.attributes), None if aot is None else bool(aot)
        return self._layer(self._native.add_plugin(plugin.id, self._operands(plugin.inputs), attributes, wish))

    def mark_output(self, tensor: TensorRef, name: str | None = None) -> None:
        """Makes a tensor the next output, under a new name if one is given."""
        handle = self._resolve(tensor)
        if name is not None:
            handle.name = name
        self._native.mark_output(handle.name)

    def unmark_output(self, tensor: TensorRef) -> None:
        self._native.unmark_output(self._resolve(tensor).name)

    def rename(self, tensor: TensorRef, name: str) -> None:
        handle = self._resolve(tensor)
        self._native.rename(handle.name, name)
        self._tensors[name] = self._tensors.pop(handle.name)
        handle._name = name

    def set_shape(self, tensor: TensorRef, shape: ShapeLike) -> None:
        """Declares an input with another shape, whatever the model says. A dimension of -1 is dynamic."""
        self._native.set_shape(self._resolve(tensor).name, to_dims(shape))
        self._forget_types()

    def set_type(self, tensor: TensorRef, dtype: Any) -> None:
        """Gives an input or an output another type, with a Cast between it and the other nodes."""
        self._native.set_type(self._resolve(tensor).name, element_number(dtype))
        self._forget_types()

    def make_input(self, initializer: TensorRef) -> None:
        """Turns an initializer into an input of its type and shape."""
        self._native.make_input(self._resolve(initializer).name)
        self._forget_types()

    def set_metadata(self, key: str, value: str) -> None:
        """Sets one of the model's `metadata_props`, which `Engine.metadata` gives."""
        self._native.set_metadata(key, value)

    def __copy__(self) -> Network:
        other = Network()
        other._native = self._native.copy()
        return other

    def serialize(self) -> bytes:
        """An ONNX file's bytes. External data stays where the loaded model has it."""
        return self._native.serialize()

    def __repr__(self) -> str:
        return f"<Network: {self._native.inputs()} -> {self._native.outputs()}>"

    def _forget_types(self) -> None:
        for tensor in self._tensors.values():
            tensor._info = None

    def _handle(self, name: str) -> NetworkTensor:
        if name not in self._tensors:
            self._tensors[name] = NetworkTensor(self, name)
        return self._tensors[name]

    def _layer(self, names: Iterable[str]) -> Layer:
        return Layer(map(self._handle, names))

    def _resolve(self, tensor: object) -> NetworkTensor:
        if isinstance(tensor, str):
            return self[tensor]
        if isinstance(tensor, Layer) and len(tensor) == 1:
            return self._resolve(tensor[0])
        if not isinstance(tensor, NetworkTensor) or tensor._network is not self:
            raise invalid(f"{tensor!r} is not one tensor of this network")
        return tensor

    def _operands(self, inputs: Iterable[Operand]) -> list[str]:
        names = []
        for item in inputs:
            if isinstance(item, (NetworkTensor, Layer, str)):
                names.append(self._resolve(item).name)
            else:
                names.append("" if item is None else self.add_constant(item).name)
        return names


def to_attribute(name: str, value: Any) -> object:
    """In one of the forms that the native module tells apart."""
    if isinstance(value, np.ndarray):
        return borrow_array(value.copy(order="C"))
    if isinstance(value, (np.dtype, type)) or type(value).__name__ == "DataType":
        return element_number(value)
    items = [_to_plain(item) for item in (value if isinstance(value, (list, tuple)) else [value])]
    kinds = set(map(type, items))
    if kinds == {int, float}:
        items = [float(item) for item in items]
    elif kinds - {int} and kinds not in ({float}, {str}) and not isinstance(value, bytes):
        raise invalid(f"the attribute '{name}' must be a number, a string, bytes, a list or an array, not {value!r}")
    if any(isinstance(item, int) and not -(2**63) <= item < 2**63 for item in items):
        raise invalid(f"the attribute '{name}' does not fit in int64")
    return items if isinstance(value, (list, tuple)) else items[0]


def _to_plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        value = value.value
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def _to_attributes(attributes: Mapping[str, object]) -> dict[str, object]:
    return {name: to_attribute(name, value) for name, value in attributes.items()}
