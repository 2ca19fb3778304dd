from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import tiercel
from tiercel._data_types import DataType, TensorFormat
from tiercel.compat import _device
from tiercel.compat.tensorrt._context import IExecutionContext
from tiercel.compat.tensorrt._logger import ILogger, forwarded, logged, refusal, require_logger
from tiercel.compat.tensorrt._types import Dims, IHostMemory, Scoped, TensorIOMode, TensorLocation, data_type_of


class Runtime(Scoped):
    __slots__ = ("logger",)

    def __init__(self, logger: ILogger) -> None:
        self.logger = require_logger(logger)

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine | None:
        with forwarded(self.logger):
            return ICudaEngine(tiercel.load(memoryview(serialized_engine), device=_device.current()), self.logger)
        return None


class ICudaEngine(Scoped):
    """Its tensors are in the ONNX file's order, inputs first."""

    num_optimization_profiles = 1
    max_batch_size = 1
    has_implicit_batch_dimension = False

    def __init__(self, engine: tiercel.Engine, logger: ILogger) -> None:
        self._engine, self._logger = engine, logger
        self._tensors = engine.inputs + engine.outputs
        self._types = {info.name: data_type_of(info) for info in self._tensors}
        self._by_name = {info.name: info for info in reversed(self._tensors)}

    @functools.cached_property
    def _description(self) -> dict[str, Any]:
        return self._engine.describe()

    def _find(self, name: str) -> tiercel.TensorInfo:
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name is a str, not a {type(name).__name__}")
        if name not in self._by_name:
            raise refusal(f"the engine has no tensor '{name}'; it has {', '.join(map(repr, self))}")
        return self._by_name[name]

    def _name_of(self, binding: int | str) -> str:
        return binding if isinstance(binding, str) else self.get_tensor_name(binding)

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[str]:
        return (info.name for info in self._tensors)

    def __getitem__(self, key: int | str) -> int | str:
        return self.get_binding_index(key) if isinstance(key, str) else self._tensors[key].name

    def create_execution_context(self) -> IExecutionContext | None:
        with logged(self._logger):
            return IExecutionContext(self)
        return None

    def serialize(self) -> IHostMemory | None:
        with logged(self._logger):
            return IHostMemory(self._engine.serialize())
        return None

    @property
    def device_memory_size(self) -> int:
        return int(self._description["context_bytes"])

    @property
    def num_io_tensors(self) -> int:
        return len(self)

    def get_tensor_name(self, index: int) -> str:
        if not 0 <= operator.index(index) < len(self):
            raise IndexError(f"the engine has {len(self)} tensors, so none has the index {index}")
        return self._tensors[index].name

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        with logged(self._logger):
            return TensorIOMode.INPUT if self._find(name).is_input else TensorIOMode.OUTPUT
        return TensorIOMode.NONE

    def get_tensor_shape(self, name: str) -> Dims:
        with logged(self._logger):
            return Dims(self._find(name).shape)
        return Dims()

    def get_tensor_dtype(self, name: str) -> DataType:
        with logged(self._logger):
            return self._types[self._find(name).name]
        return DataType.FLOAT

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        with logged(self._logger):
            self._find(name)
        return TensorFormat.LINEAR

    def get_tensor_location(self, name: str) -> TensorLocation:
        with logged(self._logger):
            self._find(name)
        return TensorLocation.DEVICE

    def is_shape_inference_io(self, name: str) -> bool:
        """Inputs whose values set a size lie on the device, like any other."""
        return False

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        if operator.index(profile_index) != 0:
            raise IndexError(f"the engine has one profile, so none has the index {profile_index}")
        with logged(self._logger):
            info = self._find(name)
            if not info.is_input or (info.profile is None and -1 in info.shape):
                raise refusal(f"'{name}' has no profile")
            return [Dims(shape) for shape in info.profile or [info.shape] * 3]
        return []

    # TensorRT 8's names.

    @property
    def num_bindings(self) -> int:
        """Scripts that find this take their branch for TensorRT 8, where some size their outputs too small for 10."""
        if not sys.modules["tiercel.compat.tensorrt"].__version__.startswith("8."):
            raise AttributeError(
                "TensorRT 10 has no num_bindings; use num_io_tensors, or run a script that was written for TensorRT 8 "
                "with `python -m tiercel.compat --tensorrt 8 SCRIPT.py` or `tiercel.compat.install(version=8)`"
            )
        return len(self)

    def get_binding_name(self, index: int) -> str:
        return self.get_tensor_name(index)

    def get_binding_index(self, name: str) -> int:
        with logged(self._logger):
            return self._tensors.index(self._find(name))
        return -1

    def binding_is_input(self, binding: int | str) -> bool:
        return self.get_tensor_mode(self._name_of(binding)) == TensorIOMode.INPUT

    def get_binding_shape(self, binding: int | str) -> Dims:
        return self.get_tensor_shape(self._name_of(binding))

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self.get_tensor_dtype(self._name_of(binding))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(self._name_of(binding), profile_index)
