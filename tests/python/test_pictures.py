"""Picture files, against Pillow."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from scenes import noise

import tiercel
from tiercel.vision import read_picture, write_picture

PICTURE = Image.fromarray(noise(4, 6, 3)).resize((45, 31), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg(tmp_path: Path, mode: str, progressive: bool) -> None:
    path = tmp_path / "un été.JPG"
    PICTURE.convert(mode).save(path, progressive=progressive)
    assert_allclose(read_picture(path).astype(int), Image.open(path).convert("RGB"), atol=2)


@pytest.mark.parametrize("name", ["a.jpeg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("byte_order", "<>")
def test_every_orientation(tmp_path: Path, name: str, byte_order: str) -> None:
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian, exif[0x010F], exif[0x0112] = byte_order, "a maker", orientation
        PICTURE.save(tmp_path / name, exif=exif)
        assert_allclose(
            read_picture(tmp_path / name).astype(int), ImageOps.exif_transpose(Image.open(tmp_path / name)), atol=2
        )


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png(tmp_path: Path, mode: str) -> None:
    picture = PICTURE.convert(mode)
    if "A" in mode:
        picture.putalpha(Image.fromarray(noise(31, 45)))
    picture.save(tmp_path / "a.png", **({"transparency": picture.getpixel((0, 0))} if mode == "P" else {}))
    on_white = Image.alpha_composite(
        Image.new("RGBA", picture.size, "white"), Image.open(tmp_path / "a.png").convert("RGBA")
    )
    assert_allclose(read_picture(tmp_path / "a.png").astype(int), on_white.convert("RGB"), atol=1)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[("a.bmp", mode, {}) for mode in ("RGB", "L", "P", "1")],
        *[("a.tif", mode, {"compression": "tiff_lzw"}) for mode in ("RGB", "RGBA", "L", "P", "1", "CMYK")],
        ("a.tif", "RGB", {"big_tiff": True, "save_all": True, "append_images": [PICTURE.rotate(90)]}),
        ("a.webp", "RGB", {}),
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.webp", "RGB", {"save_all": True, "append_images": [PICTURE.rotate(90)]}),
    ],
)
def test_webp_bmp_and_tiff(tmp_path: Path, name: str, mode: str, options: dict[str, object]) -> None:
    picture = PICTURE.convert(mode)
    if "A" in mode:
        picture.putalpha(Image.fromarray(noise(31, 45)))
    picture.save(tmp_path / name, **options)
    stored = Image.open(tmp_path / name).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), stored)
    assert_allclose(read_picture(tmp_path / name).astype(int), on_white.convert("RGB"), atol=1)


def test_16_bit_png(tmp_path: Path) -> None:
    Image.fromarray(noise(5, 7).astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert_array_equal(read_picture(tmp_path / "a.png"), np.dstack([noise(5, 7)] * 3))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_writing(tmp_path: Path, mode: str) -> None:
    pixels = np.asarray(PICTURE.convert(mode))
    write_picture(tmp_path / "a.PNG", pixels[::-1])
    write_picture(tmp_path / "a.jpg", pixels)
    assert_array_equal(Image.open(tmp_path / "a.PNG"), pixels[::-1])
    assert np.abs(np.asarray(Image.open(tmp_path / "a.jpg"), int) - pixels).mean() < 6
    with pytest.raises(tiercel.Error, match=r"\.png or \.jpg"):
        write_picture(tmp_path / "a.gif", pixels)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
def test_damaged_files_are_refused(tmp_path: Path, name: str) -> None:
    path = tmp_path / name
    PICTURE.save(path)
    whole = path.read_bytes()
    for length in (0, 1, 5, 30, len(whole) // 2, len(whole) - 60):
        path.write_bytes(whole[:length])
        with pytest.raises(tiercel.Error, match=name) as failure:
            read_picture(path)
        assert failure.value.code == tiercel.ErrorCode.io


def test_an_absurd_size_is_refused(tmp_path: Path) -> None:
    PICTURE.save(tmp_path / "a.jpg")
    whole = (tmp_path / "a.jpg").read_bytes()
    sides = whole.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(whole[:sides] + b"\xf0\x00\xf0\x00" + whole[sides + 4 :])
    with pytest.raises(tiercel.Error, match="over the limit"):
        read_picture(tmp_path / "a.jpg")
