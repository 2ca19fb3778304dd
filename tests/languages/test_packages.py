"""The example in each language is built outside the checkout against an installed package, and gives right values."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

import pytest
from toolchain import EXAMPLES_PRINT, ON_THE_CPU, ROOT, attempt, flags_from, run

EXAMPLES = ROOT / "examples/languages"
STRICT = "-Wall -Wextra -Werror -pedantic"


def check_example(program: object) -> None:
    assert run(program, "two_layers.onnx", "two_layers.engine", **ON_THE_CPU) == EXAMPLES_PRINT


def check_with_cmake(language: str, *settings: str) -> None:
    shutil.copytree(EXAMPLES / language, language)
    run(
        "cmake",
        "-S",
        language,
        "-B",
        f"{language}/out",
        "-G",
        "Ninja",
        "-DWITHOUT_GPU=ON",
        *settings,
        CFLAGS=STRICT,
        CXXFLAGS=STRICT,
    )
    assert "++20" not in run("cmake", "--build", f"{language}/out", "--verbose")
    check_example(f"{language}/out/example_{language}")


def check_with_pkg_config(pkgconfig: Path, package: str) -> None:
    run("cc", "-std=c11", EXAMPLES / "c/main.c", *flags_from(pkgconfig, package))
    check_example("./a.out")


@pytest.mark.parametrize("language", ["c", "cpp", "tensorrt"])
def test_cmake_builds_the_example(prefix: Path, language: str) -> None:
    check_with_cmake(language, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_cargo_builds_the_example_offline(pkgconfig: Path) -> None:
    for folder in ("rust", "examples/languages/rust"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("target"))
    run(
        "cargo",
        "build",
        "--offline",
        "--manifest-path",
        "examples/languages/rust/Cargo.toml",
        PKG_CONFIG_PATH=pkgconfig,
    )
    program = "examples/languages/rust/target/debug/example_rust"
    assert run(program, "two_layers.onnx", "e.engine", LD_LIBRARY_PATH=pkgconfig.parent, **ON_THE_CPU) == EXAMPLES_PRINT


def test_the_debian_packages_are_a_runtime_and_its_development_files(build: Path, tmp_path: Path) -> None:
    if not shutil.which("dpkg-deb"):
        pytest.skip("this is not Debian or Ubuntu")
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path / "debs")
    (runtime,), (development,) = (tmp_path.glob(f"debs/{name}_*.deb") for name in ("libtiercel0", "libtiercel-dev"))
    assert "libstdc++6" in run("dpkg-deb", "--field", runtime, "Depends")
    assert "libtiercel0 (= " in run("dpkg-deb", "--field", development, "Depends")
    run("dpkg-deb", "--extract", runtime, "root")
    assert not Path("root/usr/include").exists()
    run("root/usr/bin/tiercel", "build", "two_layers.onnx", "-o", "first.engine", "--device", "cpu")
    run("dpkg-deb", "--extract", development, "root")
    check_with_pkg_config(next(tmp_path.glob("root/**/pkgconfig")), "tiercel")


def test_the_python_package_names_its_cmake_folder(build: Path) -> None:
    folder = run(sys.executable, "-m", "tiercel", "--cmake-dir", PYTHONPATH=build / "python").strip()
    check_with_cmake("c", f"-Dtiercel_DIR={folder}")


def test_tensorrts_headers_shadow_nothing_unless_they_are_asked_for(pkgconfig: Path) -> None:
    Path("main.cpp").write_text("#include <NvInferVersion.h>\nint main() { return TIERCEL_TENSORRT_VERSION; }")
    assert attempt("c++", "main.cpp", *flags_from(pkgconfig, "tiercel")).returncode != 0
    run("c++", "main.cpp", *flags_from(pkgconfig, "tiercel-nvinfer"))


@pytest.mark.install
def test_the_wheel_carries_what_programs_are_built_against() -> None:
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", max((ROOT / "dist").glob("tiercel-*.whl"), key=os.path.getmtime))
    cmake, pkgconfig = (
        run("env/bin/python", "-m", "tiercel", f"--{kind}-dir").strip() for kind in ("cmake", "pkgconfig")
    )
    for language in ("c", "cpp", "tensorrt"):
        check_with_cmake(language, f"-Dtiercel_DIR={cmake}")
    check_with_pkg_config(Path(pkgconfig), "tiercel-core")


def test_the_call_benchmark_runs(build: Path, device: str) -> None:
    assert run(build / "bin/bench_calls", "two_layers.onnx", device, 10).count(" more ") == 3
