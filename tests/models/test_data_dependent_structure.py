"""Sequences and ranks that depend on data cost no compilation for each input."""

from __future__ import annotations

import logging

import numpy as np
import pytest
from oracle import assert_agrees, build, noise, parse

import tiercel

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "last": np.array(-1),
    "axis0": np.array([0]),
    "axis1": np.array([1]),
    "yes": np.array(True),
    "level": np.array(0, np.float32),
}
DETECT = """
    scores = Gather <axis = 1> (x, zero)
    strong = Greater(scores, level)
    rows = Compress <axis = 0> (x, strong)
    places = NonZero(strong)
    n = Size(places)
    nothing = SequenceEmpty()
"""


def appending(step: str, start: str = "nothing") -> str:
    return f"""list = Loop(n, yes, {start}) <body = b (int64 i, bool c, seq(float[]) s) => (bool on, seq(float[]) t) {{
        on = Identity(c)
        row = Gather(rows, i)
        {step}
    }}>"""


RAGGED = "many = Add(i, axis1) piece = Tile(row, many) t = SequenceInsert(s, piece)"
SOMETIMES = """second = Gather(row, one) big = Greater(second, level)
    t = If(big) <then_branch = p () => (seq(float[]) a) { a = SequenceInsert(s, row) },
                 else_branch = q () => (seq(float[]) d) { d = Identity(s) }>"""
JOIN = " y = ConcatFromSequence <axis = 0> (list)"
STACK = " y = ConcatFromSequence <axis = 1, new_axis = 1> (list)"
SPLIT = "list = SplitToSequence <keepdims = 0> (rows) "

# What follows the detections, and how many compilations it may take after the build.
BODIES = {
    "append": (appending("t = SequenceInsert(s, row)") + STACK, 0),
    "prepend": (appending("t = SequenceInsert(s, row, zero)") + JOIN, 0),
    "append ragged": (appending(RAGGED) + JOIN, 0),
    "read ragged": (appending(RAGGED) + " y = SequenceAt(list, last)", 0),
    "append sometimes": ("first = SequenceConstruct(scores) " + appending(SOMETIMES, "first") + JOIN, 0),
    "split": (SPLIT + STACK, 0),
    "split in twos": ("list = SplitToSequence(rows, two) y = SequenceAt(list, last)", 0),
    "split by lengths": (
        "p = Squeeze(places, axis0) ones = Div(n, n) l = Sub(p, p) lengths = Add(l, ones)"
        " list = SplitToSequence(rows, lengths)" + STACK,
        0,
    ),
    "erase": ("r = Concat <axis = 0> (rows, x) all = SplitToSequence(r) list = SequenceErase(all, n)" + JOIN, 0),
    "map": (
        "all = SplitToSequence(rows) list = SequenceMap(all) <body = m (float[] e) => (float[] f) { f = Neg(e) }>"
        + JOIN,
        0,
    ),
    "choose from a list": ("list = SequenceConstruct(x, rows) k = Mod(n, two) y = SequenceAt(list, k)", 0),
    "squeeze": ("t = Transpose(places) i = Squeeze(t) y = Gather(x, i)", 2),
    "branches of two ranks": (
        """few = Less(n, two)
        y = If(few) <then_branch = p () => (float[] a) { a = Identity(scores) },
                     else_branch = q () => (float[] d) { d = Identity(rows) }>""",
        2,
    ),
    "squeeze in a branch": (
        """some = Greater(n, zero)
        y = If(some) <then_branch = p () => (float[] a) { a = Squeeze(rows) },
                      else_branch = q () => (float[] d) { d = Identity(x) }>""",
        3,
    ),
    "a size that must be known": ("t = Transpose(rows) m = MatMul(rows, t) y = Det(m)", 7),
}


def frame(number: int) -> dict[str, np.ndarray]:
    """With 1 to 6 detections."""
    x = noise(6, 8, seed=number)
    x[:, 0] = abs(x[:, 0]) * np.random.default_rng(number).permutation(np.where(np.arange(6) <= number % 6, 1, -1))
    return {"x": x / 2}


@pytest.mark.parametrize("name", BODIES)
def test_new_inputs_compile_nothing(device: str, name: str, caplog: pytest.LogCaptureFixture) -> None:
    body, most = BODIES[name]
    model = parse(f"g (float[6, 8] x) => (float[] y) {{ {DETECT} {body} }}", **CONSTANTS)
    with caplog.at_level(logging.INFO, "tiercel"):
        assert_agrees(device, model, *map(frame, range(24)))
    compilations = caplog.text.count("for these inputs")
    assert min(most, 1) <= compilations <= most


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (SPLIT + "k = ArgMin <keepdims = 0> (scores) i = Add(k, n) y = SequenceAt(list, i)", "outside"),
        (appending(RAGGED) + STACK, "from 8 to 24 elements along axis 0"),
    ],
)
def test_a_misused_sequence(device: str, body: str, cause: str) -> None:
    engine = build(parse(f"g (float[6, 8] x) => (float[] y) {{ {DETECT} {body} }}", **CONSTANTS), device)
    with pytest.raises(tiercel.Error, match=cause):
        engine.create_context().infer(frame(2))


def test_no_detections_give_an_empty_result(device: str) -> None:
    body = appending("t = SequenceInsert(s, row)") + STACK
    engine = build(parse(f"g (float[6, 8] x) => (float[] y) {{ {DETECT} {body} }}", **CONSTANTS), device)
    assert engine.create_context().infer({"x": -abs(noise(6, 8))})["y"].shape == (8, 0)


def test_a_sequence_of_mixed_ranks_is_compiled_for_each_length(device: str) -> None:
    body = (
        "first = SequenceConstruct(x) "
        + appending("t = SequenceInsert(s, row)", "first")
        + " y = SequenceAt(list, last)"
    )
    assert_agrees(
        device, parse(f"g (float[6, 8] x) => (float[] y) {{ {DETECT} {body} }}", **CONSTANTS), *map(frame, range(8))
    )


def test_sequence_length_and_an_optional(device: str) -> None:
    model = parse(
        f"g (float[6, 8] x) => (int64 y, float[] z) {{ {DETECT} {SPLIT}"
        " y = SequenceLength(list) o = Optional(x) z = OptionalGetElement(o) }",
        **CONSTANTS,
    )
    assert_agrees(device, model, *map(frame, range(3)))
