"""Tiercel compiles an ONNX model into an engine, and runs it on an NVIDIA GPU or the CPU.

>>> engine = tiercel.build("model.onnx", precision="fp16")
>>> outputs = engine.create_context().infer({"x": array})

Its messages go to the logger named "tiercel".
"""

import importlib
import types

from tiercel import _native, _process, plugin
from tiercel._completion import Completion, Event, Future
from tiercel._context import Context
from tiercel._diagnostics import bench, has_independent_rows, profile, verify
from tiercel._engine import Engine, build, build_async, extract, load, load_async
from tiercel._errors import Error, ErrorCode
from tiercel._formats import CameraWarp, FrameLayout, Preprocess
from tiercel._memory import WorkingMemory
from tiercel._network import Layer, Network, NetworkTensor
from tiercel._pool import ContextPool
from tiercel._quantize import quantize
from tiercel._stream import Stream
from tiercel._system import describe_system, find_device
from tiercel._tensor import Tensor, copy
from tiercel._tensor_info import Profile, TensorInfo

__version__ = _native.version()
__all__ = [
    "CameraWarp",
    "Completion",
    "Context",
    "ContextPool",
    "Engine",
    "Error",
    "ErrorCode",
    "Event",
    "FrameLayout",
    "Future",
    "Layer",
    "Network",
    "NetworkTensor",
    "Preprocess",
    "Profile",
    "Stream",
    "Tensor",
    "TensorInfo",
    "WorkingMemory",
    "bench",
    "build",
    "build_async",
    "copy",
    "describe_system",
    "extract",
    "find_device",
    "has_independent_rows",
    "load",
    "load_async",
    "plugin",
    "profile",
    "quantize",
    "verify",
]


def __getattr__(name: str) -> types.ModuleType:
    """These are imported at first use. PyTorch is optional and slow to import, and the vision library is large."""
    if name not in ("camera", "torch", "vision"):
        raise AttributeError(f"module 'tiercel' has no attribute '{name}'")
    return importlib.import_module(f"tiercel.{name}")


_process.start()
for _name in __all__:
    globals()[_name].__module__ = __name__
