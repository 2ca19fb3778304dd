"""An index that a model supplies is checked, and so is an integer divisor."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from oracle import Array, all_inputs, build, noise, one_node, parse

import tiercel

TABLE, IMAGE, STEPS = noise(4, 3), noise(2, 1, 4, 4), noise(3, 2, 4)
REGION = np.array([[0, 0, 2, 2]], np.float32)
IDS = np.zeros((1, 2), np.int32)


def holding(*shape: int, dtype: Any = np.int64) -> Array:
    """The operand under test. Its last element is replaced."""
    return np.ones(shape, dtype)


# The operator, its inputs, the position of the one under test, a good value for it, bad values, and attributes.
CASES = [
    ("Gather", [TABLE, holding(2)], 1, -4, (4, -5, 2**40), {}),
    ("Gather", [TABLE, holding(dtype=np.int32)], 1, 2, (3,), {"axis": 1}),
    ("GatherElements", [TABLE, holding(2, 3)], 1, 3, (4, -5), {}),
    ("GatherND", [TABLE, holding(2, 2)], 1, 2, (3, -4), {}),
    ("ScatterElements", [TABLE, holding(1, 3), noise(1, 3)], 1, 3, (4, -5), {"reduction": "add"}),
    ("ScatterND", [TABLE, holding(1, 1), noise(1, 3)], 1, -1, (4, -5), {}),
    ("TensorScatter", [STEPS, noise(3, 1, 4), holding(3)], 2, 1, (2, -1), {"opset": 24}),
    ("ReverseSequence", [STEPS, holding(2)], 1, 3, (4, -1), {}),
    (
        "RNN",
        [STEPS, noise(1, 2, 4), noise(1, 2, 2), None, holding(2, dtype=np.int32)],
        4,
        3,
        (4, -1),
        {"hidden_size": 2},
    ),
    ("RoiAlign", [IMAGE, REGION, holding(1)], 2, 1, (2, -1), {"sampling_ratio": 1}),
    ("MaxUnpool", [noise(1, 1, 2), holding(1, 1, 2)], 1, 3, (4, -1), {"kernel_shape": [2], "strides": [2]}),
    ("NegativeLogLikelihoodLoss", [TABLE, holding(4)], 1, -100, (3, -1), {"ignore_index": -100}),
    ("SoftmaxCrossEntropyLoss", [TABLE, holding(4)], 1, 2, (3,), {}),
    ("RotaryEmbedding", [noise(1, 1, 2, 6), TABLE, TABLE, holding(1, 2)], 3, 3, (4, -1), {"opset": 23}),
    ("com.microsoft.RotaryEmbedding", [noise(1, 2, 6), holding(1), TABLE, TABLE], 1, 2, (3, -1), {}),
    (
        "com.microsoft.EmbedLayerNormalization",
        [IDS, holding(1, 2, dtype=np.int32), TABLE, TABLE, noise(2, 3), noise(3), noise(3)],
        1,
        1,
        (2, -1),
        {},
    ),
    ("Div", [np.array([6, 7]), holding(2)], 1, -2, (0,), {}),
    ("Mod", [np.array([6, 7], np.uint8), holding(dtype=np.uint8)], 1, 2, (0,), {}),
    ("Mod", [np.array([6, 7], np.int32), holding(2, dtype=np.int32)], 1, 2, (0,), {"fmod": 1}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_bad_value_is_an_error(device: str, case: tuple[Any, ...]) -> None:
    operator, inputs, position, good, bad_values, attributes = case

    def with_value(value: int) -> list[Array | None]:
        changed = inputs[position].copy()
        changed.flat[-1] = value
        return [changed if i == position else array for i, array in enumerate(inputs)]

    model, feed = all_inputs(*one_node(operator, with_value(good), **attributes))
    context = build(model, device).create_context()
    for bad in bad_values:
        with pytest.raises(tiercel.Error, match="'out0'") as caught:
            context.infer({**feed, f"in{position}": with_value(bad)[position]})
        assert caught.value.code is tiercel.ErrorCode.invalid_argument
        context.infer(feed)
        with pytest.raises(tiercel.Error, match=r"outside|by zero|do not lie within"):
            build(one_node(operator, with_value(bad), **attributes)[0], device)


def test_an_index_into_an_empty_axis(device: str) -> None:
    context = build(parse("g (float[N] x, int64[K] i) => (float[] y) { y = Gather(x, i) }"), device).create_context()
    assert context.infer({"x": noise(0), "i": np.zeros(0, np.int64)})["y"].shape == (0,)
    with pytest.raises(tiercel.Error, match="outside an axis"):
        context.infer({"x": noise(0), "i": np.zeros(1, np.int64)})


def test_positions_past_a_table(device: str) -> None:
    model = parse(
        """g (float[S] x) => (float[] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x)
        positions = Range(zero, n, one)
        y = Gather(table, positions)
    }""",
        table=TABLE,
    )
    context = build(model, device).create_context()
    np.testing.assert_array_equal(context.infer({"x": noise(4)})["y"], TABLE)
    with pytest.raises(tiercel.Error, match="the index 4 is outside an axis of size 4"):
        context.infer({"x": noise(5)})


def test_an_operators_own_clamps_stay_silent(device: str) -> None:
    model = parse("""g (int64[2] i, float[1, 1, 2, 2] x, float[1, 1, 1, 2] grid) => (float[] hot, float[] y)
    <int64 depth = {3}, float[2] values = {0, 1}> {
        hot = OneHot(i, depth, values)
        y = GridSample <padding_mode = "border"> (x, grid)
    }""")
    feed = {"i": np.array([7, 1]), "x": noise(1, 1, 2, 2), "grid": np.full((1, 1, 1, 2), 9, np.float32)}
    got = build(model, device).create_context().infer(feed)
    assert got["hot"].tolist() == [[0, 0, 0], [0, 1, 0]]
    assert got["y"].item() == feed["x"][0, 0, 1, 1]
