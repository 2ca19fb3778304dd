"""Combinations of attributes that ONNX's node tests leave out, against ONNX Runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from oracle import Array, assert_agrees, build, noise, one_node

static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def each(name: str, *values: Any) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(name, values, ids=str)


@static_and_dynamic
@each(
    "attributes",
    {"strides": [2, 2]},
    {"strides": [4, 5], "group": 2},
    {"strides": [2, 3], "group": 4, "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
    {"strides": [3, 2], "dilations": [2, 3], "group": 2},
    {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"strides": [2, 2], "output_shape": [10, 13]},
)
def test_conv_transpose(device: str, dynamic: bool, attributes: dict[str, Any]) -> None:
    inputs = [noise(2, 4, 5, 6), noise(4, 3, 3, 4), noise(3 * attributes.get("group", 1))]
    assert_agrees(device, *one_node("ConvTranspose", inputs, dynamic=dynamic, **attributes))


@static_and_dynamic
@each("operator", "MaxPool", "AveragePool", "LpPool")
@each(
    "attributes",
    {"strides": [2, 3], "ceil_mode": 1},
    {"strides": [3, 3], "ceil_mode": 1, "pads": [1, 1, 1, 1]},
    {"strides": [2, 1], "dilations": [2, 2], "pads": [1, 0, 2, 1]},
    {"strides": [2, 3], "auto_pad": "SAME_LOWER"},
)
def test_pooling(device: str, dynamic: bool, operator: str, attributes: dict[str, Any]) -> None:
    outputs = 2 if operator == "MaxPool" else 1
    settings = {"dynamic": dynamic, "outputs": outputs, "opset": 19, "kernel_shape": [3, 2], **attributes}
    assert_agrees(device, *one_node(operator, [noise(2, 3, 8, 7)], **settings))


def test_an_overhanging_window_is_averaged_over_what_it_covers(device: str) -> None:
    settings = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1, "count_include_pad": 1}
    assert_agrees(device, *one_node("AveragePool", [noise(1, 2, 6)], opset=19, **settings))


@static_and_dynamic
@each("scales", [2, 3], [0.6, 1.7], [1, 0.5])
@each("transformation", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
@each("mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "linear", "cubic")
def test_resize(device: str, dynamic: bool, scales: list[float], transformation: str, mode: str) -> None:
    method = {"mode" if mode in ("linear", "cubic") else "nearest_mode": mode}
    inputs = [noise(1, 2, 7, 8), None, np.array([1, 1, *scales], np.float32)]
    settings = {"dynamic": dynamic, "opset": 19, "coordinate_transformation_mode": transformation, **method}
    assert_agrees(device, *one_node("Resize", inputs, **settings))


@each("dtype", np.float32, np.uint8)
def test_enlarging_a_volume_rounds_once(device: str, dtype: type) -> None:
    volume = np.random.default_rng(0).integers(0, 256, (1, 2, 3, 5, 4)).astype(dtype)
    inputs = [volume, None, np.array([1, 1, 2, 2, 2], np.float32)]
    model, feed = one_node("Resize", inputs, opset=19, mode="linear")
    # ONNX Runtime truncates integers, where ONNX's reference rounds. The weights are quarters, so sums are exact.
    (want,) = ReferenceEvaluator(model).run(None, dict(feed))
    np.testing.assert_array_equal(build(model, device).create_context().infer(feed)["out0"], want)


@each("operator,opset,scale", ("Upsample", 9, 2.5), ("Resize", 10, 2.5), ("Resize", 10, 0.6))
@each("mode", "nearest", "linear")
def test_resize_in_old_opsets(device: str, operator: str, opset: int, scale: float, mode: str) -> None:
    inputs = [noise(1, 2, 7, 8), np.array([1, 1, scale, scale], np.float32)]
    assert_agrees(device, *one_node(operator, inputs, opset=opset, mode=mode))


@each("mode", "linear", "nearest", "cubic")
@each("padding", "zeros", "border", "reflection")
@each("align", 0, 1)
def test_grid_sample_far_outside(device: str, mode: str, padding: str, align: int) -> None:
    settings = {"mode": mode, "padding_mode": padding, "align_corners": align}
    assert_agrees(device, *one_node("GridSample", [noise(2, 3, 5, 4), 2 * noise(2, 6, 7, 2)], opset=20, **settings))


@each("ratio", 0, 2)
@each("transformation", "half_pixel", "output_half_pixel")
def test_roi_align(device: str, ratio: int, transformation: str) -> None:
    regions = np.array([[0, 0, 19, 15], [3.3, 2.1, 4, 12], [-6, -5, 30, 9]], np.float32)
    settings = {"sampling_ratio": ratio, "coordinate_transformation_mode": transformation, "spatial_scale": 0.5}
    inputs = [noise(2, 3, 8, 10), regions, np.array([1, 0, 1])]
    assert_agrees(device, *one_node("RoiAlign", inputs, output_height=2, output_width=3, **settings))


def test_max_roi_pool(device: str) -> None:
    regions = np.array([[1, 0, 0, 19, 15], [0, 3.3, 2.1, 4, 12], [1, 14, 5, 40, 9]], np.float32)
    assert_agrees(
        device, *one_node("MaxRoiPool", [noise(2, 3, 8, 10), regions], pooled_shape=[2, 3], spatial_scale=0.5)
    )


def recurrent_inputs(gates: int, directions: int, lengths: Array | None, steps: int = 5) -> list[Array | None]:
    weights = [noise(directions, gates * 4, size) / 2 for size in (6, 4)]
    inputs = [noise(steps, 3, 6), *weights, noise(directions, gates * 8), lengths, noise(directions, 3, 4)]
    return [*inputs, noise(directions, 3, 4, seed=1), noise(directions, 12)] if gates == 4 else inputs


@static_and_dynamic
@each("lengths", None, [5, 2, 3])
@each("direction", "forward", "reverse", "bidirectional")
@each(
    "operator,gates,attributes",
    ("RNN", 1, {}),
    ("GRU", 3, {}),
    ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
    ("LSTM", 4, {}),
    ("LSTM", 4, {"input_forget": 1, "clip": 0.7}),
)
def test_recurrent(
    device: str,
    dynamic: bool,
    lengths: list[int] | None,
    direction: str,
    operator: str,
    gates: int,
    attributes: dict[str, Any],
) -> None:
    given = None if lengths is None else np.array(lengths, np.int32)
    inputs = recurrent_inputs(gates, 2 if direction == "bidirectional" else 1, given)
    settings = {"outputs": 3 if gates == 4 else 2, "hidden_size": 4, "direction": direction, **attributes}
    assert_agrees(device, *one_node(operator, inputs, dynamic=dynamic, **settings))


def test_a_long_recurrence_with_its_own_activations(device: str) -> None:
    settings = {"activations": ["HardSigmoid", "Tanh", "Elu"], "activation_alpha": [0.3, 0.5], "activation_beta": [0.4]}
    assert_agrees(device, *one_node("LSTM", recurrent_inputs(4, 1, None, 200), outputs=3, hidden_size=4, **settings))


@each(
    "equation,shapes",
    ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
    ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
    ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
    ("iij,k->kj", [(3, 3, 2), (4,)]),
    ("abc,cb->", [(2, 3, 4), (4, 3)]),
)
def test_einsum(device: str, equation: str, shapes: list[tuple[int, ...]]) -> None:
    assert_agrees(device, *one_node("Einsum", [noise(*shape) for shape in shapes], equation=equation))


@static_and_dynamic
@each("step", 1, 3, -1, -2)
@each("start,end", (0, 2**63 - 1), (-3, 100), (5, 2), (-100, -1), (100, -(2**63)), (-1, -100), (2, 2))
def test_slice(device: str, dynamic: bool, step: int, start: int, end: int) -> None:
    if step < 0 and end == 2**63 - 1:
        # ONNX Runtime takes this end for the start of the axis, against the specification.
        end -= 1
    inputs = [noise(2, 7), *(np.array([value]) for value in (start, end, 1, step))]
    assert_agrees(device, *one_node("Slice", inputs, dynamic=dynamic))


@each("operator", "Softmax", "LogSoftmax", "Hardmax")
def test_softmax_flattens_before_opset_13(device: str, operator: str) -> None:
    assert_agrees(device, *one_node(operator, [noise(2, 3, 4)], opset=11, axis=1))


@static_and_dynamic
@each("attributes", {}, {"sorted": 0}, {"axis": 1}, {"axis": 0, "sorted": 0})
def test_unique(device: str, dynamic: bool, attributes: dict[str, int]) -> None:
    x = (noise(9, 12)[:, np.arange(12) % 3] > 0).astype(np.int64)
    assert_agrees(device, *one_node("Unique", [x], dynamic=dynamic, outputs=4, **attributes))


@each("centred", 0, 1)
@each("threshold", 0.0, 9.0)
def test_non_max_suppression(device: str, centred: int, threshold: float) -> None:
    settings = [np.array([20]), np.array([0.2], np.float32), np.array([threshold], np.float32)]
    inputs = [np.abs(noise(2, 100, 4)), noise(2, 3, 100), *settings]
    assert_agrees(device, *one_node("NonMaxSuppression", inputs, center_point_box=centred))


def test_determinants_need_pivots(device: str) -> None:
    matrices = noise(3, 5, 5)
    matrices[0, :, 2] = 0
    matrices[1, 0, 0] = 0
    assert_agrees(device, *one_node("Det", [matrices]))


def test_integer_powers_are_exact() -> None:
    model, feed = one_node("Pow", [np.array([3, -1, -1, 2, 0, 7]), np.array([39, 1001, -2, -1, 0, 1])])
    np.testing.assert_array_equal(build(model).create_context().infer(feed)["out0"], [3**39, -1, 1, 0, 1, 7])


def test_quantized_convolution_by_channel(device: str) -> None:
    rng = np.random.default_rng(0)
    x = [rng.integers(0, 255, (1, 4, 6, 6), np.uint8), np.array(0.02, np.float32), np.array(120, np.uint8)]
    w = [rng.integers(-60, 60, (6, 2, 3, 3), np.int8), np.abs(noise(6)) / 100, np.zeros(6, np.int8)]
    y = [np.array(0.05, np.float32), np.array(128, np.uint8), rng.integers(-99, 99, 6, np.int32)]
    assert_agrees(device, *one_node("QLinearConv", [*x, *w, *y], group=2, pads=[1, 1, 1, 1]))
