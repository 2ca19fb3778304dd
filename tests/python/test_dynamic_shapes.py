"""Profiles, further shapes to tune for, multiples, and tuning for the shapes that come."""

from __future__ import annotations

import re
import time

import numpy as np
import pytest
import samples

import tiercel

WIDE = np.random.default_rng(0).integers(-2, 3, (64, 128)).astype(np.float32)
LAYER = samples.model("(float[N, 64] x) => (float[N, 128] y) { p = MatMul(x, w)  y = Relu(p) }", w=WIDE)
PROFILE = {"x": ((1, 64), (256, 64), (8192, 64))}
POOLED = samples.model(
    """(float[1, 2, H, W] x, float[1, 2, H, W] skip) => (float[1, 2, H, W] y) {
    low = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (x)
    high = Resize <mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"> (low, , up)
    y = Add(high, skip) }""",
    up=np.array([1, 1, 4, 4], np.float32),
)
IMAGES = dict.fromkeys(("x", "skip"), ((1, 2, 8, 8), (1, 2, 16, 24), (1, 2, 64, 64)))


def check_layer(context, count):
    x = np.random.default_rng(count).integers(-9, 10, (count, 64)).astype(np.float32)
    np.testing.assert_array_equal(context.infer({"x": x})["y"], np.maximum(x @ WIDE, 0))


def test_every_shape_of_a_range_is_right_each_time(device):
    engine = tiercel.build(LAYER, device=device, precision="tf32", shapes=PROFILE, tune_for={"x": [(7, 64), (999, 64)]})
    for built in (engine, tiercel.load(engine.serialize(), device=device)):
        context = built.create_context()
        # More shapes than a context keeps graphs for, so that some are updated in place.
        for count in [1, 7, 256, 999, 8192, *range(200, 240)] * 3:
            check_layer(context, count)


def test_refit_reaches_every_tuned_shape(device):
    engine = tiercel.build(LAYER, device=device, shapes=PROFILE, tune_for={"x": [(7, 64)]})
    context = engine.create_context()
    engine.refit({"w": -WIDE})
    for count in (1, 7, 256, 4000):
        x = np.ones((count, 64), np.float32)
        np.testing.assert_array_equal(context.infer({"x": x})["y"], np.maximum(x @ -WIDE, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune_for": {"x": [(1, 2, 128, 8)]}}, "axis 2 to be at most 64"),
        ({"tune_for": {"x": [(2, 8, 8)]}}, "input 'x' must have the shape"),
        ({"tune_for": {"z": [(1, 2, 8, 8)]}}, "no input 'z' to tune for"),
        ({"tune_for": {"x": (1, 2, 8, 8)}}, "takes a list of shapes"),
        ({"tune_for": {"x": [(1, 2, 8, 8)], "skip": []}}, "give as many"),
        ({"multiple_of": {"x": (1, 1, 16, 16)}}, r"shape \[1, 2, 8, 8\] in its profile, which is no multiple"),
        ({"multiple_of": {"x": (1, 1, 0, 8)}}, "no multiple"),
        ({"multiple_of": {"z": (1, 1, 8, 8)}}, "has no profile"),
    ],
)
def test_shapes_that_do_not_suit_are_refused(options, message):
    with pytest.raises(tiercel.Error, match=message):
        tiercel.build(POOLED, device="cpu", shapes=IMAGES, **options)


def test_multiples_are_kept_and_enforced(device):
    built = tiercel.build(POOLED, device=device, shapes=IMAGES, multiple_of={"x": (1, 1, 8, 8)})
    for engine in (built, tiercel.load(built.serialize(), device="cpu")):
        for height, width in ((8, 8), (16, 24), (40, 64)):
            x = np.random.default_rng(0).normal(size=(1, 2, height, width)).astype(np.float32)
            peaks = x.reshape(1, 2, height // 4, 4, width // 4, 4).max(axis=(3, 5))
            wanted = peaks.repeat(4, axis=2).repeat(4, axis=3) + x
            np.testing.assert_array_equal(engine.create_context().infer({"x": x, "skip": x})["y"], wanted)
        odd = np.zeros((1, 2, 12, 8), np.float32)
        with pytest.raises(tiercel.Error, match="multiples of 8 on axis 2"):
            engine.create_context().infer({"x": odd, "skip": odd})


@pytest.mark.gpu
def test_without_a_profile_the_shapes_that_come_are_tuned_for_and_saved():
    engine = tiercel.build(LAYER, device="cuda", precision="fp16")
    context = engine.create_context()
    deadline = time.monotonic() + 120
    while not engine.describe()["tuned_shapes"]:
        assert time.monotonic() < deadline
        for _ in range(40):
            check_layer(context, 777)
    for count in (777, 776, 777, 3):
        check_layer(context, count)
    loaded = tiercel.load(engine.serialize(), device="cuda")
    assert loaded.describe()["tuned_shapes"] == [{"x": [777, 64]}]
    check_layer(loaded.create_context(), 777)


@pytest.mark.gpu
def test_an_engine_that_was_compiled_without_a_gpu_is_tuned_when_loaded():
    architecture = re.search(r"sm_\d+", str(tiercel.describe_system()))[0]
    compiled = tiercel.build(LAYER, architecture=architecture, precision="fp16", shapes={"x": (512, 64)})
    assert not any(kernel["tuned_microseconds"] for kernel in compiled.describe()["kernels"])
    loaded = tiercel.load(compiled.serialize(), device="cuda")
    assert any(kernel["tuned_microseconds"] for kernel in loaded.describe()["kernels"])
    check_layer(loaded.create_context(), 512)
