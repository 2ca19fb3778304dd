"""A network's tensors and layers. A layer is one node of the ONNX model, or a plugin."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol, SupportsIndex

import tiercel
from tiercel._data_types import DataType, TensorFormat
from tiercel.compat.tensorrt._enums import LayerType
from tiercel.compat.tensorrt._logger import ILogger
from tiercel.compat.tensorrt._types import Dims, Scoped, TensorLocation, data_type_of

_OPERATORS = {
    LayerType.CONVOLUTION: "Conv",
    LayerType.DECONVOLUTION: "ConvTranspose",
    LayerType.MATRIX_MULTIPLY: "MatMul Gemm",
    LayerType.ACTIVATION: "Relu LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Elu Selu Softplus Softsign Clip Gelu Mish",
    LayerType.PARAMETRIC_RELU: "PRelu",
    LayerType.POOLING: "MaxPool AveragePool LpPool",
    LayerType.SCALE: "BatchNormalization",
    LayerType.NORMALIZATION: "LayerNormalization InstanceNormalization GroupNormalization RMSNormalization",
    LayerType.LRN: "LRN",
    LayerType.SOFTMAX: "Softmax LogSoftmax",
    LayerType.ELEMENTWISE: "Add Sub Mul Div Pow Mod Min Max Sum Mean And Or Xor Equal Less Greater LessOrEqual "
    "GreaterOrEqual",
    LayerType.UNARY: "Abs Neg Exp Log Sqrt Reciprocal Erf Floor Ceil Round Sign Not Sin Cos Tan Atan IsNaN IsInf",
    LayerType.REDUCE: "GlobalAveragePool GlobalMaxPool",
    LayerType.TOPK: "TopK ArgMax ArgMin",
    LayerType.SHUFFLE: "Reshape Transpose Flatten Squeeze Unsqueeze DepthToSpace SpaceToDepth",
    LayerType.SLICE: "Slice Split Pad Expand Tile",
    LayerType.CONCATENATION: "Concat",
    LayerType.GATHER: "Gather GatherElements GatherND",
    LayerType.SCATTER: "ScatterElements ScatterND",
    LayerType.CONSTANT: "Constant",
    LayerType.FILL: "ConstantOfShape Range",
    LayerType.SHAPE: "Shape Size",
    LayerType.CAST: "Cast CastLike",
    LayerType.IDENTITY: "Identity Dropout",
    LayerType.SELECT: "Where",
    LayerType.RESIZE: "Resize Upsample",
    LayerType.GRID_SAMPLE: "GridSample",
    LayerType.QUANTIZE: "QuantizeLinear",
    LayerType.DEQUANTIZE: "DequantizeLinear",
    LayerType.EINSUM: "Einsum",
    LayerType.ONE_HOT: "OneHot",
    LayerType.NON_ZERO: "NonZero",
    LayerType.NMS: "NonMaxSuppression",
    LayerType.CONDITIONAL_OUTPUT: "If",
    LayerType.LOOP_OUTPUT: "Loop Scan LSTM GRU RNN",
}
_TYPES = {operator: kind for kind, operators in _OPERATORS.items() for operator in operators.split()}


class _Network(Protocol):
    """What its parts need of an `INetworkDefinition`."""

    _network: tiercel.Network
    _logger: ILogger


class ITensor(Scoped):
    """Its name can be changed, and so can an input's shape, and an input's or an output's type."""

    __slots__ = ("_dtype", "_owner", "_tensor")

    is_shape_tensor = False
    """Inputs whose values set a size are like any other."""
    is_execution_tensor = True
    location = TensorLocation.DEVICE

    def __init__(self, owner: _Network, tensor: tiercel.NetworkTensor) -> None:
        self._owner, self._tensor = owner, tensor
        self._dtype: DataType | None = None

    @property
    def name(self) -> str:
        return self._tensor.name

    @name.setter
    def name(self, name: str) -> None:
        self._tensor.name = name

    @property
    def is_network_input(self) -> bool:
        return self._tensor in self._owner._network.inputs

    @property
    def is_network_output(self) -> bool:
        return self._tensor in self._owner._network.outputs

    @property
    def dtype(self) -> DataType:
        return self._dtype or data_type_of(self._tensor)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        """As in TensorRT, it holds only for a tensor that is an input or an output when the engine is built."""
        if not isinstance(dtype, DataType):
            raise TypeError(f"expected a DataType, not {dtype!r}")
        self._dtype = dtype

    @property
    def shape(self) -> Dims:
        return Dims(self._tensor.shape)

    @shape.setter
    def shape(self, shape: Iterable[SupportsIndex]) -> None:
        if not self.is_network_input:
            raise AttributeError(f"the shape of '{self.name}' follows from the inputs")
        self._owner._network.set_shape(self._tensor, shape)

    @property
    def allowed_formats(self) -> int:
        return 1 << int(TensorFormat.LINEAR)

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        if not formats & self.allowed_formats:
            raise ValueError(f"inputs and outputs are row-major, so '{self.name}' must allow TensorFormat.LINEAR")

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self._owner._logger.log(ILogger.WARNING, f"the dynamic range of '{self.name}' has no effect")
        return True

    dynamic_range = property(lambda _: None, lambda self, limits: self.set_dynamic_range(*limits))


class ILayer(Scoped):
    """In a 16-bit engine, one whose precision or output type is float32 stays in fp32. Other wishes change nothing."""

    __slots__ = ("_inputs", "_node", "_output_types", "_outputs", "_precision", "metadata", "name", "type")

    def __init__(self, node: str, operator: str, inputs: list[ITensor | None], outputs: list[ITensor]) -> None:
        self._node, self._inputs, self._outputs = node, inputs, outputs
        self.name, self.metadata = self._label(), ""
        self.type = LayerType.REDUCE if operator.startswith("Reduce") else _TYPES.get(operator, LayerType.PLUGIN_V3)
        self._precision: DataType | None = None
        self._output_types: dict[int, DataType] = {}

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    @property
    def precision(self) -> DataType:
        return self._precision or DataType.FLOAT

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._precision = precision

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[range(self.num_outputs)[index]] = dtype

    def get_output_type(self, index: int) -> DataType:
        return self._output_types.get(index) or self._outputs[index].dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)

    def _label(self) -> str:
        """What the engine calls the node."""
        return self._node or self._outputs[0].name

    def _wants_fp32(self) -> bool:
        return DataType.FLOAT in (self._precision, *self._output_types.values())
