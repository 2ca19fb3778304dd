"""Each way of installing works outside the checkout."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import WEIGHTS, dense, dense_answer, model, rows

import tiercel

ROOT = Path(__file__).parents[2]
BUILD = Path(tiercel.__file__).parents[2]


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def output_of(*command: object) -> str:
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True).stdout


def install_and_run(requirement: object) -> None:
    output_of(sys.executable, "-m", "venv", "env")
    output_of("env/bin/pip", "install", requirement)
    Path("m.onnx").write_bytes(dense())
    np.save("x.npy", rows(2))
    output_of("env/bin/python", "-c", "import tiercel; tiercel.build('m.onnx', device='cpu').save('m.engine')")
    output_of("env/bin/tiercel", "run", "m.engine", "--device", "cpu", "--input", "x=x.npy", "--output-dir", "out")
    assert_array_equal(np.load("out/y.npy"), dense_answer(rows(2)))


@pytest.mark.install
def test_the_wheel_is_small_and_carries_its_libraries() -> None:
    wheel = max((ROOT / "dist").glob("tiercel-*.whl"), key=os.path.getmtime)
    assert wheel.stat().st_size < 25e6
    install_and_run(wheel)
    (program,) = Path("env").glob("lib/*/site-packages/tiercel/bin/tiercel")
    linked = [line for line in output_of("ldd", program).splitlines() if any(n in line for n in ("hwy", "fmt"))]
    assert linked
    assert all("site-packages" in line for line in linked)


@pytest.mark.install
def test_pip_installs_from_git() -> None:
    install_and_run(f"git+file://{ROOT}")


def test_an_outside_project_finds_the_installed_package(tmp_path: Path) -> None:
    if not (BUILD / "cmake_install.cmake").exists() or not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("Tiercel was not imported from a CMake build folder")
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    output_of(
        "cmake", "-S", ROOT / "examples", "-B", "outside", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix"
    )
    output_of("cmake", "--build", "outside")
    Path("m.onnx").write_bytes(model("(float[2, 4] x) => (float[2, 8] y) { y = MatMul(x, w) }", w=WEIGHTS))
    assert output_of("outside/example_infer", "m.onnx") == f"y: {2 * WEIGHTS.sum():g}\n"
    assert output_of("outside/example_coroutines", "m.onnx").split() == [
        f"{n * WEIGHTS[:, 0].sum():g}" for n in (1, 2, 3, 4)
    ]
    assert tiercel.__version__ in output_of("prefix/bin/tiercel", "--version")


def library_named(name: str) -> Path:
    folders = Path(tiercel.__file__).parent, BUILD
    return next(path for folder in folders if (path := folder / "lib" / name).exists())


def test_the_core_links_no_image_decoder() -> None:
    assert "libjpeg" in output_of("ldd", library_named("libtiercel_vision.so"))
    assert (
        re.findall("jpeg|png|webp|tiff", output_of("ldd", library_named("libtiercel_core.so")).replace(str(BUILD), ""))
        == []
    )


@pytest.mark.parametrize("library", [Path(tiercel._native.__file__), "libtiercel.so.0"], ids=["module", "library"])
def test_it_loads_after_any_number_of_libraries_with_thread_local_data(library: Path | str) -> None:
    """The loader's table of those grows after some 64, and PyTorch brings about as many."""
    Path("local.c").write_text("_Thread_local int value;")
    output_of("cc", "-shared", "-fPIC", "local.c", "-o", "local.so")
    script = """
        import ctypes, os, shutil, sys
        ctypes.CDLL("libstdc++.so.6")
        for number in range(70):
            ctypes.CDLL(shutil.copy("local.so", f"./local{number}.so"))
            if number > 50 and (child := os.fork()) == 0:
                ctypes.CDLL(sys.argv[1])
                os._exit(0)
            assert number <= 50 or os.waitpid(child, 0)[1] == 0, number
    """
    path = library if isinstance(library, Path) else library_named(library)
    output_of(sys.executable, "-c", textwrap.dedent(script), path)


def test_one_linker_flag_gives_the_core_and_vision() -> None:
    Path("main.cpp").write_text("""
        #include <cstdio>
        #include "tiercel/vision.h"
        int main() {
          const tiercel::Tensor pixels(tiercel::DType::uint8, {2, 5, 3});
          std::printf("%d", tiercel::vision::Picture{pixels}.size().width);
        }""")
    folder = library_named("libtiercel.so").parent
    output_of("c++", "-std=c++20", f"-I{ROOT}/include", "main.cpp", f"-L{folder}", "-ltiercel", f"-Wl,-rpath,{folder}")
    assert output_of("./a.out") == "5"


@pytest.mark.parametrize(
    ("name", "function"), [("core", "tiercel::build("), ("vision", "tiercel::vision::read_picture")]
)
def test_the_libraries_export_only_the_public_interface(name: str, function: str) -> None:
    library = library_named(f"libtiercel_{name}.so")
    names = [line.split(" ", 2)[2] for line in output_of("nm", "-DC", "--defined-only", library).splitlines()]
    names = [name for name in names if not name.startswith(("TIERCEL_", "tiercel_"))]  # Versions, and the C interface.
    assert any(name.startswith(function) for name in names)
    owners = [name.split("(")[0].split(" for ")[-1] for name in names]
    owners = [re.sub(r"^tiercel::(camera|plugin|vision)::", "tiercel::", owner) for owner in owners]
    assert [owner for owner in owners if not owner.startswith("tiercel::") or owner.count("::") > 2] == []
    assert [owner for owner in owners if owner.count("::") == 2 and owner.split("::")[1].islower()] == []
