"""TensorRT's and mmdeploy's operators, against plain loops and against the standard operators that they resemble."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from oracle import Array, assert_agrees, build, is_one_segment, noise, one_node, parse, run

import tiercel
import tiercel.plugin as trtp

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random((2, 30, 3), np.float32)
SIZED = np.concatenate([RANDOM.random((2, 30, 3, 2)) * 8, RANDOM.random((2, 30, 3, 2)) * 4 + 3], 3).astype(np.float32)


def corners(sized: Array) -> Array:
    return np.concatenate([sized[..., :2] - sized[..., 2:] / 2, sized[..., :2] + sized[..., 2:] / 2], -1)


BOXES = corners(SIZED)


def overlap(a: Array, b: Array, extra: int) -> float:
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + extra).clip(0).prod()
    return float(shared / ((a[2:] - a[:2] + extra).prod() + (b[2:] - b[:2] + extra).prod() - shared))


def detect(
    boxes: Array,
    count: int,
    *,
    level: float = 0.5,
    by_class: int = 99,
    skip: int = -1,
    mixed: bool = False,
    extra: int = 0,
) -> list[Array]:
    """Counts, boxes, scores, classes and box numbers, the last two padded with -1."""
    boxes = np.broadcast_to(boxes, BOXES.shape)
    found = [np.zeros((2, 1), int), np.zeros((2, count, 4)), np.zeros((2, count)), *np.full((2, 2, count), -1)]
    for image, scores in enumerate(SCORES):
        kept: list[tuple[int, int]] = []
        for box, kind in sorted(np.ndindex(scores.shape), key=lambda place: -scores[place]):
            if scores[box, kind] <= level or kind == skip or (scores[:, kind] > scores[box, kind]).sum() >= by_class:
                continue
            rivals = [boxes[image][other] for other in kept if mixed or other[1] == kind]
            if len(kept) < count and all(overlap(boxes[image, box, kind], rival, extra) <= 0.4 for rival in rivals):
                for table, value in zip(
                    found[1:], (boxes[image, box, kind], scores[box, kind], kind, box), strict=True
                ):
                    table[image, len(kept)] = value
                kept.append((box, kind))
        found[0][image] = len(kept)
    return found


def assert_same(got: list[Array], want: list[Array], dtypes: str) -> None:
    for output, wanted, dtype in zip(got, want, dtypes, strict=True):
        assert (output.shape, output.dtype) == (wanted.shape, np.dtype(dtype))
        np.testing.assert_allclose(output, wanted, rtol=1e-5, atol=1e-5)


ANCHORS = SIZED[:1, :, 1]
CORRECTIONS = np.concatenate(
    [(SIZED[:, :, 0, :2] - ANCHORS[..., :2]) / ANCHORS[..., 2:], np.log(SIZED[:, :, 0, 2:] / ANCHORS[..., 2:])], 2
)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("inputs", "attributes", "want"),
    [
        ([BOXES[:, :, 0], SCORES], {}, detect(BOXES[:, :, :1], 40)),
        ([BOXES, SCORES], {"background_class": 1, "max_output_boxes": 5}, detect(BOXES, 5, skip=1)),
        ([BOXES[:, :, 0], SCORES], {"class_agnostic": 1}, detect(BOXES[:, :, :1], 40, mixed=True)),
        ([SIZED, np.log(SCORES / (1 - SCORES))], {"box_coding": 1, "score_activation": 1}, detect(BOXES, 40)),
        ([CORRECTIONS, SCORES, ANCHORS], {"box_coding": 1}, detect(BOXES[:, :, :1], 40)),
        ([BOXES, SCORES], {"score_threshold": 1.0}, detect(BOXES, 40, level=1)),
    ],
)
def test_efficient_nms(
    device: str, dynamic: bool, inputs: list[Array | None], attributes: dict[str, Any], want: list[Array]
) -> None:
    settings = {
        "score_threshold": 0.5,
        "iou_threshold": 0.4,
        "max_output_boxes": 40,
        "plugin_version": "1",
    } | attributes
    operator = "TRT.EfficientNMS_TRT" if dynamic else "EfficientNMS_TRT"
    got = run(device, *one_node(operator, inputs, outputs=4, dynamic=dynamic, plugin_namespace="", **settings))
    assert_same(got, [*want[:3], want[3].clip(0)], "iffi")


@pytest.mark.parametrize("classes", [1, 3])
def test_efficient_nms_needs_no_host(device: str, classes: int) -> None:
    settings = {"score_threshold": 0.5, "iou_threshold": 0.4, "max_output_boxes": 40}
    model, _ = one_node("EfficientNMS_TRT", [BOXES[:, :, 0], SCORES[..., :classes]], outputs=4, **settings)
    assert is_one_segment(build(model, device))


@pytest.mark.parametrize("operator", ["BatchedNMS_TRT", "BatchedNMSDynamic_TRT"])
@pytest.mark.parametrize("is_normalized", [0, 1])
def test_batched_nms(device: str, operator: str, is_normalized: int) -> None:
    boxes = BOXES[:, :, :1] / 10 if is_normalized else BOXES
    settings = {
        "numClasses": 3,
        "topK": 8,
        "keepTopK": 20,
        "scoreThreshold": 0.5,
        "iouThreshold": 0.4,
        "backgroundLabelId": 0,
    }
    flags = dict.fromkeys(["shareLocation", "isNormalized", "clipBoxes"], is_normalized)
    got = run(device, *one_node(operator, [boxes, SCORES], outputs=4, **settings, **flags))
    count, kept, scores, classes, _ = detect(boxes, 20, by_class=8, skip=0, extra=1 - is_normalized)
    want = [
        count if "Dynamic" in operator else count[:, 0],
        kept.clip(0, 1) if is_normalized else kept,
        scores,
        classes,
    ]
    assert_same(got, want, "ifff")


def test_mmdeploys_nms(device: str) -> None:
    settings = {"num_classes": 3, "topk": 9, "keep_topk": 25, "score_threshold": 0.5, "iou_threshold": 0.4}
    flags = {"background_label_id": -1, "is_normalized": 0, "clip_boxes": 0, "return_index": 1}
    got = run(device, *one_node("mmdeploy.TRTBatchedNMS", [BOXES[:, :, :1], SCORES], outputs=3, **settings, **flags))
    _, boxes, scores, classes, numbers = detect(BOXES[:, :, :1], 25, by_class=9)
    assert_same(got, [np.concatenate([boxes, scores[..., None]], 2), classes, numbers], "fii")


def standard(device: str, operator: str, inputs: list[Array | None], **attributes: Any) -> Array:
    model, feed = one_node(operator, inputs, **attributes)
    return assert_agrees(device, model, feed).create_context().infer(feed)["out0"]


@pytest.mark.parametrize(("number", "mode", "padding"), [(0, "bilinear", "zeros"), (1, "nearest", "border")])
def test_grid_sampler(device: str, number: int, mode: str, padding: str) -> None:
    inputs = [noise(1, 2, 4, 5), noise(1, 3, 3, 2)]
    got = run(
        device,
        *one_node("mmdeploy.grid_sampler", inputs, interpolation_mode=number, padding_mode=number, align_corners=1),
    )
    assert_same(got, [standard(device, "GridSample", inputs, mode=mode, padding_mode=padding, align_corners=1)], "f")


def test_deformable_attention(device: str) -> None:
    shapes, starts = np.array([[4, 5], [2, 3]]), np.array([0, 20])
    values, points, weights = noise(2, 26, 3, 4), noise(2, 7, 3, 2, 5, 2) / 2 + 0.5, noise(2, 7, 3, 2, 5)
    want = np.zeros((2, 7, 3, 4))
    for level, (image, shape) in enumerate(zip(np.split(values, [20], 1), shapes, strict=True)):
        planes = image.transpose(0, 2, 3, 1).reshape(6, 4, *shape)
        grid = points[:, :, :, level].transpose(0, 2, 1, 3, 4).reshape(6, 7, 5, 2) * 2 - 1
        samples = standard(device, "GridSample", [planes, grid]).reshape(2, 3, 4, 7, 5)
        want += np.einsum("bhcqp,bqhp->bqhc", samples, weights[:, :, :, level])
    got = run(device, *one_node("nvidia.MultiscaleDeformableAttnPlugin_TRT", [values, shapes, starts, points, weights]))
    assert_same(got, [want], "f")


@pytest.mark.parametrize("ratio", [0, 2])
def test_pyramid_roi_align(device: str, ratio: int) -> None:
    maps = [noise(1, 2, 128 // stride, 192 // stride) for stride in (4, 8, 16, 32)]
    boxes = np.array([[9, 7, 21, 18], [40, 30, 66, 50], [20, 10, 70, 52], [30, 5, 180, 120]], np.float32)
    settings = {"pooled_size": 3, "image_size": [128, 192], "fpn_scale": 32, "sampling_ratio": ratio}
    got = run(device, *one_node("PyramidROIAlign_TRT", [boxes[None], *maps], **settings))
    same = {"output_height": 3, "output_width": 3, "sampling_ratio": ratio}
    want = [
        standard(device, "RoiAlign", [maps[i], boxes[i : i + 1], np.array([0])], spatial_scale=0.25 / 2**i, **same)
        for i in range(4)
    ]
    assert_same(got, [np.stack(want, 1)], "f")


def define_negation(plugin_id: str) -> None:
    @trtp.register(plugin_id)
    def describe(x: trtp.TensorDesc) -> trtp.TensorDesc:
        return x.like()

    @trtp.impl(plugin_id)
    def negate(x, outputs, stream):
        np.negative(np.asarray(x), out=np.asarray(outputs[0]))


@pytest.mark.parametrize("name", ["Mystery", "EfficientNMS_TRT", "Scale"])
def test_a_node_with_no_domain_finds_a_plugin(name: str) -> None:
    define_negation(f"test::{name}")
    np.testing.assert_array_equal(run("cpu", *one_node(name, [noise(3)]))[0], -noise(3))


def test_a_plugin_does_not_replace_a_standard_operator() -> None:
    define_negation("test::Abs")
    assert_agrees("cpu", *one_node("Abs", [noise(3)]))


def test_two_plugins_of_one_name_need_a_domain() -> None:
    define_negation("test::Mystery")
    define_negation("other::Mystery")
    try:
        with pytest.raises(tiercel.Error, match="'other::Mystery' or 'test::Mystery'"):
            build(parse("g (float[3] x) => (float[] y) { y = Mystery(x) }"))
    finally:
        trtp.unregister("other::Mystery")
