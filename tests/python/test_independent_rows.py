"""Which models can be batched, and that the server and the predictor batch no others."""

from __future__ import annotations

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import WEIGHTS, fails, model, rows

import tiercel
from tiercel.ray import Predictor
from tiercel.ray._served_model import ServedModel

CONSTANTS = {
    "w": WEIGHTS / 8,
    "square": WEIGHTS[:, :4] / 8,
    "cell": WEIGHTS[None, :, :4] / 8,
    "kernel": np.ones((3, 1, 1, 2), np.float32),
    "zero": np.array([0]),
    "one": np.array([1]),
    "back": np.array([-1]),
    "far": np.array([-999]),
    "pairs": np.array([-1, 2]),
    "fours": np.array([-1, 4]),
    "heads": np.array([0, 2, 2]),
    "image": np.array([-1, 1, 2, 2]),
    "tall": np.array([4, -1]),
    "steps": np.array(3),
    "first": np.array(0),
    "unit": np.array(1),
    "nought": np.float32(0),
}
STEP = """y = Loop(steps, , x) <body = b (int64 i, bool go, float[] s) => (bool more, float[] t) {{ more = Identity(go)
    {} }}>"""
INDEPENDENT = {
    "dense": "p = MatMul(x, w)  y = Softmax(p)",
    "convolution": "i = Reshape(x, image)  c = Conv(i, kernel)  m = MaxPool<kernel_shape = [2, 1]>(c)  y = Flatten(m)",
    "folded batch": "p = Reshape(x, pairs)  s = Softmax(p)  y = Reshape(s, fours)",
    "batch last": "t = Transpose(x)  s = Softmax<axis = 0>(t)  y = Transpose(s)",
    "attention": """q = Reshape(x, heads)  k = Transpose<perm = [0, 2, 1]>(q)
        s = MatMul(q, k)  a = Softmax(s)  y = MatMul(a, q)""",
    "lookup": "i = ArgMax<axis = 1>(x)  own = GatherElements<axis = 1>(x, i)  y = Concat<axis = 1>(own, x)",
    "recurrent": """t = Unsqueeze(x, zero)  steps3 = Concat<axis = 0>(t, t, t)
        all, h = RNN<hidden_size = 4>(steps3, cell, cell)  y = Squeeze(h, zero)""",
    "embedding": "i = ArgMax<axis = 1>(x)  y = Gather(w, i)",
    "loop": STEP.format("t = MatMul(s, square)"),
}
COUPLED = {
    "sum": "t = ReduceSum(x, zero)  y = Add(x, t)",
    "softmax": "y = Softmax<axis = 0>(x)",
    "quantised": "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
    "running": "y = CumSum(x, first)",
    "reversed": "y = Slice(x, back, far, zero, back)",
    "shuffled": "t = Reshape(x, tall)  y = Transpose(t)",
    "gram": "t = Transpose(x)  g = MatMul(t, x)  y = MatMul(x, g)",
    "count": "s = Shape<end = 1>(x)  n = Cast<to = 1>(s)  y = Div(x, n)",
    "position": """s = Shape(x)  n = Gather(s, first)  r = Range(first, n, unit)
        f = Cast<to = 1>(r)  u = Unsqueeze(f, one)  y = Add(x, u)""",
    "first row": "r = Gather(x, zero)  y = Sub(x, r)",
    "branch": """m = ReduceMin<keepdims = 0>(x)  c = Less(m, nought)
        y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
            else_branch = b () => (float[] q) { q = Abs(x) }>""",
    "loop": STEP.format("m = ReduceMax(s)  t = Sub(s, m)"),
}


def engine_of(body: str, batch: object = "N") -> tiercel.Engine:
    return tiercel.build(model(f"(float[{batch}, 4] x) => (float[] y) {{ {body} }}", **CONSTANTS), device="cpu")


@pytest.mark.parametrize("batch", ["N", 6])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(name: str, batch: object) -> None:
    assert tiercel.has_independent_rows(engine_of(INDEPENDENT[name], batch))


@pytest.mark.parametrize("name", COUPLED)
def test_batching_changes_no_answer(name: str, caplog: pytest.LogCaptureFixture) -> None:
    engine, x = engine_of(COUPLED[name]), rows(5)
    x[2] = np.abs(x[2])
    assert not tiercel.has_independent_rows(engine)
    alone = np.concatenate([engine.create_context().infer({"x": row[None]})["y"] for row in x])
    assert_allclose(Predictor(engine.serialize(), device="cpu")({"x": x})["y"], alone)
    served = asyncio.run(ServedModel("m", engine, 8).run([{"x": row[None]} for row in x]))
    assert_allclose(np.concatenate([result["y"] for result in served]), alone)
    assert "is not batched" in caplog.text


@pytest.mark.parametrize("body", [COUPLED["sum"], COUPLED["position"], "y = Add(x, square)"])
def test_a_fixed_batch_of_coupled_rows_gives_each_row_one_answer(body: str) -> None:
    predictor, x = Predictor(engine_of(body, 4).serialize(), device="cpu"), rows(6)
    assert_allclose(predictor({"x": x})["y"], np.concatenate([predictor({"x": row[None]})["y"] for row in x]))


@pytest.mark.parametrize(("order", "is_independent"), [("Identity(r)", True), ("Mul(r, first)", False)])
def test_rows_that_are_picked_by_their_numbers(order: str, is_independent: bool) -> None:
    body = f"s = Shape(x)  n = Gather(s, first)  r = Range(first, n, unit)  at = {order}  y = Gather(x, at)"
    assert tiercel.has_independent_rows(engine_of(body)) == is_independent


def test_an_engine_with_state_is_refused() -> None:
    source = model("(float[N] x, float[1] s) => (float[N] y, float[1] t) { y = Add(x, s)  t = ReduceSum(x) }")
    engine = tiercel.build(source, device="cpu", state={"s": "t"})
    with fails("invalid_argument", "keeps 's' from run to run"):
        ServedModel("m", engine, 1)
    with fails("invalid_argument", "keeps 's' from run to run"):
        Predictor(engine.serialize(), device="cpu")
