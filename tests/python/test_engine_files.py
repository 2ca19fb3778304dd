"""Saved engines: they come back the same, refuse damage, and never destroy their predecessor."""

from __future__ import annotations

import logging
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import POSITIVES, SUM_OVER_AXES, dense, dense_answer, fails, parse, rows, run_script

import tiercel

PROFILE = {"x": ((1, 4), (2, 4), (8, 4))}


def check_dense(engine: tiercel.Engine, count: int = 2) -> None:
    assert_array_equal(engine.create_context().infer({"x": rows(count)})["y"], dense_answer(rows(count)))


def test_a_saved_engine_is_the_same(tmp_path: Path, device: str, caplog: pytest.LogCaptureFixture) -> None:
    built = tiercel.build(dense("N"), device=device, shapes=PROFILE)
    built.save(tmp_path / "m.engine")
    assert (tmp_path / "m.engine").read_bytes() == built.serialize()
    for source in (tmp_path / "m.engine", str(tmp_path / "m.engine"), built.serialize(), bytearray(built.serialize())):
        loaded = tiercel.load(source, device=device)
        assert (loaded.inputs, loaded.outputs) == (built.inputs, built.outputs)
        check_dense(loaded, 5)
        check_dense(tiercel.load(loaded.serialize(), device=device), 8)
    assert not caplog.records
    assert [path.name for path in tmp_path.iterdir()] == ["m.engine"]


def test_engines_with_several_segments_or_none_are_saved(device: str) -> None:
    def reloaded(source: bytes) -> tiercel.Context:
        return tiercel.load(tiercel.build(source, device=device).serialize(), device=device).create_context()

    assert reloaded(POSITIVES).infer({"x": [1.0, -2.0, 3.0]})["y"].tolist() == [2, 6]
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    assert_array_equal(reloaded(SUM_OVER_AXES).infer({"x": x, "axes": [1]})["y"], x.sum(1))


def test_the_first_format_still_loads(device: str) -> None:
    engine = tiercel.load(Path(__file__).parent / "data" / "format1.engine", device=device)
    assert (engine.precision, engine.inputs[0].profile) == ("tf32", PROFILE["x"])
    check_dense(engine, 7)


def test_a_newer_format_is_refused() -> None:
    saved = bytearray(tiercel.build(dense(), device="cpu").serialize())
    struct.pack_into("<Q", saved, 8, 1000)
    with fails("invalid_engine", "newer format 1000.*upgrade"):
        tiercel.load(saved, device="cpu")


def test_every_truncation_is_refused() -> None:
    saved = tiercel.build(dense(), device="cpu").serialize()
    for size in range(len(saved)):
        with fails("invalid_engine", "damaged|not a Tiercel engine"):
            tiercel.load(saved[:size], device="cpu")


def test_every_changed_byte_is_refused_or_is_padding() -> None:
    saved = tiercel.build(dense(), device="cpu").serialize()
    for position in range(len(saved)):
        damaged = bytearray(saved)
        damaged[position] ^= 0x55
        try:
            engine = tiercel.load(damaged, device="cpu")
        except tiercel.Error as error:
            assert error.code == tiercel.ErrorCode.invalid_engine
        else:
            assert engine.serialize() == saved


def test_a_failed_save_leaves_the_old_engine(tmp_path: Path) -> None:
    path = tmp_path / "m.engine"
    path.write_bytes(b"the old engine")
    script = """
        import resource
        engine = tiercel.build(samples.dense(), device="cpu")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with samples.fails("io", "m.engine.*too large"):
            engine.save(sys.argv[1])
    """
    result = run_script(script, path)
    assert result.returncode == 0, result.stderr
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("m.engine", b"the old engine")]


def test_saving_keeps_a_link_and_the_files_mode(tmp_path: Path) -> None:
    real, link = tmp_path / "real.engine", tmp_path / "link.engine"
    real.touch(0o600)
    link.symlink_to(real)
    engine = tiercel.build(dense(), device="cpu")
    engine.save(link)
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, engine.serialize(), 0o600)
    with fails("io", "No such file"):
        engine.save(tmp_path / "missing" / "m.engine")
    with fails("io", "not a regular file"):
        engine.save(tmp_path)


def test_an_engine_can_be_saved_over_the_file_it_came_from(tmp_path: Path, device: str) -> None:
    path = tmp_path / "m.engine"
    tiercel.build(dense(), device=device).save(path)
    loaded = tiercel.load(path, device=device)
    loaded.save(path)
    loaded.save(path)
    check_dense(tiercel.load(path, device="cpu"))


@pytest.fixture
def compiled_for_hopper(architecture: str) -> tiercel.Engine:
    return tiercel.build(dense(), device="cuda", architecture=architecture)


def test_an_engine_for_an_absent_gpu_is_not_stranded(
    compiled_for_hopper: tiercel.Engine, caplog: pytest.LogCaptureFixture
) -> None:
    with fails("unavailable", "only compiled for sm_90"):
        compiled_for_hopper.create_context()
    with caplog.at_level(logging.WARNING, "tiercel"):
        check_dense(tiercel.load(compiled_for_hopper.serialize(), device="cpu"))
    assert "again for cpu, because it was built for the device 'cuda'" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_an_engine_built_with_no_gpu_runs_on_one(architecture: str) -> None:
    check_dense(tiercel.load(tiercel.build(dense(), architecture=architecture).serialize(), device="cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize(("built_on", "loaded_on"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_engine_moves_between_devices(built_on: str, loaded_on: str, caplog: pytest.LogCaptureFixture) -> None:
    check_dense(tiercel.load(tiercel.build(dense(), device=built_on).serialize(), device=loaded_on))
    assert f"built for the device '{built_on}'" in caplog.text


@pytest.mark.gpu
def test_a_plan_that_fits_needs_nothing_of_the_model() -> None:
    saved = tiercel.build(dense(), device="cuda").serialize()
    damaged = saved.replace(dense(), bytes(len(dense())))
    engine = tiercel.load(damaged, device="cuda")
    check_dense(engine)
    with fails("invalid_engine", "checksum of its model"):
        engine.serialize()


def save_layers(path: Path, external: bool) -> int:
    """A convolution, a norm and a linear layer. Gives the size of their weights."""
    shapes = {"filter": (512, 256, 3, 3), "scale": (512,), "matrix": (512, 2048)}
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    graph = """(float[1, 256, 18, 18] x) => (float[1, 16, 16, 2048] y) {
        c = Conv(x, filter)  t = Transpose<perm = [0, 2, 3, 1]>(c)
        n = LayerNormalization(t, scale)  y = MatMul(n, matrix) }"""
    onnx.save(parse(graph, **weights), path, save_as_external_data=external, location="weights")
    return sum(array.nbytes for array in weights.values())


@pytest.mark.nvrtc
@pytest.mark.parametrize(("precision", "external"), [("fp32", False), ("fp16", False), ("bf16", True)])
def test_weights_are_stored_once(tmp_path: Path, precision: str, external: bool) -> None:
    weight_bytes = save_layers(tmp_path / "m.onnx", external)
    saved = tiercel.build(tmp_path / "m.onnx", architecture="sm_90", precision=precision).serialize()
    assert len(saved) < 1.15 * weight_bytes  # A copy of either layer would add over a fifth.


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_weights_that_are_packed_at_load_give_the_same_answer(tmp_path: Path, precision: str) -> None:
    save_layers(tmp_path / "m.onnx", external=True)
    built = tiercel.build(tmp_path / "m.onnx", device="cuda", precision=precision)
    built.save(tmp_path / "m.engine")
    loaded = tiercel.load(tmp_path / "m.engine", device="cuda")
    inputs = {"x": np.random.default_rng(1).normal(size=(1, 256, 18, 18)).astype(np.float32)}
    assert_array_equal(loaded.create_context().infer(inputs)["y"], built.create_context().infer(inputs)["y"])


def test_the_cache_can_be_moved_and_disabled(
    compiled_for_hopper: tiercel.Engine, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def folders_after(**options: str | Path) -> set[str]:
        tiercel.build(dense(), architecture="sm_90", **options)
        return {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*") if path.is_file()}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("TIERCEL_CACHE_DIR", "")
    assert folders_after() == set()
    monkeypatch.setenv("TIERCEL_CACHE_DIR", str(tmp_path / "variable"))
    assert folders_after(cache_directory="") == set()
    assert folders_after(cache_directory=tmp_path / "option") == {"option"}
    assert folders_after() == {"option", "variable"}
    monkeypatch.delenv("TIERCEL_CACHE_DIR")
    assert folders_after() == {"option", "variable", "xdg"}


def test_a_change_to_a_kernel_changes_the_digest_that_plans_are_keyed_on(tmp_path: Path) -> None:
    build = Path(tiercel.__file__).parents[2] / "src" / "engine"
    if not (build / "plan_sources.txt").exists():
        pytest.skip("Tiercel was not imported from a CMake build folder")
    root = Path(__file__).parents[2]
    shutil.copytree(root / "src", tmp_path / "src")

    def digest() -> bytes:
        script = [f"-DLIST={build / 'plan_sources.txt'}", "-P", root / "cmake" / "PlanDigest.cmake"]
        subprocess.run(["cmake", "-DROOT=src", "-DOUTPUT=digest.cpp", *script], cwd=tmp_path, check=True)
        return (tmp_path / "digest.cpp").read_bytes().split(b'"')[1]

    saved = tiercel.build(dense(), device="cpu").serialize()
    assert digest() in saved
    with next((tmp_path / "src" / "cuda" / "kernels").glob("*.cuh")).open("a") as kernel:
        kernel.write("// A fix.\n")
    assert digest() not in saved
