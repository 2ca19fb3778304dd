"""Names the wheels that give CUDA's headers and libraries, on a machine that has a GPU and lacks them."""

from __future__ import annotations

import ctypes
import os
import sysconfig
from pathlib import Path

COMPILER_AND_BLAS = {
    12: [
        f"nvidia-{name}-cu12==12.9.*"
        for name in ("cuda-runtime", "cuda-nvcc", "cuda-cccl", "cuda-nvrtc", "cublas", "nvtx")
    ],
    13: [f"nvidia-{name}==13.0.*" for name in ("cuda-runtime", "cuda-crt", "cuda-cccl", "cuda-nvrtc", "nvtx")]
    + ["nvidia-cublas>=13,<14"],
}


def has_header(name: str) -> bool:
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/usr"]
    folders = [Path(root, "include") for root in roots if root]
    folders.append(Path("/usr/include", sysconfig.get_config_var("MULTIARCH") or ""))
    return any((folder / name).exists() for folder in folders)


def cuda_major() -> int:
    """The newest CUDA whose libraries work with the installed driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 13
    return 12 if version.value // 1000 == 12 else 13


def cuda_wheels() -> list[str]:
    has_gpu = any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg"))
    if not has_gpu and os.environ.get("TIERCEL_CUDA_WHEELS") != "1":
        return []
    major = cuda_major()
    wheels = [] if has_header("nvrtc.h") else COMPILER_AND_BLAS[major]
    return wheels if has_header("cudnn.h") else [*wheels, f"nvidia-cudnn-cu{major}>=9,<10"]


if __name__ == "__main__":
    print(*cuda_wheels())
