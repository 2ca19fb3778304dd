"""The C interface works, refuses nulls, and keeps its symbols."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

import pytest
from toolchain import ROOT, run

HEADER = (ROOT / "include/tiercel/c_api.h").read_text()


def test_the_c_tests_pass_under_address_sanitizer(build: Path, device: str) -> None:
    # The sanitizer needs addresses that recent kernels hand out only without randomisation, and a GPU's driver needs
    # its gap. What that driver keeps until the end is no leak of Tiercel's.
    options = "detect_leaks=1" if device == "cpu" else "detect_leaks=0:protect_shadow_gap=0"
    run("setarch", "-R", build / "bin/capi_tests", device, ASAN_OPTIONS=options)


@pytest.mark.parametrize("library", ["libtiercel_core.so.0", "libtiercel.so.0"])
def test_the_exported_symbols_are_the_recorded_ones(build: Path, library: str) -> None:
    """A new function is added to the list. To remove or change one, raise TIERCEL_ABI in CMakeLists.txt."""
    recorded = (ROOT / "src/capi/exported_symbols.txt").read_text().split()
    exported = re.findall(r" T ([^_]\S*)", run("nm", "-D", "--defined-only", build / "lib" / library))
    assert sorted(exported) == [f"{name}@@TIERCEL_0" for name in sorted(recorded, key=lambda name: name + "@")]
    assert sorted(re.findall(r"^TIERCEL_\w+ [^(]+ (\w+)\(", HEADER, re.MULTILINE)) == sorted(recorded)
    assert f"soname: [{library}]" in run("readelf", "-d", build / "lib" / library)


def test_every_function_takes_nulls(build: Path) -> None:
    library = ctypes.CDLL(str(build / "lib/libtiercel_core.so.0"))
    restore_defaults = ("tiercel_set_log_callback", "tiercel_set_allocator")
    functions = re.findall(r"^TIERCEL_(API|CHECKED) [^(]+ (\w+)\(([^)]*)\)", HEADER, re.MULTILINE)
    assert len(functions) > 80
    for kind, name, parameters in functions:
        if name in restore_defaults:
            continue
        function = getattr(library, name)
        function.restype = ctypes.c_void_p
        nulls = [ctypes.c_double(0) if "double " in parameter else None for parameter in parameters.split(",")]
        # With somewhere to put its result, it gets as far as its other arguments.
        result = ctypes.create_string_buffer(64)
        has_result = re.search(r"\*\* \w+$", parameters) and re.match(r"(const )?(tiercel_\w+|char)\* ", parameters)
        for arguments in [nulls, [*nulls[:-1], result]] if has_result else [nulls]:
            error = ctypes.c_void_p(function(*arguments))
            if kind == "CHECKED":
                assert library.tiercel_error_code(error) == 1, name
                library.tiercel_error_destroy(error)
