"""A pipeline whose fp16 overflows still gives the right answer. The CPU imitates a GPU's rounding here."""

from __future__ import annotations

import numpy as np
import onnx
import pytest
import test_detector
import test_segmenter
from numpy.testing import assert_allclose
from samples import model
from scenes import noise
from tracker_models import MODELS, write_tracker

from tiercel.vision import Detector, Prompt, Segmenter, Tracker

DETOUR = """(float[] detour_in) => (float[] detour_out) {
    d1 = Reshape(detour_in, d_row)  d2 = ReduceMean(d1)  d3 = Cos(d2)  d4 = Add(d3, d_ones)  d5 = Abs(d4)
    d6 = MatMul(d5, d_up)  d7 = Abs(d6)  d8 = MatMul(d7, d_up)  d9 = Abs(d8)  d10 = MatMul(d9, d_down)
    d11 = ReduceMean<keepdims=0>(d10)  d12 = Mul(d11, d_nothing)  detour_out = Add(detour_in, d12) }"""


@pytest.fixture(autouse=True)
def imitated_rounding(monkeypatch):
    monkeypatch.setenv("TIERCEL_IMITATE_ROUNDING", "1")


def make_overflow(path):
    """Adds next to nothing to the first output, by way of a number that float16 cannot hold."""
    weights = {"d_up": np.full((64, 64), 10, "f4"), "d_down": np.full((64, 64), 1e-3, "f4")}
    others = {"d_row": np.int64([1, -1]), "d_ones": np.full((1, 64), 2, "f4"), "d_nothing": np.float32(1e-12)}
    detour, proto = onnx.load_from_string(model(DETOUR, **weights, **others)).graph, onnx.load(path)
    output = proto.graph.output[0].name
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = ["detour_in" if name == output else name for name in names]
    detour.node[-1].output[0] = output
    proto.graph.node.extend(detour.node)
    proto.graph.initializer.extend(detour.initializer)
    onnx.save(proto, path)
    return path


def test_the_detector(device, tmp_path, caplog):
    path = test_detector.answering(tmp_path / "m.onnx", test_detector.YOLOV8, test_detector.ULTRALYTICS)
    found = Detector(make_overflow(path), device=device, precision="fp16").detect(test_detector.WIDE)
    assert "overflowed" in caplog.text
    assert_allclose(found.scores, [0.9, 0.7, 0.6], atol=1e-3)


@pytest.mark.parametrize("part", [0, 1])
def test_the_segmenter(device, tmp_path, caplog, part):
    files = [tmp_path / "e.onnx", tmp_path / "d.onnx"]
    files[0].write_bytes(test_segmenter.encoder(test_segmenter.USUAL))
    files[1].write_bytes(test_segmenter.decoder(test_segmenter.USUAL))
    make_overflow(files[part])
    results = []
    for precision in ("fp32", "fp16"):
        segmenter = Segmenter(*files, device=device, precision=precision)
        segmenter.set_picture(test_segmenter.PICTURE)
        results.append(segmenter.predict((10, 20)).logits.numpy())
    assert "overflowed" in caplog.text
    assert_allclose(*results, atol=0.02)


@pytest.mark.parametrize("part", MODELS)
def test_the_tracker(device, tmp_path, caplog, part):
    make_overflow(write_tracker(tmp_path) / f"sam2_{part}.onnx")
    results = []
    for precision in ("fp32", "fp16"):
        tracker = Tracker(tmp_path, device=device, precision=precision)
        steps = [tracker.step(noise(32, 32, 3, seed=now), {} if now else {1: Prompt([(10, 20)])}) for now in range(3)]
        results.append([step[1].logits.numpy() for step in steps])
    assert "overflowed" in caplog.text
    assert_allclose(*results, atol=0.02)
