"""Places where an operator is easily misread, and the operators of old models."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
import pytest
from oracle import Array, assert_agrees, build, is_one_segment, noise, one_node, parse, run

import tiercel

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
TRANSFORMATIONS = {
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, old, new: (i + HALF) * old / new,
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_nearest_resize_is_exact(device: str, transformation: str, rounding: str) -> None:
    resize = f'Resize <coordinate_transformation_mode = "{transformation}", nearest_mode = "{rounding}">'
    dynamic = parse(
        f'g (float[N] x, float[M] like) => (float[] y) {{ s = Shape(like) y = {resize} (x, "", "", s) }}', 19
    )
    context = build(dynamic, device).create_context()
    for old, new in [(26, 64), (20, 6), (14, 46), (5, 3), (7, 1), (3, 9), (1080, 608)]:
        x = np.arange(old, dtype=np.float32)
        want = np.clip(
            [ROUNDINGS[rounding](TRANSFORMATIONS[transformation](i, old, new)) for i in range(new)], 0, old - 1
        )
        np.testing.assert_array_equal(context.infer({"x": x, "like": noise(new)})["y"], want)
        static = parse(f'g (float[{old}] x) => (float[] y) {{ y = {resize} (x, "", "", s) }}', 19, s=np.array([new]))
        np.testing.assert_array_equal(run(device, static, {"x": x})[0], want)


def test_a_scale_is_the_fraction_that_was_meant(device: str) -> None:
    x = np.arange(50, dtype=np.float32)
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    got = run(device, *one_node("Resize", [x, None, np.array([0.6], np.float32)], **settings))[0]
    np.testing.assert_array_equal(got, np.arange(30) * 5 // 3)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_an_integer_mean_does_not_wrap(device: str, dtype: Any) -> None:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high, high - 1, high], [low, low + 1, low], [high, low, 5], [high, high, low], [low + 6, low, high]]
    got = run(device, *one_node("ReduceMean", [np.array(rows, dtype), np.array([1])], keepdims=0))[0]
    assert got.tolist() == [math.trunc(Fraction(sum(row), 3)) for row in rows]


@pytest.mark.parametrize(
    "body",
    [
        "big = Greater(n, four) first = Where(big, minus_one, n) s = Concat <axis = 0> (first, two, two)",
        "big = Greater(n, four) first = Where(big, zero, n) s = Concat <axis = 0> (first, minus_one, two)",
        "less = Sub(four, n) some = Min(less, zero) first = Max(some, minus_one) s = Concat <axis = 0> (first, four)",
        "e = Equal(kept, n) first = Where(e, zero, minus_one) s = Concat <axis = 0> (first, four)",
    ],
)
def test_reshape_takes_a_computed_zero_or_minus_one(device: str, body: str) -> None:
    numbers = {"four": 4, "two": 2, "zero": 0, "minus_one": -1}
    count = "top = ReduceMax(x, minus_one) r = Relu(top) z = NonZero(r) kept = Shape <start = 1> (z)" * ("kept" in body)
    model = parse(
        f"g (float[N, 4] x) => (float[] y) {{ n = Shape <end = 1> (x) {count} {body} y = Reshape(x, s) }}",
        **{name: np.array([value]) for name, value in numbers.items()},
    )
    assert_agrees(device, model, *({"x": noise(n, 4) + shift} for n in (3, 4, 5, 9) for shift in (-1, 9)))


def test_an_empty_batch_stays_empty_through_a_reshape(device: str) -> None:
    model = parse("""g (float[3, N] x) => (float[] y) <int64[1] three = {3}> {
        n = Shape <start = 1> (x)
        s = Concat <axis = 0> (n, three)
        y = Reshape(x, s)
    }""")
    assert run(device, model, {"x": noise(3, 0)})[0].shape == (0, 3)


@pytest.mark.parametrize("body", ["y = ArgMax(x)", "y = ArgMin(x)", "v, y = TopK <axis = 0> (x, one)"])
def test_there_is_no_best_of_nothing(device: str, body: str) -> None:
    context = build(parse(f"g (float[N, M] x) => (int64[] y) {{ {body} }}", one=np.array([1])), device).create_context()
    assert context.infer({"x": noise(3, 0)})["y"].shape == (1, 0)
    with pytest.raises(tiercel.Error, match=r"axis 0 of \[0, 2\] has no element"):
        context.infer({"x": noise(0, 2)})
    with pytest.raises(tiercel.Error, match="no element"):
        build(parse(f"g (float[0, 2] x) => (int64[] y) {{ {body} }}", one=np.array([1])))


@pytest.mark.parametrize("length", [3, 100])
def test_log_softmax_keeps_small_values(device: str, length: int) -> None:
    x = noise(4, length) - 30
    x[:, 1] = 0
    x[3, 2] = 0
    rest = np.delete(np.exp(x.astype(np.float64)), 1, 1).sum(1, keepdims=True)
    np.testing.assert_allclose(run(device, *one_node("LogSoftmax", [x]))[0], x - np.log1p(rest), rtol=1e-4)


def test_a_missing_bound_of_clip_is_finite(device: str) -> None:
    x = np.array([-np.inf, -1, 2, np.inf], np.float32)
    for inputs in ([x], [x, np.float32(0)], [x, None, np.float32(1)]):
        assert_agrees(device, *one_node("Clip", inputs))
    assert_agrees(device, *one_node("Clip", [x], opset=9, min=0.0))


def test_a_sequence_of_no_steps_ends_in_zeros(device: str) -> None:
    inputs = [noise(3, 2, 4), noise(1, 8, 4), noise(1, 8, 2), None, np.array([0, 2], np.int32), *noise(2, 1, 2, 2)]
    assert_agrees(device, *one_node("LSTM", inputs, outputs=3, hidden_size=2))


IMAGE = noise(2, 3, 4, 5)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("ImageScaler", [IMAGE], {"scale": 0.25, "bias": [0.1, 0.2, -0.3]}),
        ("Affine", [IMAGE], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [IMAGE], {"scale": 3.0}),
        ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
        ("Crop", [IMAGE], {"border": [1, 0, 2, 1]}),
        ("Crop", [IMAGE], {"border": [2, 1, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [IMAGE, np.array([1]), np.array([-1]), np.array([3])], {}),
        ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1, "normalize_variance": 0}),
        ("MeanVarianceNormalization", [IMAGE], {"across_channels": 0, "normalize_variance": 1}),
        ("BatchNormalization", [IMAGE, *abs(noise(4, 3, 4, 5))], {"spatial": 0}),
    ],
)
def test_old_operators(
    device: str, dynamic: bool, operator: str, inputs: list[Array | None], attributes: dict[str, Any]
) -> None:
    assert is_one_segment(assert_agrees(device, *one_node(operator, inputs, dynamic=dynamic, opset=7, **attributes)))


def test_constant_fill(device: str) -> None:
    got = run(
        device, *one_node("ConstantFill", [np.array([2, 1])], opset=7, input_as_shape=1, extra_shape=[3], value=4.0)
    )
    np.testing.assert_array_equal(got[0], np.full((2, 1, 3), 4, np.float32), strict=True)


def test_old_batch_normalization_by_channel(device: str) -> None:
    inputs = [IMAGE, *abs(noise(4, 3))]
    want = run(device, *one_node("BatchNormalization", inputs))
    np.testing.assert_array_equal(run(device, *one_node("BatchNormalization", inputs, opset=7, spatial=0))[0], want[0])
    trained = run(device, *one_node("BatchNormalization", inputs, outputs=3, training_mode=1))
    got = run(device, *one_node("BatchNormalization", inputs, outputs=5, opset=9))
    for output, wanted in zip(
        got, [*trained, IMAGE.mean((0, 2, 3)), (IMAGE.var((0, 2, 3)) + 1e-5) ** -0.5], strict=True
    ):
        np.testing.assert_allclose(output, wanted, atol=1e-5)
