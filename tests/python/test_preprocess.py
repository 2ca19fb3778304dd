"""Pictures as an engine's input."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from samples import Array, model
from scenes import MEAN, STD, command, noise, resized, resized_bytes

import tiercel
from tiercel import Preprocess

GREY = np.array([0.299, 0.587, 0.114])


def passing(shape: str, element: str = "float") -> bytes:
    return model(f"({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}")


def prepare(device: str, source: bytes, how: Preprocess, *pictures: Array, **options: Any) -> list[Array]:
    engine = tiercel.build(source, device=device, preprocess={"x": how}, **options)
    assert len(engine.describe()["kernels"]) == 1
    context = tiercel.load(engine.serialize(), device=device).create_context()
    return [context.infer({"x": picture})["y"] for picture in pictures]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_any_size_is_stretched_and_normalised(device: str, precision: str) -> None:
    pictures = [noise(*size, 3) for size in [(37, 91), (24, 32), (1, 1), (5, 300), (720, 1280)]]
    how = Preprocess(mean=MEAN, std=STD)
    results = prepare(device, passing("1, 3, 24, 32"), how, *pictures, precision=precision)
    for picture, result in zip(pictures, results, strict=True):
        assert_allclose(result[0].transpose(1, 2, 0), (resized(picture, 24, 32) / 255 - MEAN) / STD, atol=1e-5)


@pytest.mark.parametrize("source", ["rgb", "bgr", "grey"])
@pytest.mark.parametrize("target", ["rgb", "bgr", "grey"])
def test_channels_are_converted(device: str, source: str, target: str) -> None:
    rgb = noise(2, 9, 13, 1).repeat(3, 3) if source == "grey" else noise(2, 9, 13, 3)
    given = {"rgb": rgb, "bgr": rgb[..., ::-1], "grey": rgb[..., 0]}[source]
    wanted = {"rgb": rgb, "bgr": rgb[..., ::-1], "grey": (rgb @ GREY)[..., None]}[target]
    how = Preprocess(source, model_takes_bgr=target == "bgr", scale=1)
    (result,) = prepare(device, passing(f"N, 6, 20, {wanted.shape[3]}"), how, given)
    assert_allclose(result, [resized(one, 6, 20) for one in wanted], atol=1e-3)


@pytest.mark.parametrize("encoding", ["bt601", "bt601_full", "bt709", "bt709_full"])
def test_nv12_gives_the_colours_that_were_encoded(device: str, encoding: str) -> None:
    rgb = noise(6, 10, 3).repeat(2, 0).repeat(2, 1)
    weights = np.array([0.2126, 0.7152, 0.0722]) if "709" in encoding else GREY
    luma = rgb @ weights
    chroma = ((rgb[..., [2, 0]] - luma[..., None]) / (2 - 2 * weights[[2, 0]]))[::2, ::2].reshape(6, 20)
    if "full" not in encoding:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    frame = np.rint(np.vstack([luma, chroma + 128])).astype(np.uint8)
    (result,) = prepare(device, passing("3, 7, 31"), Preprocess("nv12", encoding=encoding, scale=1), frame)
    # Half a step of luma and of chroma, each times its greatest gain.
    assert_allclose(result.transpose(1, 2, 0), resized(rgb, 7, 31), atol=0.5 * (1.17 + 2.12))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("size", "inner"), [((30, 100), (6, 20)), ((50, 21), (16, 7)), ((4, 5), (16, 20))])
def test_a_letterbox_is_centred(device: str, size: tuple[int, int], inner: tuple[int, int], fixed: bool) -> None:
    picture = noise(*size, 3)
    how = Preprocess(fit="letterbox", padding=114, size=size[::-1] if fixed else None)
    expected = np.full((16, 20, 3), 114.0)
    top, left = (16 - inner[0]) // 2, (20 - inner[1]) // 2
    expected[top : top + inner[0], left : left + inner[1]] = resized(picture, *inner)
    assert_allclose(
        prepare(device, passing("1, 3, 16, 20"), how, picture)[0][0].transpose(1, 2, 0), expected / 255, atol=1e-5
    )


def test_a_model_of_any_size_takes_the_picture_as_it_is(device: str) -> None:
    picture = noise(7, 9, 3)
    (result,) = prepare(device, passing("1, 3, H, W", "uint8"), Preprocess("bgr", scale=1), picture)
    assert_array_equal(result[0], picture.transpose(2, 0, 1)[::-1], strict=True)


def test_it_goes_in_front_of_a_convolution(device: str) -> None:
    weights = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)
    source = model("(float[1,3,16,16] x) => (float[1,8,16,16] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=weights)
    picture = noise(30, 44, 3)
    plain = (resized(picture, 16, 16) / 255).transpose(2, 0, 1)[None]
    expected = tiercel.build(source, device=device).create_context().infer({"x": plain})["y"]
    context = tiercel.build(source, device=device, preprocess={"x": Preprocess()}).create_context()
    assert_allclose(context.infer({"x": picture})["y"], expected, atol=1e-4)


def test_mistakes_are_named() -> None:
    for shape, how, message in [
        ("1, 5, 8, 8", Preprocess(), "not an image"),
        ("1, 3, 8, W", Preprocess(), "give it a shape"),
        ("1, 3, 8, 8", Preprocess(std=(1, 0, 1)), "no std of zero"),
        ("1, 3, 8, 8", Preprocess(mean=(1, 2)), "one number or three"),
        ("1, 3, 8, 8", Preprocess("yuyv"), "not a pixel format"),
        ("1, 3, 8, 8", Preprocess("nv12", size=(7, 8)), "even for NV12"),
    ]:
        with pytest.raises(tiercel.Error, match=message):
            tiercel.build(passing(shape), device="cpu", preprocess={"x": how})
    context = tiercel.build(passing("1, 3, 8, 8"), device="cpu", preprocess={"x": Preprocess("nv12")}).create_context()
    for shape in [(8, 8), (9, 7)]:
        with pytest.raises(tiercel.Error, match="H and W even"):
            context.infer({"x": noise(*shape)})


def test_the_command_runs_on_a_picture(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    picture = noise(20, 30, 3)
    Image.fromarray(picture).save("a photo.PNG")
    Path("m.onnx").write_bytes(passing("N, 3, 8, 8"))
    plain = resized(picture, 8, 8) / 255
    run = ["--input", "x=a photo.PNG", "--output-dir", "."]
    assert command("run", "m.onnx", *run, "--preprocess", "x=rgb")[1] == ""
    assert_allclose(np.load("y.npy")[0].transpose(1, 2, 0), plain, atol=1e-5)
    command("build", "m.onnx", "-o", "m.engine", "--preprocess", "x=bgr,imagenet")
    assert command("run", "m.engine", *run)[1] == ""
    assert_allclose(np.load("y.npy")[0].transpose(1, 2, 0), (plain - MEAN) / STD, atol=1e-5)
    assert "720x1280x3" in command("bench", "m.engine", "--duration", 0, "--warmup", 0)[0]
    command("build", "m.onnx", "-o", "plain.engine")
    assert "--preprocess x=rgb" in command("run", "plain.engine", *run, status=1)[1]
    assert "'letterbx'" in command("build", "m.onnx", "-o", "m.engine", "--preprocess", "x=letterbx", status=2)[1]


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("size", [(37, 91), (24, 70), (9, 33), (1, 1), (300, 5)])
def test_antialiasing_is_pillows(device: str, size: tuple[int, int], fixed: bool) -> None:
    picture = noise(*size, 3)
    how = Preprocess(antialias=True, scale=1, size=size[::-1] if fixed else None)
    engine = tiercel.build(passing("1, 3, 24, 32"), device=device, preprocess={"x": how})
    result = tiercel.load(engine.serialize(), device=device).create_context().infer({"x": picture})["y"]
    planes = [Image.fromarray(np.float32(plane)) for plane in picture.transpose(2, 0, 1)]
    assert_allclose(result[0], [plane.resize((32, 24), Image.Resampling.BILINEAR) for plane in planes], atol=1e-3)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("fit", "top", "rows"), [("letterbox", 4, 8), ("top_left", 0, 7)])
def test_padded_fits_of_nv12(device: str, antialias: bool, fit: str, top: int, rows: int) -> None:
    frame = np.vstack([noise(38, 100), np.full((19, 100), 128, np.uint8)])
    how = Preprocess("nv12", encoding="bt601_full", fit=fit, padding=114, scale=1, antialias=antialias)
    context = tiercel.build(passing("16, 20, 3"), device=device, preprocess={"x": how}).create_context()
    expected = np.full((16, 20, 3), 114.0)
    expected[top : top + rows] = resized(frame[:38], rows, 20, antialias)[..., None]
    assert_allclose(context.infer({"x": frame})["y"], expected, atol=1e-3)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("size", [(37, 91), (18, 24), (24, 40), (300, 5)])
def test_rounding_gives_a_resize_of_bytes(device: str, size: tuple[int, int], fixed: bool) -> None:
    picture, results = noise(*size, 3), []
    for antialias in (False, True):
        how = Preprocess(antialias=antialias, rounds=True, scale=1, size=size[::-1] if fixed else None)
        engine = tiercel.build(passing("24, 32, 3"), device=device, preprocess={"x": how})
        results.append(tiercel.load(engine.serialize(), device=device).create_context().infer({"x": picture})["y"])
    assert_array_equal(results[0], results[0].round())
    assert_allclose(results[0], resized(picture, 24, 32), atol=0.501)
    assert_array_equal(results[1], resized_bytes(picture, 24, 32))
    assert_allclose(results[1], Image.fromarray(picture).resize((32, 24), Image.Resampling.BILINEAR), atol=1)
