"""Lets scripts that were written for TensorRT, pycuda or ONNX Runtime run on Tiercel, unchanged.

Run `python -m tiercel.compat [--onnxruntime] SCRIPT.py`, or call `install()` or `install_onnxruntime()` before the
script's imports.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys

from tiercel._errors import invalid

__all__ = ["install", "install_onnxruntime"]

VERSIONS = {8: "8.6.1", 10: "10.0.0"}


def install(version: int = 10) -> None:
    """Makes `import tensorrt` give Tiercel's stand-in, and `import pycuda` too unless the real one is installed.

    Args:
        version: The release of TensorRT to pose as, 8 or 10. Only 8 has `num_bindings`, by which scripts recognise it.
    """
    if version not in VERSIONS:
        raise invalid(f"Tiercel stands in for TensorRT 8 or 10, not {version!r}")
    names = ["tensorrt"]
    if "pycuda" not in sys.modules and importlib.util.find_spec("pycuda") is None:
        names += ["pycuda", "pycuda.driver", "pycuda.autoinit", "pycuda.autoprimaryctx"]
    for name in names:
        sys.modules[name] = importlib.import_module(f"{__name__}.{name}")
    sys.modules["tensorrt.plugin"] = sys.modules["tensorrt"].plugin
    vars(sys.modules["tensorrt"])["__version__"] = VERSIONS[version]


def install_onnxruntime() -> None:
    """Makes `import onnxruntime` give Tiercel's stand-in."""
    stand_in = sys.modules["onnxruntime"] = importlib.import_module(f"{__name__}.onnxruntime")
    # Scripts reach the exceptions and some classes through the inner modules.
    for inner in ("", "._pybind_state", ".onnxruntime_pybind11_state", ".onnxruntime_inference_collection"):
        sys.modules[f"onnxruntime.capi{inner}"] = stand_in
        vars(stand_in)[inner[1:] or "capi"] = stand_in
