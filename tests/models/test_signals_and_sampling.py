"""Transforms and sampling at sizes where they take other paths than in ONNX's small node tests."""

from __future__ import annotations

import numpy as np
import pytest
from oracle import Array, assert_agrees, build, noise, one_node, parse, run


def as_complex(x: Array) -> Array:
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def assert_close(got: Array, want: Array, tolerance: float = 3e-6) -> None:
    assert as_complex(got).shape == want.shape
    assert np.abs(as_complex(got) - want).max() < tolerance * np.abs(want).max()


# Two factors, three, a large prime factor, a prime, and a factor too large for a matrix.
@pytest.mark.parametrize("length", [1000, 8192, 3 * 401, 1031, 2 * 521])
def test_long_transforms(device: str, length: int) -> None:
    def dft(x: Array, points: int = length, **attributes: int) -> Array:
        return run(device, *one_node("DFT", [x, np.array(points)], opset=20, **attributes))[0]

    real, both = noise(2, length, 1), noise(2, length, 2)
    assert_close(dft(both), np.fft.fft(as_complex(both)))
    assert_close(dft(both, inverse=1), np.fft.ifft(as_complex(both)))
    assert_close(dft(real, onesided=1), np.fft.rfft(as_complex(real)))
    assert_close(dft(real[:, :77]), np.fft.fft(as_complex(real[:, :77]), length))
    assert_close(dft(both, length - 7), np.fft.fft(as_complex(both), length - 7))
    half = both[:, : length // 2 + 1]
    assert_close(dft(half, inverse=1, onesided=1), np.fft.irfft(as_complex(half), length))


def test_long_transform_in_doubles_along_an_inner_axis(device: str) -> None:
    x = noise(2, 1031, 3, 2).astype(np.float64)
    assert_close(run(device, *one_node("DFT", [x], opset=17, axis=1))[0], np.fft.fft(as_complex(x), axis=1), 1e-12)


def test_transforms_of_signals_whose_length_varies(device: str) -> None:
    own = build(parse("g (float[B, N, 1] x) => (float[] y) { y = DFT(x) }", 20), device).create_context()
    padded = parse("g (float[B, N, 1] x) => (float[] y) { y = DFT(x, n) }", 20, n=np.array(2048))
    fixed = build(padded, device).create_context()
    for x in (noise(2, 30, 1), noise(1, 5000, 1), noise(3, 1031, 1)):
        assert_close(own.infer({"x": x})["y"], np.fft.fft(as_complex(x)))
        assert_close(fixed.infer({"x": x})["y"], np.fft.fft(as_complex(x), 2048))


def test_a_long_transform_needs_no_square_matrix() -> None:
    model, _ = one_node("DFT", [noise(1, 65536, 1)], opset=20)
    assert build(model).describe()["weight_bytes"] < 32 * 65536


def test_stft_with_long_frames(device: str) -> None:
    window = np.hanning(2048).astype(np.float32)
    model, feed = one_node("STFT", [noise(2, 9000, 1), np.array(700), window])
    frames = np.lib.stride_tricks.sliding_window_view(feed["in0"][..., 0], 2048, 1)[:, ::700]
    assert_close(run(device, model, feed)[0], np.fft.rfft(frames * window))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2, 5])
def test_roi_align_of_regions_of_every_size(device: str, mode: str, ratio: int) -> None:
    regions = np.array(
        [[0, 0, 39, 29], [3.3, 4.1, 3.9, 5], [-9, -7, 8, 9], [30, 20, 55, 41], [2, 3, 14, 12], [60, 60, 70, 70]], "f4"
    )
    inputs = [noise(2, 24, 30, 40), regions, np.array([0, 1, 1, 0, 1, 0])]
    attributes = {"mode": mode, "sampling_ratio": ratio, "output_height": 3, "output_width": 4}
    assert_agrees(device, *one_node("RoiAlign", inputs, **attributes))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "attributes", [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "antialias": 1}], ids=str
)
def test_resize_that_shrinks_one_axis_and_enlarges_another(device: str, dynamic: bool, attributes: dict) -> None:
    for scales in ([1, 1, 0.25, 2], [1, 1, 3, 0.125]):
        inputs = [noise(2, 3, 40, 64), None, np.array(scales, np.float32)]
        assert_agrees(device, *one_node("Resize", inputs, dynamic=dynamic, **attributes))
