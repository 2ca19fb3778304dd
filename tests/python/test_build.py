"""Building engines: their signatures, options and refusals."""

from __future__ import annotations

import logging
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import SUM_AND_DIFFERENCE, dense, dense_answer, dense_proto, fails, rows, run_script

import tiercel


def test_tensors_keep_the_models_order(device: str) -> None:
    engine = tiercel.build(SUM_AND_DIFFERENCE, device=device)
    assert [(t.name, t.dtype, t.shape, t.is_input, t.profile) for t in engine.inputs + engine.outputs] == [
        (name, np.float32, (-1,), name in "ab", None) for name in "bazd"
    ]
    assert engine.device == tiercel.find_device(device)
    assert engine.precision == "fp32"


def test_one_shape_makes_an_engine_static() -> None:
    engine = tiercel.build(dense("N"), device="cpu", shapes={"x": (3, 4)})
    assert (engine.inputs[0].shape, engine.outputs[0].shape) == ((3, 4), (3, 8))


def test_a_profile_is_reported() -> None:
    (x,) = tiercel.build(dense("N"), device="cpu", shapes={"x": ((1, 4), (2, 4), (8, 4))}).inputs
    assert (x.shape, x.profile) == ((-1, 4), tiercel.Profile((1, 4), (2, 4), (8, 4)))


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"device": "tpu"}, "'tpu' is not a device"),
        ({"device": "cuda:-1"}, "not a device"),
        ({"precision": "int4"}, "not a precision"),
        ({"threads": -1}, "threads must be"),
        ({"architecture": "sm_90"}, "goes with the device 'cuda'"),
        ({"device": "cuda", "architecture": "hopper"}, "such as sm_90"),
        ({"shapes": {"nope": (1, 4)}}, "nope"),
        ({"shapes": {"x": (1, 5)}}, "'x'"),
        ({"shapes": {"x": (4,)}}, "'x'"),
        ({"shapes": {"x": (-1, 4)}}, "0 <= min"),
        ({"shapes": {"x": ((4, 4), (2, 4), (8, 4))}}, "min <= opt <= max"),
        ({"shapes": {"x": ((1, 4), (2, 4))}}, "three shapes"),
        ({"shapes": {"x": (1.5, 4)}}, "sequence of integers"),
    ],
)
def test_wrong_options_are_refused(options: dict[str, Any], pattern: str) -> None:
    with fails("invalid_argument", pattern):
        tiercel.build(dense("N"), **({"device": "cpu"} | options))


@pytest.mark.parametrize(
    ("contents", "pattern"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0a", "pickle"),
        (b"ftrt\x00\x00\x00\x00", "TensorRT plan"),
        (b"\n <!DOCTYPE html><title>404</title>", "web page"),
    ],
)
def test_files_of_the_wrong_kind_are_named(tmp_path: Path, contents: bytes, pattern: str) -> None:
    path = tmp_path / "download"
    path.write_bytes(contents)
    with fails("invalid_model", f"download.*{pattern}"):
        tiercel.build(path, device="cpu")
    with fails("invalid_engine", f"download.*{pattern}"):
        tiercel.load(path, device="cpu")


def test_a_model_and_an_engine_are_told_apart() -> None:
    with fails("invalid_engine", "ONNX model"):
        tiercel.load(dense(), device="cpu")
    with fails("invalid_model", "Tiercel engine"):
        tiercel.build(tiercel.build(dense(), device="cpu").serialize(), device="cpu")
    assert tiercel.build(dense_proto(), device="cpu").serialize() == tiercel.build(dense(), device="cpu").serialize()


def test_unreadable_paths_are_io_errors(tmp_path: Path) -> None:
    with fails("io", r"missing\.onnx.*No such file"):
        tiercel.build(tmp_path / "missing.onnx", device="cpu")
    with fails("io", "a folder"):
        tiercel.build(tmp_path, device="cpu")


def test_a_missing_gpu_is_explained_and_auto_takes_the_cpu(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_script("""
        assert tiercel.build(samples.dense()).device == "cpu"
        with samples.fails("unavailable", "use the device 'cpu'"):
            tiercel.build(samples.dense(), device="cuda")
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.gpu
def test_a_gpu_beyond_the_last_is_refused() -> None:
    with fails("unavailable", "no device cuda:99"):
        tiercel.build(dense(), device="cuda:99")


def test_the_cpu_says_that_it_keeps_fp32(caplog: pytest.LogCaptureFixture) -> None:
    with caplog.at_level(logging.WARNING, "tiercel"):
        assert tiercel.build(dense(), device="cpu", precision="fp16").precision == "fp16"
    assert "computes in fp32" in caplog.text


def test_progress_is_reported_and_can_end_the_build(device: str) -> None:
    calls: list[tuple[str, int, int]] = []
    tiercel.build(dense(), device=device, cache_directory="", progress=lambda *call: calls.append(call))
    assert calls
    assert all(done <= total for _, done, total in calls)

    def give_up(*call: object) -> None:
        if call == calls[-1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tiercel.build(dense(), device=device, cache_directory="", progress=give_up)


def test_an_engine_survives_its_model_being_overwritten(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(dense())
    engine = tiercel.build(path, device="cpu")
    path.write_bytes(b"")
    context = tiercel.load(engine.serialize(), device="cpu").create_context()
    assert_array_equal(context.infer({"x": rows(2)})["y"], dense_answer(rows(2)))


def save_with_external_data(folder: Path, location: str = "weights.bin") -> Path:
    """The data is written as weights.bin, whatever `location` the model names."""
    folder.mkdir(parents=True, exist_ok=True)
    proto = dense_proto()
    (weights,) = proto.graph.initializer
    (folder / "weights.bin").write_bytes(weights.raw_data)
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def test_external_data_travels_in_the_engine(tmp_path: Path, device: str) -> None:
    saved = tiercel.build(save_with_external_data(tmp_path), device=device).serialize()
    (tmp_path / "weights.bin").unlink()
    context = tiercel.load(saved, device="cpu").create_context()
    assert_array_equal(context.infer({"x": rows(2)})["y"], dense_answer(rows(2)))
    with fails("io", r"weights\.bin"):
        tiercel.build(tmp_path / "model.onnx", device=device)


def test_external_data_cannot_leave_the_folder(tmp_path: Path) -> None:
    save_with_external_data(tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link.bin").symlink_to(tmp_path / "weights.bin")
    for location in ("../weights.bin", "a/../../weights.bin", str(tmp_path / "weights.bin"), "link.bin"):
        with fails("invalid_model", "outside"):
            tiercel.build(save_with_external_data(tmp_path / "inner", location), device="cpu")


def test_a_hugging_face_cache_of_links_loads(tmp_path: Path) -> None:
    save_with_external_data(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for number, name in enumerate(("model.onnx", "weights.bin")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / str(number))
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    context = tiercel.build(snapshot / "model.onnx", device="cpu").create_context()
    assert_array_equal(context.infer({"x": rows(2)})["y"], dense_answer(rows(2)))


def test_an_error_crosses_to_another_process() -> None:
    error = pickle.loads(pickle.dumps(tiercel.Error(tiercel.ErrorCode.busy, "in use")))
    assert (error.code, str(error)) == (tiercel.ErrorCode.busy, "in use")


def test_describe_lists_kernels_with_their_nodes(device: str) -> None:
    proto = dense_proto()
    proto.graph.node[0].name = 'the "product"'
    report = tiercel.build(proto.SerializeToString(), device=device).describe()
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2, 4]}]
    assert any('the "product"' in node for kernel in report["kernels"] for node in kernel["nodes"])
