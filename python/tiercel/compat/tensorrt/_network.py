from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Iterable
from typing import Any, SupportsIndex

import tiercel
from tiercel._data_types import DataType
from tiercel._network import PluginNode
from tiercel.compat._onnx_file import OnnxFile
from tiercel.compat.tensorrt._enums import NetworkDefinitionCreationFlag, OnnxParserFlag
from tiercel.compat.tensorrt._layers import ILayer, ITensor
from tiercel.compat.tensorrt._logger import ILogger, refusal, require_logger
from tiercel.compat.tensorrt._types import Scoped, bit_of, data_type_of, nptype


class INetworkDefinition(Scoped):
    """An ONNX model from an `OnnxParser`, and the inputs and plugins that were added."""

    __slots__ = ("_layers", "_logger", "_network", "_tensors", "flags", "name")

    has_implicit_batch_dimension = False

    def __init__(self, logger: ILogger, flags: int) -> None:
        self._logger, self.flags, self.name = logger, flags, "Unnamed Network 0"
        self._network = tiercel.Network()
        self._tensors: dict[tiercel.NetworkTensor, ITensor] = {}
        self._layers: list[ILayer] = []

    @property
    def num_inputs(self) -> int:
        return len(self._network.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._network.outputs)

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    def get_input(self, index: int) -> ITensor:
        return self._wrap(self._network.inputs[index])

    def get_output(self, index: int) -> ITensor:
        return self._wrap(self._network.outputs[index])

    def get_layer(self, index: int) -> ILayer:
        return self._layers[index]

    __getitem__ = get_layer

    def __len__(self) -> int:
        return len(self._layers)

    def __bool__(self) -> bool:
        return True

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags & bit_of(flag, NetworkDefinitionCreationFlag))

    def add_input(self, name: str, dtype: DataType, shape: Iterable[SupportsIndex]) -> ITensor:
        return self._wrap(self._network.add_input(name, nptype(dtype), shape))

    def add_plugin(self, plugin: PluginNode, aot: bool | None = None) -> ILayer:
        """Takes `tensorrt.plugin.op.NAMESPACE.NAME(tensors..., attribute=...)`."""
        if not isinstance(plugin, PluginNode):
            raise TypeError(f"add_plugin takes the result of plugin.op.NAMESPACE.NAME(...), not {plugin!r}")
        node = dataclasses.replace(plugin, inputs=list(map(_unwrap, plugin.inputs)))
        layer = ILayer("", plugin.id, list(plugin.inputs), list(map(self._wrap, self._network.add_plugin(node, aot))))
        layer.name = plugin.id
        self._layers.append(layer)
        return layer

    def mark_output(self, tensor: ITensor) -> None:
        self._network.mark_output(_unwrap(tensor))

    def unmark_output(self, tensor: ITensor) -> None:
        self._network.unmark_output(_unwrap(tensor))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"network.{name} is not supported: this layer builds networks from ONNX models and plugins, and "
            "tiercel.Network adds ONNX's operators"
        )

    def _wrap(self, tensor: tiercel.NetworkTensor) -> ITensor:
        if tensor not in self._tensors:
            self._tensors[tensor] = ITensor(self, tensor)
        return self._tensors[tensor]

    def _adopt(self, network: tiercel.Network, file: OnnxFile) -> None:
        self._network, self._tensors, self._layers = network, {}, []
        for node in file.nodes:
            inputs = [self._wrap(network[name]) if name in network else None for name in node.inputs]
            if outputs := [self._wrap(network[name]) for name in node.outputs if name in network]:
                self._layers.append(ILayer(node.name, node.op_type, inputs, outputs))

    def _with_types(self) -> tiercel.Network:
        """A copy whose inputs and outputs have the types that the script has set."""
        model = copy.copy(self._network)
        for tensor in map(self._wrap, self._network.inputs + self._network.outputs):
            if tensor._dtype == DataType.INT8 != tensor._tensor.dtype:
                raise refusal(f"int8 would need a scale for '{tensor.name}', which the model does not give")
            if tensor._dtype is not None:
                model.set_type(tensor.name, tensor._dtype)
        return model

    def _fp32_nodes(self) -> list[str]:
        """Without those that no output needs, which a build drops."""
        producers = {output: layer for layer in self._layers for output in layer._outputs}
        wanted: list[ITensor | None] = list(map(self._wrap, self._network.outputs))
        needed = set()
        while wanted:
            if (tensor := wanted.pop()) in producers and tensor and (layer := producers[tensor]) not in needed:
                needed.add(layer)
                wanted += layer._inputs
        # A change of type renames an output inside the model, and with it a node that has no name of its own.
        return [
            layer._label() + ("*" if not layer._node and layer._outputs[0]._dtype else "")
            for layer in self._layers
            if layer in needed and layer._wants_fp32()
        ]


def _unwrap(tensor: ITensor) -> tiercel.NetworkTensor:
    if not isinstance(tensor, ITensor):
        raise TypeError(f"expected an ITensor, not {tensor!r}")
    return tensor._tensor


class ParserError(Scoped):
    def __init__(self, message: str) -> None:
        self._message = message

    def desc(self) -> str:
        return self._message

    def __repr__(self) -> str:
        return self._message


class ModelReader(Scoped):
    """What the parser and the refitter of ONNX files share."""

    __slots__ = ("_errors", "_logger")

    def __init__(self, logger: ILogger) -> None:
        self._logger = require_logger(logger)
        self._errors: list[ParserError] = []

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def _read(self, model: Any, path: str | os.PathLike[str] | None) -> bool:
        """A model with a path that is a file is read from there, so that its external data is found."""
        is_in_file = path is not None and (model is None or os.path.isfile(path))
        try:
            self._take(os.path.abspath(path) if path is not None and is_in_file else bytes(memoryview(model)))
        except tiercel.Error as error:
            self._errors.append(ParserError(str(error)))
            self._logger.log(ILogger.ERROR, str(error))
            return False
        return True

    def _take(self, source: str | bytes) -> None:
        raise NotImplementedError


class OnnxParser(ModelReader):
    __slots__ = ("_network", "flags")

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        super().__init__(logger)
        self._network, self.flags = network, bit_of(OnnxParserFlag.NATIVE_INSTANCENORM, OnnxParserFlag)

    def parse(self, model: Any, path: str | None = None) -> bool:
        return self._read(model, path)

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(None, model)

    def set_flag(self, flag: OnnxParserFlag) -> None:
        """The flag chooses between two forms of one operator, of which Tiercel has one."""
        self.flags |= bit_of(flag, OnnxParserFlag)

    def clear_flag(self, flag: OnnxParserFlag) -> None:
        self.flags &= ~bit_of(flag, OnnxParserFlag)

    def get_flag(self, flag: OnnxParserFlag) -> bool:
        return bool(self.flags & bit_of(flag, OnnxParserFlag))

    def _take(self, source: str | bytes) -> None:
        network = tiercel.Network(source)
        for info in network.describe():
            data_type_of(info)
        self._network._adopt(network, OnnxFile(source))
