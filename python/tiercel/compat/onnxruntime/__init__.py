"""ONNX Runtime's Python interface for inference, over Tiercel."""

import logging

from tiercel.compat.onnxruntime._binding import IOBinding
from tiercel.compat.onnxruntime._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
    Unimplemented,
)
from tiercel.compat.onnxruntime._metadata import ModelMetadata, NodeArg
from tiercel.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tiercel.compat.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from tiercel.compat.onnxruntime._session import InferenceSession
from tiercel.compat.onnxruntime._values import OrtDevice, OrtValue

__version__ = "1.23.0"
__all__ = [
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtDevice",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
]

Session = InferenceSession
NotImplemented = Unimplemented


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return "Tiercel's stand-in for ONNX Runtime"


def set_default_logger_severity(severity: int) -> None:
    """From 0, for everything, to 4, for what is fatal."""
    levels = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
    logging.getLogger("tiercel").setLevel(levels[severity])


def set_default_logger_verbosity(level: int) -> None:
    """Tiercel's log has no levels below its least severity."""


def disable_telemetry_events() -> None:
    """Tiercel sends nothing anywhere."""


enable_telemetry_events = disable_telemetry_events


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Tiercel finds NVIDIA's libraries when it needs them."""


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"Tiercel's stand-in for ONNX Runtime has no '{name}': it covers InferenceSession, its options, I/O binding "
        "and dense tensors. Use the real onnxruntime for the rest; see docs/onnxruntime.md"
    )
