"""The Python interfaces of TensorRT 8 and 10, both at once, over Tiercel."""

import sys

from tiercel import plugin
from tiercel._data_types import DataType, TensorFormat
from tiercel.compat.tensorrt._builder import Builder
from tiercel.compat.tensorrt._callbacks import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
    IPluginRegistry,
    IProfiler,
    IProgressMonitor,
    Profiler,
    get_plugin_registry,
)
from tiercel.compat.tensorrt._config import IBuilderConfig, ITimingCache
from tiercel.compat.tensorrt._context import IExecutionContext, IOutputAllocator
from tiercel.compat.tensorrt._engine import ICudaEngine, Runtime
from tiercel.compat.tensorrt._enums import (
    BuilderFlag,
    CalibrationAlgoType,
    DeviceType,
    EngineCapability,
    ExecutionContextAllocationStrategy,
    HardwareCompatibilityLevel,
    LayerInformationFormat,
    LayerType,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    TacticSource,
    WeightsRole,
)
from tiercel.compat.tensorrt._inspector import EngineInspector
from tiercel.compat.tensorrt._layers import ILayer, ITensor
from tiercel.compat.tensorrt._logger import ILogger, Logger, init_libnvinfer_plugins
from tiercel.compat.tensorrt._network import INetworkDefinition, OnnxParser, ParserError
from tiercel.compat.tensorrt._profiles import IOptimizationProfile
from tiercel.compat.tensorrt._refitter import OnnxParserRefitter, Refitter, Weights
from tiercel.compat.tensorrt._types import (
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsHW,
    IHostMemory,
    TensorIOMode,
    TensorLocation,
    nptype,
    volume,
)
from tiercel.compat.tensorrt._types import missing as _missing

__version__ = "10.0.0"
tensorrt = sys.modules[__name__]
"""Type annotations in scripts reach the classes through TensorRT's inner module."""

float32, float16, bfloat16, fp8 = DataType.FLOAT, DataType.HALF, DataType.BF16, DataType.FP8
int8, uint8, int32, int64, bool = DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64, DataType.BOOL

__all__ = [
    "Builder",
    "BuilderFlag",
    "CalibrationAlgoType",
    "DataType",
    "DeviceType",
    "Dims",
    "Dims2",
    "Dims3",
    "Dims4",
    "DimsHW",
    "EngineCapability",
    "EngineInspector",
    "ExecutionContextAllocationStrategy",
    "HardwareCompatibilityLevel",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IHostMemory",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "ILayer",
    "ILogger",
    "INetworkDefinition",
    "IOptimizationProfile",
    "IOutputAllocator",
    "IPluginRegistry",
    "IProfiler",
    "IProgressMonitor",
    "ITensor",
    "ITimingCache",
    "LayerInformationFormat",
    "LayerType",
    "Logger",
    "MemoryPoolType",
    "NetworkDefinitionCreationFlag",
    "OnnxParser",
    "OnnxParserFlag",
    "OnnxParserRefitter",
    "ParserError",
    "PreviewFeature",
    "Profiler",
    "ProfilingVerbosity",
    "QuantizationFlag",
    "Refitter",
    "Runtime",
    "TacticSource",
    "TensorFormat",
    "TensorIOMode",
    "TensorLocation",
    "Weights",
    "WeightsRole",
    "get_plugin_registry",
    "init_libnvinfer_plugins",
    "nptype",
    "plugin",
    "volume",
]


def __getattr__(name: str) -> object:
    raise _missing("TensorRT", name)
