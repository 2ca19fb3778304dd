"""What `verify` counts as agreement."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pytest
from samples import Array, command_output, dense, dense_answer, fails, model, rows

import tiercel


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).normal(0, 1, shape).astype(np.float32)


def judged(x: Array, expected: Array, tolerance: float = 0.02) -> dict:
    shape = ", ".join(map(str, x.shape))
    engine = tiercel.build(model(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"), device="cpu")
    report = tiercel.verify(engine, {"x": -x}, expected={"y": expected}, tolerance=tolerance)
    assert report["agrees"] == report["outputs"][0]["agrees"]
    return report["outputs"][0]


def test_one_wrong_element_among_many_is_found() -> None:
    x = noise(300, 400)
    assert judged(x, x.astype(np.float16))["agrees"]
    wrong = x.copy()
    wrong[17, 5] += 2
    output = judged(x, wrong)
    assert (output["agrees"], output["error"] < 0.02, output["worst_element_at"]) == (False, True, [17, 5])


@pytest.mark.parametrize("axis", [1, 2])
def test_wrong_scores_beside_large_boxes_are_found(axis: int) -> None:
    x = np.abs(noise(1, 6, 500)) * np.array([300, 300, 300, 300, 0.1, 0.1], np.float32)[:, None]
    wrong = x.copy()
    wrong[:, 4] *= 2
    output = judged(*(np.moveaxis(array, 1, axis) for array in (x, wrong)))
    assert (output["agrees"], output["error"] < 1e-3, output["worst_element"] < 0.02) == (False, True, True)
    assert output["worst_channel_at"] == {"axis": axis, "index": 4}


def test_no_integer_may_differ() -> None:
    engine = tiercel.build(model("(int64[1000] x) => (int64[1000] y) { y = Neg(x) }"), device="cpu")
    x = np.arange(1000)
    assert tiercel.verify(engine, {"x": x}, expected={"y": -x.astype(np.int32)}, tolerance=0.02)["agrees"]
    assert not tiercel.verify(engine, {"x": x}, expected={"y": -np.maximum(x, 1)}, tolerance=0.02)["agrees"]


PICKS = {
    "argmax": "best = ArgMax<axis = 1, keepdims = 0>(s)  y = Gather(table, best)",
    "topk": "top, best = TopK(s, five)  y = Gather(table, best)",
    "threshold": "m = ReduceMean<keepdims = 0>(s)  up = Greater(s, m)  y = Cast<to = 1>(up)",
    "sizes": "m = ReduceMean<keepdims = 0>(s)  up = Greater(s, m)  at = NonZero(up)  y = Cast<to = 1>(at)",
}


@pytest.mark.parametrize("pick", PICKS)
def test_near_ties_do_not_fail_an_engine(pick: str, device: str) -> None:
    # Each score is the same sum in another order, so only rounding tells them apart.
    terms, random = np.abs(noise(2048)), np.random.default_rng(1)
    source = model(
        f"(float[8, 2048] x) => (float[] y) {{ s = MatMul(x, w)  {PICKS[pick]} }}",
        w=np.stack([random.permutation(terms) for _ in range(48)], 1),
        table=noise(48, 16),
        five=np.array([5]),
    )
    engine, inputs = tiercel.build(source, device=device), {"x": np.ones((8, 2048), np.float32)}
    report = tiercel.verify(engine, inputs)
    assert (report["agrees"], report["first_divergence"], report["outputs"][0]["near_ties"]) == (True, None, True)
    found = engine.create_context().infer(inputs)["y"]
    wrong = (
        found + 1 if found.size else np.full((2, 5), 100, np.float32)
    )  # Where all scores round alike, none is picked.
    assert not tiercel.verify(engine, inputs, expected={"y": wrong})["agrees"]


def test_the_command_takes_expected_outputs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(dense())
    np.savez("x.npz", x=rows(2))
    for name, y in {"right": dense_answer(rows(2)), "wrong": dense_answer(rows(2, 1)), "flat": np.zeros(16)}.items():
        np.savez(f"{name}.npz", y=y.astype(np.float64))
    line = ("verify", "m.onnx", "--inputs=x.npz")
    assert "agree with the expected" in command_output(*line, "--expected=right.npz")
    assert "differ from the expected" in command_output(*line, "--expected=wrong.npz", status=1)
    assert "shape 2x8, not 16" in command_output(*line, "--expected=flat.npz", status=1)
    assert "'x' is expected, but is not an output" in command_output(*line, "--expected=x.npz", status=1)
    assert "needs every input" in command_output("verify", "m.onnx", "--expected=right.npz", status=2)
    engine = tiercel.build("m.onnx")
    assert tiercel.verify(engine, {"x": rows(2)}, expected="right.npz")["agrees"]
    with fails("invalid_argument", "expected outputs are a dict"):
        tiercel.verify(engine, {"x": rows(2)}, expected=[rows(2)])


def test_made_up_integers_mask_nothing_and_stay_in_range(tmp_path: Path) -> None:
    (source := tmp_path / "m.onnx").write_bytes(
        model(
            """(int64[4] kind, int64[4] attention_mask, bool[4] padding_mask) => (float[4] y) {
                e = Gather(table, kind)  m = Cast<to = 1>(attention_mask)  seen = Mul(e, m)
                y = Where(padding_mask, zero, seen) }""",
            table=np.array([3], np.float32),
            zero=np.float32(0),
        )
    )
    report = json.loads(command_output("verify", source, "--json", "--quiet"))
    assert (report["agrees"], report["outputs"][0]["largest_reference"]) == (True, 3)
