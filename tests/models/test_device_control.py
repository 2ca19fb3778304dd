"""Branches, loops and random numbers whose shapes are known beforehand, which a GPU runs with no help from the host."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx
import pytest
from capture import captured
from oracle import Array, Feed, assert_agrees, build, noise, parse

import tiercel

CONSTANTS = {
    "w": noise(8, 8) / 3,
    "yes": np.array(True),
    "limit": np.float32(40),
    "half": np.float32(0.5),
    "three": np.array(3),
    "table": noise(30, 8),
}
STEP = "p = MatMul(s, w)  q = Add(p, x)  next = Tanh(q)"
COUNTED = f"""g (float[2, 8] x, int64 n) => (float[2, 8] y) {{
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2, 8] s) => (bool d, float[2, 8] out) {{
        {STEP}  row = Gather(table, i)  out = Add(next, row)  d = Identity(c) }}> }}"""
UNTIL = """g (float[2, 8] x, int64 n) => (float[2, 8] y) {
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2, 8] s) => (bool d, float[2, 8] out) {
        a = Abs(s)  out = Add(a, half)  top = ReduceMax <keepdims = 0> (out)  d = Less(top, limit) }> }"""
BRANCH = """total = ReduceSum <keepdims = 0> (s)  high = Greater(total, half)
    next = If(high) <then_branch = t () => (float[2, 8] u) { u = MatMul(s, w) },
                     else_branch = e () => (float[2, 8] v) { v = Softmax(s) }>"""
NESTED = f"""g (float[2, 8] x, int64 n) => (float[2, 8] y) {{
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2, 8] s) => (bool d, float[2, 8] out) {{
        {BRANCH}  d = Identity(c)
        out = Loop(i, yes, next) <body = f (int64 j, bool k, float[2, 8] r) => (bool l, float[2, 8] z) {{
            z = Sin(r)  l = Identity(k) }}> }}> }}"""
LOOPS = pytest.mark.parametrize("text", [COUNTED, UNTIL, NESTED], ids=["counted", "until", "nested"])


def steps(counts: Iterable[int]) -> list[Feed]:
    return [{"x": noise(2, 8, seed=abs(count)), "n": np.array(count)} for count in counts]


@LOOPS
def test_any_number_of_steps(device: str, text: str) -> None:
    counts = [3, 0, 8, -2, 1, 19] + [500] * (text == UNTIL)
    assert_agrees(device, parse(text, **CONSTANTS), *steps(counts))


@pytest.mark.parametrize("width", [8, 3000])
def test_rows_of_a_length_that_the_input_has(device: str, width: int) -> None:
    model = parse(
        f"""g (float[N, {width}] x, float[{width}] first) => (float[{width}] last, float[N, {width}] y, bool[N] z) {{
        last, y, z = Scan(first, x) <num_scan_inputs = 1,
            body = b (float[{width}] s, float[{width}] v) => (float[{width}] t, float[{width}] u, bool high) {{
                a = Add(s, v)  t = Tanh(a)  u = Neg(t)  top = ReduceMax <keepdims = 0> (v)
                high = Less(top, half) }}> }}""",
        **CONSTANTS,
    )
    assert_agrees(device, model, *({"x": noise(count, width), "first": noise(width)} for count in (3, 21, 8, 3)))


def test_a_small_branch_is_a_selection(architecture: str) -> None:
    model = parse(
        """g (float[2, 8] x, bool c) => (float[2, 8] y) {
        y = If(c) <then_branch = t () => (float[2, 8] u) { u = Sqrt(x) },
                   else_branch = e () => (float[2, 8] v) { v = Neg(x) }> }"""
    )
    assert len(tiercel.build(model.SerializeToString(), architecture=architecture).describe()["kernels"]) == 1


def test_a_branch_that_is_not_taken_cannot_fail(device: str) -> None:
    model = parse(
        """g (int64[3] x, bool c) => (int64[3] y) {
        y = If(c) <then_branch = t () => (int64[3] u) { u = Div(three, x) },
                   else_branch = e () => (int64[3] v) { v = Neg(x) }> }""",
        **CONSTANTS,
    )
    context = build(model, device).create_context()
    x = np.array([1, 0, 2])
    np.testing.assert_array_equal(context.infer({"x": x, "c": np.array(False)})["y"], -x)
    with pytest.raises(tiercel.Error, match="zero"):
        context.infer({"x": x, "c": np.array(True)})


def test_a_fault_ends_the_loop(device: str) -> None:
    context = build(parse(COUNTED, **CONSTANTS), device).create_context()
    with pytest.raises(tiercel.Error, match="outside its axis"):
        context.infer(steps([2**60])[0])


def assert_replays(model: onnx.ModelProto, feeds: list[Feed]) -> None:
    """Nothing that waits can be captured."""
    (nvrtc,) = (part for part in tiercel.describe_system()["components"] if part["name"] == "NVRTC")
    has_control = any(node.op_type in ("If", "Loop") for node in model.graph.node)
    if has_control and tuple(map(int, nvrtc["detail"].split()[0].split("."))) < (12, 4):
        pytest.skip("before NVRTC 12.4, the host runs branches and loops")
    engine = build(model, "cuda")
    context, plain = engine.create_context(), engine.create_context()
    bound = {name: tiercel.Tensor.from_numpy(array, "cuda") for name, array in feeds[0].items()}
    for name, tensor in bound.items():
        context.bind(name, tensor)
    context.enqueue().wait()
    plain.infer(feeds[0])
    with captured(context) as replay:
        for feed in feeds:
            for name, tensor in bound.items():
                tiercel.copy(tensor, feed[name])
            replay()
            np.testing.assert_array_equal(context.output("y").numpy(), plain.infer(feed)["y"])


@pytest.mark.gpu
@LOOPS
def test_a_loop_can_be_captured(text: str) -> None:
    assert_replays(parse(text, **CONSTANTS), steps([3, 0, 11]))


@pytest.mark.gpu
def test_a_branch_can_be_captured() -> None:
    model = parse(f"g (float[2, 8] s) => (float[2, 8] y) {{ {BRANCH}  y = Neg(next) }}", **CONSTANTS)
    assert_replays(model, [{"s": noise(2, 8) + np.float32(shift)} for shift in (3, -3, 3)])


NOISY = "g (float[2, 8] x) => (float[2, 8] y) { y = RandomUniformLike <seed = 3.0> (x) }"
NOISY_STEPS = """g (float[2, 8] x, int64 n) => (float[2, 8] y) {
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2, 8] s) => (bool d, float[2, 8] out) {
        r = RandomUniformLike <seed = 3.0> (s)  out = Add(s, r)  d = Identity(c) }> }"""


def draws(device: str, count: int) -> list[Array]:
    context = build(parse(NOISY), device).create_context()
    return [context.infer({"x": noise(2, 8)})["y"] for _ in range(count)]


def test_each_step_draws_anew(device: str) -> None:
    context = build(parse(NOISY_STEPS, **CONSTANTS), device).create_context()
    wanted = draws(device, 5)
    assert len({draw.tobytes() for draw in wanted}) == 5
    for count, parts in ((3, wanted[:3]), (2, wanted[3:])):
        got = context.infer({"x": np.zeros((2, 8), np.float32), "n": np.array(count)})["y"]
        np.testing.assert_allclose(got, sum(parts), rtol=1e-6)


@pytest.mark.gpu
def test_a_captured_run_draws_anew() -> None:
    assert_replays(parse(NOISY), [{"x": noise(2, 8)}] * 3)
