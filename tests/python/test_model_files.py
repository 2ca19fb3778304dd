"""The ONNX model in and beside an engine: what is kept of it, how it comes back out, and that nothing replaces it."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import WEIGHTS, command_output, dense, dense_answer, dense_proto, fails, parse, rows

import tiercel

SECRET = 'File "/home/someone/secret/net.py", line 7'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def save_with_data(path: str, location: str) -> None:
    (Path(path).parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(dense_proto(), path, save_as_external_data=True, location=location, size_threshold=0)


def files() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def annotate(message: object) -> None:
    """Puts the secret wherever the format has room for a note."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                annotate(child)
    if hasattr(message, "doc_string"):
        message.doc_string = SECRET
    if hasattr(message, "metadata_props") and not isinstance(message, onnx.ModelProto):
        message.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=SECRET)


def test_an_engine_keeps_the_models_metadata_and_none_of_the_exporters_notes(device: str) -> None:
    clean = parse(
        """(float[2, 4] x, bool c) => (float[2, 8] y) { y = If(c) <
            then_branch = a () => (float[2, 8] t) { t = local.Dense(x, w) },
            else_branch = b () => (float[2, 8] e) {
                k = Constant<value = float {2}>()  q = MatMul(x, w)  e = Mul(q, k) }> }
        <domain: "local", opset_import: ["": 21]> Dense (x, w) => (y) { p = MatMul(x, w)  y = Relu(p) }""",
        w=WEIGHTS,
    )
    clean.opset_import.add(domain="local", version=1)
    clean.graph.value_info.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4, 8]))
    metadata = {"names": "{0: 'héron'}", "licence": "CC0"}
    onnx.helper.set_model_props(clean, metadata)
    noted = onnx.load_from_string(clean.SerializeToString())
    annotate(noted)
    Path("secret").mkdir()
    onnx.save(noted, "secret/m.onnx")

    built = tiercel.build(Path("secret/m.onnx").resolve(), device=device)
    built.save("m.engine")
    assert b"secret" not in Path("m.engine").read_bytes()
    loaded = tiercel.load("m.engine", device=device)
    assert built.metadata == loaded.metadata == metadata
    assert_array_equal(loaded.create_context().infer({"x": rows(2), "c": True})["y"], dense_answer(rows(2)))
    assert tiercel.extract("m.engine", "back.onnx") == [Path("back.onnx")]
    assert onnx.load("back.onnx") == clean


def test_extract_writes_external_data_too_and_replaces_nothing() -> None:
    save_with_data("from/m.onnx", "weights/w.bin")
    tiercel.build("from/m.onnx", device="cpu").save("m.engine")
    Path("to").mkdir()
    assert "to/weights/w.bin" in command_output("extract", "m.engine", "-o", "to/m.onnx")
    assert onnx.load("to/m.onnx") == onnx.load("from/m.onnx")
    command_output("extract", "m.engine", "-o", "to/twin.onnx")

    Path("to/weights/w.bin").write_bytes(b"another model's")
    before = files()
    for target in ("to/m.onnx", "to/third.onnx", "m.engine"):
        assert "would destroy" in command_output("extract", "m.engine", "-o", target, status=1)
    assert "not a Tiercel engine" in command_output("extract", "from/m.onnx", "-o", "x.onnx", status=1)
    assert files() == before


@pytest.mark.parametrize("target", ["m.onnx", "data/w.bin", "link", "other.engine", "other.data"])
def test_nothing_replaces_a_model_or_its_data(target: str) -> None:
    save_with_data("m.onnx", "data/w.bin")
    save_with_data("other.onnx", "other.data")
    Path("other.engine").write_bytes(dense())
    Path("link").symlink_to("data/w.bin")
    built = tiercel.build("m.onnx", device="cpu")
    before = files()
    for engine in (built, tiercel.load(built.serialize(), device="cpu")):
        with fails("io", "would destroy"):
            engine.save(target)
        with fails("io", "would destroy"):
            tiercel.profile(engine, {"x": rows(2)}, runs=1, trace=target)
    for line in (
        f"build m.onnx -o {target}",
        f"profile m.onnx --trace {target}",
        f"trtexec --onnx=m.onnx --saveEngine={target}",
    ):
        assert "would destroy" in command_output(*line.split(), status=1)
    assert files() == before


def test_a_model_under_any_name_protects_its_own_data() -> None:
    save_with_data("model.pb", "y.npy")
    np.save("x.npy", rows(2))
    before = files()
    with fails("io", "would destroy"):
        tiercel.build("model.pb", device="cpu").save("y.npy")
    assert "would destroy" in command_output("run", "model.pb", "--input=x=x.npy", "--output-dir=.", status=1)
    assert files() == before


@pytest.mark.parametrize("old", [b"ftrt" + bytes(60), b"ptrt" + bytes(60), b'\x08\0\0\0{"a": 1}ftrt', b""])
def test_an_old_engine_is_replaced(old: bytes) -> None:
    save_with_data("m.onnx", "w.bin")
    Path("m.engine").write_bytes(old)
    for _ in range(2):
        command_output("build", "m.onnx", "-o", "m.engine", "--device=cpu")
    assert tiercel.load("m.engine", device="cpu").outputs[0].name == "y"
