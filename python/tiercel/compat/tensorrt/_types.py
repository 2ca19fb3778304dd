from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

import tiercel
from tiercel._data_types import DataType, Numbered

Self = TypeVar("Self")


_ADVICE = {
    "num_bindings": "TensorRT 10 has none; use num_io_tensors, or run a script that was written for TensorRT 8 with "
    "`python -m tiercel.compat --tensorrt 8 SCRIPT.py` or `tiercel.compat.install(version=8)`",
    "execute": "the batch is a dimension; use execute_v2",
    "execute_async": "the batch is a dimension; use execute_async_v3",
    "build_cuda_engine": "use build_serialized_network(network, config)",
    "fp16_mode": "use config.set_flag(BuilderFlag.FP16)",
    "max_workspace_size": "Tiercel plans its own memory",
    "set_shape_input": "such an input lies on the device, so give it an address like any other",
    "IPlugin": "write the plugin with tensorrt.plugin (docs/plugins.md)",
    "PluginField": "write the plugin with tensorrt.plugin (docs/plugins.md)",
    "UffParser": "convert the model to ONNX, and use OnnxParser",
    "CaffeParser": "convert the model to ONNX, and use OnnxParser",
}
"""By the start of a name."""


def missing(owner: str, name: str) -> AttributeError:
    starts = [start for start in _ADVICE if name.startswith(start)]
    general = "export the model to ONNX, or add operators with tiercel.Network; docs/tensorrt.md lists what is covered"
    advice = _ADVICE[max(starts, key=len)] if starts else general
    return AttributeError(f"Tiercel's stand-in for {owner} has no '{name}': {advice}")


def bit_of(flag: Numbered, kind: type[Numbered]) -> int:
    if not isinstance(flag, kind):
        raise TypeError(f"expected a {kind.__name__}, not {flag!r}")
    return 1 << int(flag)


class Scoped:
    """The base of TensorRT's objects. Old scripts open them with `with`, which frees nothing."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing(type(self).__name__, name)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


class TensorIOMode(Numbered):
    NONE = 0
    INPUT = 1
    OUTPUT = 2


class TensorLocation(Numbered):
    DEVICE = 0
    HOST = 1


def nptype(trt_type: DataType) -> type:
    if not isinstance(trt_type, DataType):
        raise TypeError(f"nptype takes a DataType, not {trt_type!r}")
    return trt_type.dtype.type


def data_type_of(info: tiercel.TensorInfo | tiercel.NetworkTensor) -> DataType:
    for data_type in DataType:
        if data_type == info.dtype:
            return data_type
    problem = f"'{info.name}' has the type {info.dtype}, which TensorRT's interface lacks; use Tiercel's own"
    raise tiercel.Error(tiercel.ErrorCode.unsupported, problem)


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Dims(list[int]):
    """A shape. It equals a list or a tuple with the same numbers."""

    def __init__(self, shape: Iterable[SupportsIndex] = ()) -> None:
        super().__init__(map(operator.index, shape))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, tuple)) and tuple(self) == tuple(other)

    __hash__ = None

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))


class _SpelledOut(Dims):
    """Made from its numbers, or from a sequence of them."""

    _rank = 0

    def __init__(self, *dims: Any) -> None:
        super().__init__(dims[0] if len(dims) == 1 else dims or [0] * self._rank)
        if len(self) != self._rank:
            raise ValueError(f"a {type(self).__name__} has {self._rank} dimensions, not {len(self)}")


class Dims2(_SpelledOut):
    _rank = 2


class DimsHW(Dims2):
    h = property(operator.itemgetter(0))
    w = property(operator.itemgetter(1))


class Dims3(_SpelledOut):
    _rank = 3


class Dims4(_SpelledOut):
    _rank = 4


class IHostMemory(bytes, Scoped):
    @property
    def nbytes(self) -> int:
        return len(self)
