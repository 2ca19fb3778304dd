"""Video files as phones and cameras write them."""

from __future__ import annotations

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import noise

import tiercel
from tiercel.vision import VideoReader, VideoWriter

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")

# Four flat quarters, so that neither compression nor 4:2:0 moves their middles.
COLOURS = np.uint8([[(200, 30, 40), (30, 180, 60)], [(20, 40, 210), (220, 210, 50)]])
FRAME = COLOURS.repeat(24, 0).repeat(32, 1)


def ffmpeg(*words, frames=None):
    size = (
        []
        if frames is None
        else ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{1}x{0}".format(*frames[0].shape), "-i", "-"]
    )
    data = b"" if frames is None else np.array(frames).tobytes()
    subprocess.run(["ffmpeg", "-v", "error", "-y", *size, *map(str, words)], input=data, check=True)


def quarters(pixels):
    height, width, _ = pixels.shape
    return pixels[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


@pytest.mark.parametrize(("matrix", "tag"), [("bt601", "smpte170m"), ("bt709", "bt709"), ("bt2020", "bt2020nc")])
@pytest.mark.parametrize("levels", ["tv", "pc"])
def test_a_videos_own_matrix_is_used(tmp_path, matrix, tag, levels):
    convert = f"scale=out_color_matrix={matrix}:out_range={levels},format=yuv420p"
    ffmpeg("-vf", convert, "-colorspace", tag, "-color_range", levels, "-qp", 1, tmp_path / "a.mp4", frames=[FRAME])
    (frame,) = VideoReader(tmp_path / "a.mp4")
    assert_allclose(quarters(frame.pixels), COLOURS, atol=4)


def test_a_rotated_video_is_upright(tmp_path):
    ffmpeg("-qp", 1, tmp_path / "a.mp4", frames=[FRAME] * 2)
    unit = np.array([1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30], ">i4").tobytes()
    quarter_turn = np.array([0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    before, _, after = (tmp_path / "a.mp4").read_bytes().rpartition(unit)  # The track's matrix.
    (tmp_path / "-my: phone é.MOV").write_bytes(before + quarter_turn + after)
    pixels = next(VideoReader(tmp_path / "-my: phone é.MOV")).pixels
    assert pixels.shape == (64, 48, 3)
    assert_allclose(quarters(pixels), np.rot90(COLOURS, -1), atol=4)


def test_odd_sizes_and_uneven_times_survive(tmp_path):
    ffmpeg(
        "-vf",
        "settb=1/1000,setpts=N*N*10",
        "-fps_mode",
        "passthrough",
        "-enc_time_base",
        "1:1000",
        "-c:v",
        "ffv1",
        tmp_path / "a.mkv",
        frames=[FRAME[:47, :63]] * 6,
    )
    frames = list(VideoReader(tmp_path / "a.mkv"))
    times = [number**2 / 100 for number in range(6)]
    assert [(frame.pixels.shape, frame.seconds) for frame in frames] == [((47, 63, 3), time) for time in times]
    with VideoWriter(tmp_path / "b.mp4") as video:
        for frame in frames:
            video.write(*frame)
        with pytest.raises(tiercel.Error, match="one size"):
            video.write(FRAME, 1)
    reader = VideoReader(tmp_path / "b.mp4")
    assert reader.frame_count == 6
    for frame, time in zip(reader, times, strict=True):
        assert (frame.pixels.shape, frame.seconds) == ((48, 64, 3), time)
        assert_allclose(quarters(frame.pixels), COLOURS, atol=6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mkv", "b.mp4"]


def test_no_frame_overwrites_one_that_is_kept(tmp_path):
    originals = [noise(9, 11, 3, seed=seed) for seed in range(40)]
    ffmpeg("-c:v", "ffv1", tmp_path / "a.mkv", frames=originals)
    assert np.array_equal([frame.pixels for frame in list(VideoReader(tmp_path / "a.mkv"))], originals)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_gives_what_it_has_and_says_so(tmp_path, name):
    ffmpeg("-movflags", "faststart", "-g", 5, tmp_path / name, frames=[noise(48, 64, 3, seed=i) for i in range(100)])
    whole = (tmp_path / name).read_bytes()
    assert len(list(VideoReader(tmp_path / name))) == 100
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    frames = []
    with pytest.raises(tiercel.Error, match="damaged or cut short"):
        frames.extend(VideoReader(tmp_path / name))
    assert 20 < len(frames) < 60


def test_mistakes_are_named(tmp_path, monkeypatch):
    ffmpeg(tmp_path / "a.ts", frames=[FRAME])
    ffmpeg("-f", "lavfi", "-i", "anullsrc", "-t", 0.1, tmp_path / "sound.m4a")
    for name, contents in [("empty.mp4", ""), ("text.mp4", "hello"), ("list.mp4", "ffconcat version 1.0\nfile a.ts\n")]:
        (tmp_path / name).write_text(contents)
    for name in ("empty.mp4", "text.mp4", "list.mp4", "sound.m4a", "absent.mp4"):
        with pytest.raises(tiercel.Error, match=f"cannot read .*{name}"):
            VideoReader(tmp_path / name)
    with pytest.raises(tiercel.Error, match=r"must end in \.mp4"):
        VideoWriter(tmp_path / "a.gif")
    with pytest.raises(tiercel.Error, match="No such file"), VideoWriter(tmp_path / "absent/a.mp4") as video:
        video.write(FRAME, 0)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tiercel.Error, match="install ffmpeg"):
        VideoReader(tmp_path / "a.ts")
