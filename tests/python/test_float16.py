"""float16 that keeps the right tensors wide, and repairs itself. The CPU imitates a GPU's rounding here."""

from __future__ import annotations

import logging

import numpy as np
import onnx.reference
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import fails, model

import tiercel

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def imitated_rounding(monkeypatch):
    monkeypatch.setenv("TIERCEL_IMITATE_ROUNDING", "1")


def normal(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def build(source, device, **options):
    return tiercel.build(source, device=device, precision="fp16", **options)


def reference(source, **inputs):
    return onnx.reference.ReferenceEvaluator(onnx.load_from_string(source)).run(None, inputs)[0]


def assert_close(found, wanted, tolerance=5e-3):
    assert np.linalg.norm(found.astype("f8") - wanted) <= tolerance * np.linalg.norm(wanted.astype("f8"))


def repairs_in(caplog):
    return [r.message for r in caplog.records if r.levelno == logging.WARNING and "overflowed" in r.message]


def pinned(engine):
    return {pin["node"] for pin in engine.describe()["kept_in_fp32"]}


# Each layer's result is 32 times the one before, until the last brings it back.
GROWING = model(
    """(float[64, 64] x) => (float[64, 64] y) {
        [first] a = MatMul(x, w)  r = Relu(a)  [second] b = MatMul(r, w)  s = Relu(b)
        [third] c = MatMul(s, w)  t = Relu(c)  [last] y = MatMul(t, small) }""",
    w=normal(64, 64, scale=4),
    small=normal(64, 64, scale=0.01),
)


def test_rounding_takes_place_and_a_tame_input_repairs_nothing(device, caplog):
    engine, x = build(GROWING, device), normal(64, 64, scale=0.01)
    found, wanted = engine.create_context().infer({"x": x})["y"], reference(GROWING, x=x)
    assert_close(found, wanted)
    assert np.linalg.norm(found - wanted) > 1e-4 * np.linalg.norm(wanted)
    assert not pinned(engine)
    assert not repairs_in(caplog)


def test_infer_repairs_with_one_warning_and_save_keeps_it(device, caplog):
    engine, x = build(GROWING, device), normal(64, 64, scale=100)
    early, context = engine.create_context(), engine.create_context()
    for runner in (context, early, context):
        assert_close(runner.infer({"x": x})["y"], reference(GROWING, x=x))
    (warning,) = repairs_in(caplog)
    assert "'third'" in warning
    assert "first" not in pinned(engine)

    loaded = tiercel.load(engine.serialize(), device=device).create_context()
    loaded.bind("x", tiercel.Tensor.from_numpy(x, device))
    loaded.enqueue().wait()
    assert_close(loaded.output("y").numpy(), reference(GROWING, x=x))


def test_after_enqueue_the_completion_reports_and_the_next_run_is_repaired(device):
    context, x = build(GROWING, device).create_context(), normal(64, 64, scale=100)
    context.bind("x", tiercel.Tensor.from_numpy(x, device))
    with fails("overflow", "overflowed float16"):
        context.enqueue().wait()
    context.enqueue().wait()
    assert_close(context.output("y").numpy(), reference(GROWING, x=x))


def test_an_overflow_that_a_division_hides(device):
    source = model(
        """(float[32, 512] x) => (float[32, 32] y) {
            t = Transpose(x)  gram = MatMul(x, t)  u = Transpose(gram)  both = Add(gram, u)  s = Div(one, both)
            z = Mul(s, big)  y = MatMul(z, w) }""",
        one=np.float32(1),
        big=np.float32(1e4),
        w=normal(32, 32),
    )
    x = np.abs(normal(32, 512, scale=30))
    assert_close(build(source, device).create_context().infer({"x": x})["y"], reference(source, x=x))


@pytest.mark.parametrize("operation", ["y = MatMul(x, w)", "y = Conv<pads = [1, 1, 1, 1]>(x, filters)"])
def test_an_input_beyond_the_range(device, operation):
    source = model(
        f"(float[1, 3, 32, 32] x) => (float[1, ?, 32, 32] y) {{ {operation} }}",
        w=normal(32, 32),
        filters=normal(16, 3, 3, 3),
    )
    x = normal(1, 3, 32, 32, scale=1e6)
    assert_close(build(source, device).create_context().infer({"x": x})["y"], reference(source, x=x))


def test_the_second_run_starts_from_the_same_state(device):
    source = model(
        """(float[16, 16] x, float[16, 16] total) => (float[16, 16] next) {
            a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, w)  next = Add(total, b) }""",
        w=normal(16, 16),
    )
    context, total = build(source, device, state={"total": "next"}).create_context(), np.zeros((16, 16), "f4")
    for scale in (1e3, 1e5):
        x = normal(16, 16, scale=scale)
        context.infer({"x": x})
        total = reference(source, x=x, total=total)
        assert_close(context.state("total").numpy(), total)


def test_infinities_that_the_model_means(device, caplog):
    source = model(
        """(float[32, 32] x, float[32, 32] mask) => (float[32, 32] y, float[32, 32] masked) {
            s = MatMul(x, w)  m = Add(s, mask)  masked = Transpose(m)  floored = Max(masked, zero)
            p = Softmax(m)  q = Add(p, floored)  y = MatMul(q, w) }""",
        w=normal(32, 32),
        zero=np.float32(0),
    )
    engine, inputs = build(source, device), {"x": normal(32, 32), "mask": np.triu(np.full((32, 32), -np.inf, "f4"), 1)}
    assert_close(engine.create_context().infer(inputs)["y"], reference(source, **inputs))
    assert not repairs_in(caplog)


def run_once(source, device, **inputs):
    """With `enqueue`, so that only what the build knew can help."""
    context = build(source, device).create_context()
    for name, value in inputs.items():
        context.bind(name, tiercel.Tensor.from_numpy(value, device))
    context.enqueue().wait()
    return context.output("y").numpy()


@pytest.mark.parametrize(("weights", "inputs"), [(1e6, 1e-3), (1e-9, 1e3)])
def test_weights_out_of_range_stay_wide(device, weights, inputs):
    source = model("(float[16, 32] x) => (float[16, 32] y) { y = MatMul(x, w) }", w=normal(32, 32, scale=weights))
    x = normal(16, 32, scale=inputs)
    assert_close(run_once(source, device, x=x), reference(source, x=x), 1e-5)


def test_coordinates_stay_wide(device):
    source = model(
        "(float[64, 3] x) => (float[64, 2] y) { q = MatMul(x, h)  xy, w = Split<axis = 1>(q, parts)  y = Div(xy, w) }",
        h=np.array([[0.98, 0.03, 1e-6], [-0.03, 1.02, 1e-6], [7, -2, 1]], "f4"),
        parts=np.array([2, 1]),
    )
    x = np.concatenate([RANDOM.uniform(0, 4000, (64, 2)), np.ones((64, 1))], 1).astype("f4")
    assert_allclose(run_once(source, device, x=x), reference(source, x=x), atol=0.01)


def test_a_tail_that_ends_in_an_output_stays_wide(device):
    source = model(
        "(float[500, 4] x, int64[9] i) => (float[9, 4] y) { boxes = Mul(x, side)  y = Gather(boxes, i) }",
        side=np.float32(3840),
    )
    inputs = {"x": RANDOM.random((500, 4), "f4"), "i": np.arange(9) * 50}
    assert_array_equal(run_once(source, device, **inputs), reference(source, **inputs))


def test_large_boxes_are_suppressed(device):
    source = model(
        "(float[1, 3, 4] boxes, float[1, 1, 3] scores) => (int64[?, 3] y) {"
        "  y = NonMaxSuppression(boxes, scores, most, overlap) }",
        most=np.array([9]),
        overlap=np.array([0.5], "f4"),
    )
    boxes = np.array([[[0, 0, 900, 900], [5, 5, 905, 905], [2000, 0, 2900, 900]]], "f4")
    kept = run_once(source, device, boxes=boxes, scores=np.array([[[0.9, 0.8, 0.7]]], "f4"))
    assert kept[:, 2].tolist() == [0, 2]
