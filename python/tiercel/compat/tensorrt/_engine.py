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
from tiercel.compat.tensorrt._enums import EngineCapability, ExecutionContextAllocationStrategy, ProfilingVerbosity
from tiercel.compat.tensorrt._inspector import EngineInspector
from tiercel.compat.tensorrt._logger import ILogger, forwarded, logged, refusal, require_logger
from tiercel.compat.tensorrt._profiles import Profiles, profiles_of
from tiercel.compat.tensorrt._types import (
    Dims,
    IHostMemory,
    Scoped,
    TensorIOMode,
    TensorLocation,
    data_type_of,
    missing,
)


class Runtime(Scoped):
    __slots__ = ("engine_host_code_allowed", "logger")

    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger, self.engine_host_code_allowed = require_logger(logger), False

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine | None:
        with forwarded(self.logger):
            return ICudaEngine(tiercel.load(memoryview(serialized_engine), device=_device.current()), self.logger)
        return None


class ICudaEngine(Scoped):
    """Its tensors are in the ONNX file's order, inputs first."""

    name = "Unnamed Network 0"
    refittable = True
    num_aux_streams = 0
    engine_capability = EngineCapability.STANDARD
    profiling_verbosity = ProfilingVerbosity.DETAILED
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

    @functools.cached_property
    def _profiles(self) -> Profiles:
        return profiles_of(self._engine)

    def _check_profile(self, index: int) -> int:
        if operator.index(index) != 0 and not 0 < index < len(self._profiles):
            raise IndexError(f"the engine has {len(self._profiles)} profiles, so none has the index {index}")
        return index

    def _find(self, name: str) -> tiercel.TensorInfo:
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name is a str, not a {type(name).__name__}")
        if name not in self._by_name:
            raise refusal(f"the engine has no tensor '{name}'; it has {', '.join(map(repr, self))}")
        return self._by_name[name]

    def _name_of(self, binding: int | str) -> str:
        """TensorRT 8 has a set of bindings for each profile, and marks the later ones' names."""
        if isinstance(binding, str):
            return binding if binding in self._by_name else binding.partition(" [profile ")[0]
        is_repeated = len(self) <= binding < len(self) * len(self._profiles)
        return self.get_tensor_name(binding % len(self) if is_repeated else binding)

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[str]:
        return (info.name for info in self._tensors)

    def __getitem__(self, key: int | str) -> int | str:
        return self.get_binding_index(key) if isinstance(key, str) else self._tensors[key].name

    def create_execution_context(
        self, strategy: ExecutionContextAllocationStrategy = ExecutionContextAllocationStrategy.STATIC
    ) -> IExecutionContext | None:
        if strategy == ExecutionContextAllocationStrategy.USER_MANAGED:
            self._logger.log(ILogger.WARNING, "a context has its own memory; tiercel.WorkingMemory shares yours")
        with logged(self._logger):
            return IExecutionContext(self)
        return None

    def create_execution_context_without_device_memory(self) -> IExecutionContext | None:
        return self.create_execution_context(ExecutionContextAllocationStrategy.USER_MANAGED)

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self._engine)

    @property
    def num_layers(self) -> int:
        return len(self._description["kernels"])

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def serialize(self) -> IHostMemory | None:
        with logged(self._logger):
            return IHostMemory(self._engine.serialize())
        return None

    @property
    def device_memory_size(self) -> int:
        return int(self._description["context_bytes"])

    device_memory_size_v2 = device_memory_size

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        self._check_profile(profile_index)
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

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return f"Row major linear {self.get_tensor_dtype(name).name} format"

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return -1

    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return 1

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return self.get_tensor_dtype(name).itemsize

    def get_tensor_location(self, name: str) -> TensorLocation:
        with logged(self._logger):
            self._find(name)
        return TensorLocation.DEVICE

    def is_shape_inference_io(self, name: str) -> bool:
        """Inputs whose values set a size lie on the device, like any other."""
        return False

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        profile = self._profiles[self._check_profile(profile_index)]
        with logged(self._logger):
            info = self._find(name)
            if not info.is_input or (name not in profile and -1 in info.shape):
                raise refusal(f"'{name}' has no profile")
            return [Dims(shape) for shape in profile.get(name) or [info.shape] * 3]
        return []

    # TensorRT 8's names.

    @property
    def num_bindings(self) -> int:
        """Scripts that find this take their branch for TensorRT 8, where some size their outputs too small for 10."""
        if not sys.modules["tiercel.compat.tensorrt"].__version__.startswith("8."):
            raise missing("ICudaEngine", "num_bindings")
        return len(self) * len(self._profiles)

    def get_binding_name(self, index: int) -> str:
        return self._name_of(index) + (f" [profile {index // len(self)}]" if index >= len(self) else "")

    def get_binding_index(self, name: str) -> int:
        with logged(self._logger):
            first = self._tensors.index(self._find(self._name_of(name)))
            indices = range(first, len(self) * (1 if name in self._by_name else len(self._profiles)), len(self))
            return next((index for index in indices if self.get_binding_name(index) == name), -1)
        return -1

    def get_location(self, binding: int | str) -> TensorLocation:
        return self.get_tensor_location(self._name_of(binding))

    def get_binding_format(self, binding: int | str) -> TensorFormat:
        return self.get_tensor_format(self._name_of(binding))

    def is_shape_binding(self, binding: int | str) -> bool:
        return self.is_shape_inference_io(self._name_of(binding))

    def is_execution_binding(self, binding: int | str) -> bool:
        return not self.is_shape_binding(binding)

    def binding_is_input(self, binding: int | str) -> bool:
        return self.get_tensor_mode(self._name_of(binding)) == TensorIOMode.INPUT

    def get_binding_shape(self, binding: int | str) -> Dims:
        return self.get_tensor_shape(self._name_of(binding))

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self.get_tensor_dtype(self._name_of(binding))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(self._name_of(binding), profile_index)
