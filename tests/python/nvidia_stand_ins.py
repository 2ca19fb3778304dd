"""Builds stand-ins for NVIDIA's driver and libraries. They run no kernel, and so show only which calls are made."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent / "stand_ins"
CAPTURING_STREAM = 0xCA0
PINNED_BYTE, DEVICE_BYTE = 1, 2
"""What new memory is filled with."""


@functools.cache
def driver_symbols() -> dict[str, tuple[int, bool]]:
    """By CUDA's headers, the version that brought each symbol, and whether the function makes a handle."""
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/usr"]
    roots += map(str, Path(sysconfig.get_path("purelib")).glob("nvidia/*"))
    headers = [path for root in roots if root and (path := Path(root, "include/cudaTypedefs.h")).exists()]
    if not headers:
        pytest.skip("cudaTypedefs.h was not found")
    forms: dict[str, dict[int, bool]] = {}
    for name, version, first in re.findall(r"\*PFN_(\w+)_v(\d+)\)\(([^,)]*)", headers[0].read_text()):
        makes_handle = re.match(r"CU(stream|event|module|function|graph|graphNode|graphExec|userObject) \*", first)
        forms.setdefault(name, {})[int(version)] = bool(makes_handle)
    return {
        name + (f"_v{number}" if number > 1 else ""): (version, versions[version])
        for name, versions in forms.items()
        for number, version in enumerate(sorted(versions), 1)
    }


def compile_library(output: Path, *arguments: object) -> None:
    subprocess.run(["cc", "-shared", "-fPIC", "-o", output, *map(str, arguments)], check=True)


def make_driver(folder: Path, version: int) -> None:
    if version > max(since for since, _ in driver_symbols().values()):
        pytest.skip(f"CUDA's headers are older than {version}")
    symbols = {name: makes_handle for name, (since, makes_handle) in driver_symbols().items() if since <= version}
    written = re.findall(r"^int (cu\w+)", (SOURCES / "driver.c").read_text(), re.MULTILINE)
    lines = ["void* new_handle(void);", "int succeed(void) { return 0; }"]
    lines += ["int make(void** handle) { return *handle = new_handle(), 0; }"]
    for name in symbols.keys() - written:
        signature, body = ("void**", "make") if symbols[name] else ("void", "succeed")
        lines.append(f'int {name}({signature}) __attribute__((alias("{body}")));')
    (folder / "rest.c").write_text("\n".join(lines))
    (folder / "exports").write_text(f"{{ global: stand_in_*; {'; '.join(symbols)}; local: *; }};")
    exports = f"-Wl,--version-script={folder / 'exports'},-soname=libcuda.so.1"
    compile_library(folder / "libcuda.so.1", f"-DVERSION={version}", exports, SOURCES / "driver.c", folder / "rest.c")


def make_libraries(folder: Path, major: int) -> None:
    nvrtc = folder / f"libnvrtc.so.{major}"
    compile_library(nvrtc, f"-DMAJOR={major}", SOURCES / "libraries.c")
    for name in (f"libcublasLt.so.{major}", "libcudnn.so.9"):
        (folder / name).write_bytes(nvrtc.read_bytes())


def take_calls() -> set[str]:
    """The notable calls that this process has made to the stand-in driver since it last asked."""
    driver = ctypes.CDLL("libcuda.so.1")
    calls = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(driver, "stand_in_calls")))
    driver.stand_in_forget()
    return set(calls.decode().split())


def latest_addresses() -> set[int]:
    """The two tensors of the kernel that was last put into a graph, or pointed elsewhere."""
    return set((ctypes.c_size_t * 2).in_dll(ctypes.CDLL("libcuda.so.1"), "stand_in_arguments"))
