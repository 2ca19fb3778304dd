"""Programs for TensorRT's C++ interface compile unchanged, and one that uses the layer API is told why not."""

from __future__ import annotations

from pathlib import Path

import pytest
from toolchain import HOST_CUDA, ON_THE_CPU, ROOT, attempt, flags_from, run

HEADERS = [f"-I{ROOT}/include", f"-I{ROOT}/include/nvinfer"]


@pytest.mark.parametrize(("version", "standard"), [(10, 20), (8, 11)])
def test_a_program_for_tensorrt(pkgconfig: Path, version: int, standard: int) -> None:
    run(
        *("c++", f"-std=c++{standard}", f"-DTIERCEL_TENSORRT_VERSION={version}", "-fsanitize=address"),
        *("-Wall", "-Wextra", "-Wshadow", "-Werror", f"-I{HOST_CUDA}", Path(__file__).parent / "nvinfer_program.cpp"),
        *(*flags_from(pkgconfig, "tiercel-nvinfer"), "-lnvinfer", "-lnvonnxparser", "-lnvinfer_plugin"),
    )
    run("setarch", "-R", "./a.out", **ON_THE_CPU)


@pytest.mark.parametrize(
    "call", ['addInput("x", DataType::kFLOAT, Dims2(1, 2))', "getLayer(0)->setPrecision(DataType::kFLOAT)"]
)
def test_the_layer_api_is_a_compile_error_that_says_so(call: str) -> None:
    Path("main.cpp").write_text(f"""
        #include <NvInfer.h>
        using namespace nvinfer1;
        void* use(INetworkDefinition* network) {{ return network->{call}; }}""")
    result = attempt("c++", "-c", *HEADERS, "main.cpp")
    assert result.returncode != 0
    assert "leaves out TensorRT's layer API" in result.stderr
