"""NonMaxSuppression and NonZero, against ONNX Runtime."""

from __future__ import annotations

import numpy as np
import onnx
import pytest
from oracle import Array, assert_agrees, build, noise, parse

LIMITS = {"overlap": np.float32([0.3]), "least": np.float32([0.5])}


def scene(images: int, classes: int, count: int) -> dict[str, Array]:
    """Small boxes, each given by any two opposite corners."""
    corner = noise(images, count, 2) * 5
    boxes = np.concatenate([corner, corner + noise(images, count, 2, seed=1) * 4], 2)
    return {"boxes": boxes, "scores": noise(images, classes, count)}


def suppression(classes: int, tail: str = "y = Identity(kept)", most: int = 2**63 - 1) -> onnx.ModelProto:
    text = f"""g (float[1, N, 4] boxes, float[1, {classes}, N] scores) => (int64[?, 3] y) {{
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        {tail}
    }}"""
    return parse(text, most=np.array([most]), zero=np.array([0]), some=np.array([25]), **LIMITS)


@pytest.mark.parametrize("classes", [1, 4])
@pytest.mark.parametrize("most", [0, 10, 2**63 - 1])
def test_suppression_of_any_number_of_boxes(device: str, classes: int, most: int) -> None:
    assert_agrees(device, suppression(classes, most=most), *(scene(1, classes, count) for count in (200, 0, 1, 4000)))


@pytest.mark.parametrize("classes", [1, 4])
def test_only_the_first_boxes_are_used(device: str, classes: int) -> None:
    model = suppression(classes, "y = Slice(kept, zero, some)")
    assert_agrees(device, model, *(scene(1, classes, count) for count in (2000, 40, 3)))


def test_limits_that_are_inputs_need_no_compilation(device: str) -> None:
    model = parse("""g (float[2, 300, 4] boxes, float[2, 3, 300] scores,
        int64[1] most, float[1] overlap, float[1] least) => (int64[?, 3] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }""")
    feeds = [
        scene(2, 3, 300) | {"most": np.array([most]), "overlap": np.float32([overlap]), "least": np.float32([least])}
        for most, overlap, least in [(5, 0.5, 0), (999, 0, -9), (999, 1, 1), (9, 0.5, 99), (-1, 0.5, 0)]
    ]
    assert assert_agrees(device, model, *feeds).describe()["compiled_at_first_use"] is False


def test_constant_selections_are_folded() -> None:
    model = parse(
        """g (int64[1] x) => (int64[?, 3] y, int64[3, ?] z) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        y = Add(kept, x)
        strong = Greater(scores, least)
        z = NonZero(strong)
    }""",
        most=np.array([7]),
        **scene(2, 2, 50),
        **LIMITS,
    )
    assert assert_agrees("cpu", model, {"x": np.array([1])}).describe()["segments"] == 1


def test_non_zero_of_a_large_mask(device: str) -> None:
    model = parse("g (bool[H, W] x) => (int64[2, ?] y) { y = NonZero(x) }")
    masks = [noise(300, 401) > 2, noise(300, 401) > 9, noise(7, 9) > -9, np.ones((0, 5), bool)]
    assert_agrees(device, model, *({"x": mask} for mask in masks))


def test_sixteen_bits_do_not_change_what_is_kept(device: str) -> None:
    model = parse(
        """g (float[1, 500, 4] boxes, float[1, 2, 500] scores) => (int64[?, 3] y) {
        far = Add(boxes, shift)
        close = Add(scores, shift)
        y = NonMaxSuppression(far, close, most, overlap) }""",
        shift=np.float32([1000]),
        most=np.array([100]),
        overlap=LIMITS["overlap"],
    )
    feed = scene(1, 2, 500)
    got, want = (build(model, device, precision=x).create_context().infer(feed)["y"] for x in ("fp16", "fp32"))
    np.testing.assert_array_equal(got, want)
