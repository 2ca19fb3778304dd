"""Plugins in engine files, in shared libraries, from the command, and in the examples."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plugin_samples import ADD, EXAMPLES, Desc, add_kernel, define_add, network_of, ramp
from samples import fails, model

import tiercel
import tiercel.plugin as trtp

PROGRAM = Path(tiercel.__file__).parent / "bin" / "tiercel"
HEADERS = EXAMPLES.parents[1] / "include"


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", ramp(300))


@pytest.fixture
def can_compile(architecture: str) -> None:
    """Skips where there is no NVRTC."""


def command(line: str, status: int = 0, python: str = sys.executable) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"TIERCEL_PYTHON": python}
    result = subprocess.run([PROGRAM, *line.split()], check=False, capture_output=True, text=True, env=environment)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize(
    ("device", "form"),
    [("cpu", "jit"), *(pytest.param("cuda", form, marks=pytest.mark.gpu) for form in ("jit", "cuda", "triton"))],
)
def test_the_examples(device: str, form: str) -> None:
    if device == "cuda" and form != "cuda":
        pytest.importorskip("torch" if form == "jit" else "triton")
    line = [sys.executable, str(EXAMPLES / "run.py"), "engines", "--device", device, "--form", form]
    printed = subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed.count("passed as JIT" if form == "jit" else "passed as AOT") == 8


def test_an_engine_names_the_plugin_that_it_lacks(device: str) -> None:
    define_add()
    tiercel.build(network_of("add", aot=False, amount=1), device=device).save("e.engine")
    trtp.unregister("test::add")
    with fails("unavailable", "the plugin 'test::add' is not registered"):
        tiercel.load("e.engine", device=device)


def test_an_engine_follows_a_plugin_whose_shapes_have_changed(device: str) -> None:
    define_add()
    tiercel.build(network_of("add", aot=False, amount=1), device=device).save("e.engine")
    trtp.unregister("test::add")

    @trtp.register("test::add")
    def describe(x: Desc, amount: int) -> Desc:
        return trtp.from_shape_expr([2, *x.shape_expr], x.dtype)

    trtp.impl("test::add")(lambda x, outputs, stream: None)
    assert tiercel.load("e.engine", device=device).create_context().infer({"x": ramp(3)})["y"].shape == (2, 3)


def test_the_first_format_of_plugins_still_loads(device: str) -> None:
    """The file has no plan. It holds a JIT choice for the CPU, and CUDA C++ that a GPU runs with nothing registered."""
    if device == "cpu":
        define_add()
    engine = tiercel.load(Path(__file__).parent / "data" / "plugins1.engine", device=device)
    assert [plugin["tactic"] for plugin in engine.describe()["plugins"]] == [7]
    assert_array_equal(engine.create_context().infer({"x": ramp(300)})["y"], ramp(300) + 3)


def test_a_named_form_is_strict() -> None:
    @trtp.register("test::p")
    def describe(x: Desc) -> Desc:
        return x.like()

    trtp.aot_impl("test::p")(lambda x, outputs: add_kernel(x, 1))
    define_add()
    with fails("unsupported", "'test::add' is asked for with aot, which needs a GPU"):
        tiercel.build(network_of("add", aot=True, amount=1), device="cpu")
    with fails("unavailable", "'test::p' has no impl, which the CPU needs"):
        tiercel.build(network_of("p"), device="cpu")


@pytest.mark.usefixtures("can_compile")
def test_an_aot_plugin_is_a_kernel_among_the_others() -> None:
    define_add(in_place=True)
    network = tiercel.Network()
    first = network.add_plugin(trtp.op.test.add(network.add("Neg", network.add_input("x", "f4", [-1])), amount=1))
    network.mark_output(network.add("Abs", network.add_plugin(trtp.op.test.add(first, amount=2))), "y")
    engine = tiercel.build(network, architecture="sm_90")
    report = engine.describe()
    assert [kernel["kind"] for kernel in report["kernels"]] == ["Elementwise", "Plugin", "Plugin", "Elementwise"]
    assert (report["segments"], [plugin["aot"] for plugin in report["plugins"]]) == (1, [True, True])

    # On the CPU it takes the JIT form, if that is there.
    assert_array_equal(tiercel.load(engine.serialize(), device="cpu").create_context().infer({"x": [5]})["y"], [2])
    trtp.unregister("test::add")
    with fails("unavailable", "'test::add' is not registered"):
        tiercel.load(engine.serialize(), device="cpu")


def define_kernel(**changes: Any) -> None:
    @trtp.register("test::p")
    def describe(x: Desc) -> Desc:
        return x.like()

    @trtp.aot_impl("test::p")
    def kernel(x, outputs):
        parts = dict(zip(["name", "code", "launch", "arguments"], add_kernel(x, 1), strict=True))
        return tuple((parts | changes).values())


@pytest.mark.usefixtures("can_compile")
@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"code": ADD.replace("x[i]", "z[i]")}, r'(?s)does not compile.*"z" is undefined'),
        ({"name": "subtract"}, r"(?s)'subtract' of the plugin 'test::p'.*undefined"),
        ({"launch": (1, 1)}, "aot_impl must return"),
        ({"arguments": trtp.SymIntExprs(2)}, "entry 0 of the SymIntExprs has not been set"),
    ],
)
def test_a_bad_kernel_is_refused(changes: dict[str, Any], pattern: str) -> None:
    define_kernel(**changes)
    with fails("invalid_argument", pattern):
        tiercel.build(network_of("p"), architecture="sm_90")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"code": "// broken\n.version 8.0\n.target sm_75\nnonsense"}, "of the plugin 'test::p' does not load"),
        ({"code": ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }"}, "is not in its code"),
        ({"arguments": [1]}, r"parameters of \(8, 4, 4, 8\) bytes, but is given 1 pointers to inputs, 1 int32"),
        ({"arguments": [1, 2**31]}, "int32 cannot hold"),
        ({"launch": trtp.KernelLaunchParams(block_x=2048)}, r"cannot be launched with .* the block \[2048"),
    ],
)
@pytest.mark.driver_error
def test_a_kernel_that_does_not_fit_is_refused_on_the_gpu(changes: dict[str, Any], pattern: str) -> None:
    define_kernel(**changes)
    with fails("invalid_argument", pattern):
        tiercel.build(network_of("p"), device="cuda").create_context().infer({"x": ramp(3)})
    define_add()
    assert tiercel.build(network_of("add", amount=1), device="cuda").create_context().infer({"x": [1]})["y"] == 2


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["source", "ptx", "cubin"])
def test_an_aot_engine_runs_with_no_python_and_no_plugin(kind: str) -> None:
    if kind == "source":
        define_kernel()
    else:
        if not shutil.which("nvcc"):
            pytest.skip("nvcc is not installed")
        Path("k.cu").write_text(ADD.replace("template <class T>", 'using T = float; extern "C"'))
        subprocess.run(
            ["nvcc", f"-{kind}", f"-arch={'sm_75' if kind == 'ptx' else 'native'}", "k.cu", "-o", "k.out"], check=True
        )
        define_kernel(name=b"add", code=Path("k.out").read_bytes())
    # The second is for another GPU, and so is planned again.
    for architecture, warns in [(None, False), ("sm_87", True)]:
        tiercel.build(network_of("p"), device="cuda", architecture=architecture).save("e.engine")
        result = command("run e.engine --device cuda --input x=x.npy --output-dir .", python="no-python")
        assert ("compiling the engine" in result.stderr) == warns
        assert_array_equal(np.load("y.npy"), ramp(300) + 1)


def test_the_command_loads_a_plugin_in_python() -> None:
    Path("m.onnx").write_bytes(model("(float[N] x) => (float[N] y) { y = example.add_one(x) }"))
    flags = f"--device cpu --plugin {EXAMPLES}/add_one.py"
    command(f"build m.onnx -o e.engine {flags}")
    command(f"run e.engine --input x=x.npy --output-dir . {flags}")
    assert_array_equal(np.load("y.npy"), ramp(300) + 1)
    assert "example::add_one  JIT" in command(f"inspect e.engine {flags}").stdout

    assert "'example::add_one' is not registered" in command("inspect e.engine --device cpu", 1).stderr
    assert "name one in TIERCEL_PYTHON" in command(f"inspect e.engine {flags}", 1, python="no-python").stderr
    Path("broken.py").write_text("1 / 0")
    assert "ZeroDivisionError" in command("inspect e.engine --plugin broken.py", 1).stderr


def compile_library(source: Path, name: str) -> None:
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", f"-I{HEADERS}", source, "-o", name], check=True)


def test_a_library_of_plugins_in_cpp(device: str) -> None:
    library = PROGRAM.resolve().parents[1] / "examples" / "libscale_plugin.so"
    if not library.exists():
        compile_library(EXAMPLES / "scale.cpp", "scale.so")
        library = Path("scale.so")
    Path("m.onnx").write_bytes(model("(float[N] x) => (float[N] y) { y = example.scale<factor = 3>(x) }"))
    command(f"build m.onnx -o e.engine --device {device} --plugin {library} --plugin {library}")
    needed = f"--plugin {library}" if device == "cpu" else ""
    command(f"run e.engine --device {device} --input x=x.npy --output-dir . {needed}")
    assert_array_equal(np.load("y.npy"), ramp(300) * 3)

    trtp.load(library)
    network = tiercel.Network("m.onnx")
    network.mark_output(network.add_plugin(trtp.op.example.scale("y", factor=2)), "z")
    assert tiercel.build(network, device=device).create_context().infer({"x": [1]})["z"] == 6


def test_other_libraries_are_refused() -> None:
    for name, source, code, pattern in [
        ("plain", "", "invalid_argument", "not a library of Tiercel plugins"),
        (
            "old",
            "int tiercel_plugin_interface() { return 0; } void tiercel_add_plugins() {}",
            "unsupported",
            "version 0",
        ),
    ]:
        Path(f"{name}.cpp").write_text(f'extern "C" {{ {source} }}')
        compile_library(Path(f"{name}.cpp"), f"{name}.so")
        with fails(code, pattern):
            trtp.load(f"{name}.so")
    with fails("io", "missing.so"):
        trtp.load("missing.so")
    with fails("unavailable", "'x.npy' cannot be loaded"):
        trtp.load("x.npy")
