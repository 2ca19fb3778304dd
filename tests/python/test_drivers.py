"""One build on the drivers of each version of CUDA, and on an integrated GPU, by way of stand-ins."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from nvidia_stand_ins import make_driver, make_libraries
from samples import command_output, model, run_script

pytestmark = pytest.mark.nvrtc

Install = Callable[..., None]
TWO_KERNELS = model("(float[64, 64] x) => (float[64, 64] y) { a = Softmax(x)  y = Softmax<axis = 0>(a) }")


@pytest.fixture(scope="module")
def folder_with(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    @functools.cache
    def folder_with(make: Callable[[Path, int], None], version: int) -> Path:
        folder = tmp_path_factory.mktemp(f"stand-in-{version}-")
        make(folder, version)
        return folder

    return folder_with


@pytest.fixture
def install(folder_with: Callable[..., Path], monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Install:
    """Gives new processes a driver, and the libraries of these major versions of CUDA."""
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(TWO_KERNELS)
    monkeypatch.setenv("TIERCEL_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("TIERCEL_NVRTC", "TIERCEL_PLAN_AS", "TIERCEL_SKIP_TACTICS"):
        monkeypatch.delenv(name, raising=False)

    def install(driver: int, majors: tuple[int, ...] = (12, 13)) -> None:
        folders = [folder_with(make_driver, driver), *(folder_with(make_libraries, major) for major in majors)]
        monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(map(str, folders)))

    return install


def doctor() -> dict[str, dict[str, Any]]:
    return {part["name"]: part for part in json.loads(command_output("doctor", "--json"))["components"]}


def script_output(source: str) -> str:
    result = run_script(source)
    assert result.returncode == 0, result.stderr
    return result.stdout


OLD_GRAPHS = "cuGraphAddDependencies cuStreamGetCaptureInfo_v2 cuStreamUpdateCaptureDependencies"
NEW_GRAPHS = "programmatic cuStreamGetCaptureInfo_v3 cuStreamUpdateCaptureDependencies_v2"


@pytest.mark.parametrize(
    ("version", "calls"),
    [
        (12020, f"{OLD_GRAPHS} cuEventElapsedTime"),
        (12030, f"{NEW_GRAPHS} cuEventElapsedTime"),
        (12060, f"{NEW_GRAPHS} cuEventElapsedTime"),
        (12080, f"{NEW_GRAPHS} cuEventElapsedTime_v2"),
        (13000, f"{NEW_GRAPHS} cuEventElapsedTime_v2"),
    ],
)
def test_each_driver_builds_runs_and_captures_with_its_newest_calls(install: Install, version: int, calls: str) -> None:
    install(version)
    made = script_output("""
        import nvidia_stand_ins as stand_ins
        context = tiercel.build("m.onnx", device="cuda").create_context()
        context.bind("x", tiercel.Tensor((64, 64), device="cuda"))
        for _ in range(3):
            context.enqueue().wait()
        context.enqueue(stand_ins.CAPTURING_STREAM)
        print(*stand_ins.take_calls())
    """)
    assert set(made.split()) - {"cuMemcpyAsync"} == set(calls.split())


def test_a_rehearsal_keeps_to_the_other_architecture(install: Install, monkeypatch: pytest.MonkeyPatch) -> None:
    install(13000)
    monkeypatch.setenv("TIERCEL_PLAN_AS", "sm_86")
    made = script_output("""
        import nvidia_stand_ins as stand_ins
        engine = tiercel.build("m.onnx", device="cuda", dump="dump")
        engine.save("m.engine")
        context = engine.create_context()
        context.bind("x", tiercel.Tensor((64, 64), device="cuda"))
        for _ in range(3):
            context.enqueue().wait()
        print(*stand_ins.take_calls())
    """)
    assert "programmatic" not in made
    assert {"#define __CUDA_ARCH__ 860" in path.read_text() for path in Path("dump").glob("*/*.cu")} == {True}

    monkeypatch.setenv("TIERCEL_PLAN_AS", "ampere")
    refusal = command_output("build", "m.onnx", "-o", "other.engine", "--device", "cuda", status=1)
    assert "can stand in only for sm_75, sm_80" in refusal

    monkeypatch.delenv("TIERCEL_PLAN_AS")
    assert "its kernels are for sm_86" in run_script('tiercel.load("m.engine", device="cuda")').stderr


def test_an_older_driver_is_refused(install: Install) -> None:
    install(12010)
    assert "supports CUDA 12.1, and Tiercel needs 12.2" in doctor()["driver"]["detail"]


@pytest.mark.parametrize(("version", "major"), [(12020, 12), (12080, 12), (13000, 13)])
def test_the_libraries_follow_the_driver(install: Install, version: int, major: int) -> None:
    install(version)
    found = doctor()
    assert all(part["found"] for part in found.values())
    assert found["NVRTC"]["detail"].startswith(f"{major}.99 at ")
    assert found["cuBLASLt"]["detail"].endswith(f"libcublasLt.so.{major}")
    assert found["cuDNN"]["detail"].endswith("for CUDA 12")


def test_libraries_that_are_too_new_serve_only_builds_for_other_machines(
    install: Install, folder_with: Callable[..., Path], monkeypatch: pytest.MonkeyPatch
) -> None:
    install(12020, (13,))
    monkeypatch.setenv("TIERCEL_NVRTC", str(folder_with(make_libraries, 13) / "libnvrtc.so.13"))
    found = doctor()
    for name in ("NVRTC", "cuDNN"):
        assert not found[name]["found"]
        assert "tiercel[cu12]" in found[name]["detail"]
    refusal = command_output("build", "m.onnx", "-o", "m.engine", "--device", "cuda", status=1)
    assert "a driver for CUDA 12.2 cannot load" in refusal
    command_output("build", "m.onnx", "-o", "m.engine", "--arch", "sm_90")


def test_an_engine_whose_kernels_the_driver_refuses_is_compiled_again(install: Install) -> None:
    install(13000)
    command_output("build", "m.onnx", "-o", "13.engine", "--device", "cuda")
    install(12020)
    assert "is for CUDA 12.2, refuses the compiled kernels" in command_output("inspect", "13.engine")
    command_output("build", "m.onnx", "-o", "12.engine", "--device", "cuda")
    install(13000)
    for name in ("12.engine", "13.engine"):
        assert "again" not in command_output("inspect", name)


@pytest.mark.parametrize(("version", "message"), [(12030, "has 2 parameters"), (12040, "has parameters of (8, 8)")])
def test_a_plugins_parameters_are_checked(install: Install, version: int, message: str) -> None:
    install(version)
    printed = script_output("""
        import plugin_samples
        from plugin_samples import Desc, trtp
        PTX = ".version 8.0 .visible .entry k(.param .u64 x, .param .u64 y) { ret; }"

        @trtp.register("test::k")
        def describe(x: Desc, extra: int) -> Desc:
            return x.like()

        @trtp.aot_impl("test::k")
        def kernel(x, extra, outputs):
            return "k", PTX, trtp.KernelLaunchParams(), [7] * extra

        tiercel.build(plugin_samples.network_of("k", (4,), aot=True, extra=0), device="cuda")
        try:
            tiercel.build(plugin_samples.network_of("k", (4,), aot=True, extra=1), device="cuda")
        except tiercel.Error as error:
            print(error)
    """)
    assert message in printed


INFERS = """
    import numpy as np, nvidia_stand_ins as stand_ins
    source = samples.model("(float[256] x) => (float[256] y) { y = Relu(x) }")
    context = samples.context_of(source, "cuda")
    x, y = (tiercel.Tensor((256,), device="cuda", pinned=True) for _ in "xy")
    x_address, y_address = (np.asarray(tensor).ctypes.data for tensor in (x, y))

    def infer(given):
        "Whether the GPU copied anything, and which memory the output came from."
        stand_ins.take_calls()
        results = [context.infer({"x": given})["y"] for _ in range(3)]
        return "cuMemcpyAsync" in stand_ins.take_calls(), set(np.asarray(results).view(np.uint8).flat)
"""


def test_an_integrated_gpu_copies_nothing(install: Install, monkeypatch: pytest.MonkeyPatch) -> None:
    install(12020)
    monkeypatch.setenv("STAND_IN_INTEGRATED", "1")
    checks = """
    ramp = np.arange(256, dtype=np.float32)
    assert infer(ramp) == (False, {stand_ins.PINNED_BYTE})
    seen = [tiercel.Tensor.from_address(at, (256,), np.float32, "cpu").numpy() for at in stand_ins.latest_addresses()]
    assert any(np.array_equal(values, ramp) for values in seen)

    assert infer(x) == (False, {stand_ins.PINNED_BYTE})
    assert x_address in stand_ins.latest_addresses()

    context.bind("x", x)
    context.bind("y", y)
    for _ in range(3):
        context.enqueue().wait()
    assert (stand_ins.take_calls(), stand_ins.latest_addresses()) == (set(), {x_address, y_address})
    with samples.fails("invalid_argument", "is on cpu"):
        context.bind("x", ramp)
    """
    script_output(INFERS + checks)


def test_a_discrete_gpu_works_in_its_own_memory(install: Install) -> None:
    install(12020)
    checks = """
    assert infer(x) == (True, {stand_ins.DEVICE_BYTE})
    assert x_address not in stand_ins.latest_addresses()
    with samples.fails("invalid_argument", "is on cpu"):
        context.bind("x", x)
    """
    script_output(INFERS + checks)


def test_the_self_test_finds_that_no_kernel_ran(install: Install, monkeypatch: pytest.MonkeyPatch) -> None:
    install(13000)
    monkeypatch.setenv("TIERCEL_CACHE_DIR", "")
    printed = command_output("doctor", "--self-test", "--seconds", 0, status=1)
    assert "FAILED: linear in bf16: element 0 of [150, 136] is " in printed
    assert not re.search(r" ok \d+/", printed)
    assert printed.count("goes on without a library") == 2

    # The graphs of the self-test must draw every family that the models of tests/plans do.
    plans = (Path(__file__).parents[1] / "plans/sm_90.txt").read_text()
    for kind, families in re.findall(r"^  (\S+): (.*)", plans, re.MULTILINE):
        for family in set(families.replace("*", "").split(", ")) - {"fallback pair", "cuBLASLt", "cuDNN"}:
            assert re.search(rf"^{re.escape(kind)} +{family} .*FAILED", printed, re.MULTILINE), (kind, family)
