"""The Matcher: on tiny models of each form, with its classical model, and with trained XFeat and LighterGlue."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from samples import Array, model
from scenes import command, corpus_file, noise, resized

import tiercel
from tiercel.vision import Matcher, read_picture

CONSTANTS = {f"n{i}": np.int64([i]) for i in range(4)} | {"none": np.int64(-1), "dim": np.float32(0.1)}
# Every bright pixel is a keypoint, and its brightness describes it.
EXTRACTOR = model(
    """(float[1,1,H,W] image) => (int64[1,N,2] keypoints, float[1,N] scores, float[1,N,1] descriptors) {
    bright = Greater(image, dim)  found = NonZero(bright)  places = Transpose(found)
    xy = Gather<axis=1>(places, order)  keypoints = Unsqueeze(xy, n0)
    values = GatherND(image, places)  scores = Unsqueeze(values, n0)  descriptors = Unsqueeze(scores, n2) }""",
    order=np.int64([3, 2]), **CONSTANTS,
)  # fmt: skip


def matcher_model(form: str, count: object = "N") -> bytes:
    """Pairs equal descriptors. A match's score is the sum of its first keypoint's normalised coordinates."""
    other = count if form == "fixed" else "M"
    outputs, ending = f"int64[1,{count}] matches0, float[1,{count}] mscores0", (
        "matches0 = Where(valid, partner, none)  mscores0 = Identity(sums)")  # fmt: skip
    if form == "newer":
        outputs, ending = "int64[S,2] matches0, float[S] mscores0", (
            """found = NonZero(valid)  places = Transpose(found)  left = Gather<axis=1>(places, n1)
            others = GatherND(partner, places)  right = Unsqueeze(others, n1)
            matches0 = Concat<axis=1>(left, right)  mscores0 = GatherND(sums, places)""")  # fmt: skip
    return model(
        f"""(float[1,{count},2] kpts0, float[1,{other},2] kpts1, float[1,{count},1] desc0, float[1,{other},1] desc1)
        => ({outputs}) {{
        row = Transpose<perm=[0,2,1]>(desc1)  gap = Sub(desc0, row)  distance = Abs(gap)
        partner = ArgMin<axis=2, keepdims=0>(distance)  least = ReduceMin<keepdims=0>(distance, n2)
        valid = Less(least, close)  sums = ReduceSum<keepdims=0>(kpts0, n2)  {ending} }}""",
        close=np.float32(0.01), **CONSTANTS,
    )  # fmt: skip


# The two brightest pixels of each picture, paired by rank.
PIPELINE = model(
    """(float[B,1,64,96] images) => (int64[B,2,2] keypoints, int64[S,3] matches, float[S] mscores) {
    flat = Flatten(images)  values, positions = TopK(flat, n2)  position = Unsqueeze(positions, n2)
    x = Mod(position, width)  y = Div(position, width)  keypoints = Concat<axis=2>(x, y)
    least = ReduceMin<keepdims=0>(values, n0)  valid = Greater(least, dim)
    matches = Compress<axis=0>(pairs, valid)  mscores = Compress(least, valid) }""",
    width=np.int64(96), pairs=np.int64([[0, 0, 0], [0, 1, 1]]), **CONSTANTS,
)  # fmt: skip


def dots(scale: int, *entries: tuple[int, int, int]) -> Array:
    picture = np.zeros((64, 96), np.uint8)
    for x, y, brightness in entries:
        picture[y, x] = brightness
    return picture.repeat(scale, 0).repeat(scale, 1)


FIRST = dots(1, (10, 5, 250), (70, 20, 50), (30, 40, 200))
SECOND = dots(2, (50, 8, 200), (12, 60, 250))


@pytest.mark.parametrize("form", ["older", "newer", "fixed", "pipeline"])
def test_each_form_gives_matches_in_the_original_pixels(device: str, tmp_path: Path, form: str) -> None:
    if form == "pipeline":
        (tmp_path / "p.onnx").write_bytes(PIPELINE)
        matcher = Matcher(pipeline=tmp_path / "p.onnx", device=device)
    else:
        (tmp_path / "e.onnx").write_bytes(EXTRACTOR)
        proto = onnx.load_from_string(matcher_model(form, 4 if form == "fixed" else "N"))
        onnx.helper.set_model_props(proto, {"masks_padding": "1"} if form == "fixed" else {})
        glue = tiercel.build(proto.SerializeToString(), device=device)
        matcher = Matcher(tmp_path / "e.onnx", glue, longest_side=96)
    reused = FIRST.copy()
    kept = matcher.extract(reused)
    reused[:] = 0
    for first, second in [(kept, dots(1)), (dots(1), SECOND), (dots(1), dots(1)), (kept, dots(1, (3, 3, 20)))]:
        matches = matcher.match(first, second)
        assert (len(matches), matches.first.shape, matches.second.shape) == (0, (0, 2), (0, 2))
    for first in (kept, FIRST):
        matches = matcher.match(first, SECOND)
        assert_array_equal(matches.first, [(10, 5), (30, 40)])
        assert_array_equal(matches.second, [(24.5, 120.5), (100.5, 16.5)])
    if form != "pipeline":
        assert_allclose(matches.scores, ((matches.first - (48, 32)) / 48).sum(1), atol=1e-6)
        assert_array_equal(kept.keypoints, [(10, 5), (70, 20), (30, 40)])


def test_mistakes_are_named() -> None:
    extractor, glue = (tiercel.build(source, device="cpu") for source in (EXTRACTOR, matcher_model("fixed", 2)))
    with pytest.raises(tiercel.Error, match="an extractor with a matcher"):
        Matcher(extractor)
    with pytest.raises(tiercel.Error, match="extractor has no input 'image'"):
        Matcher(glue, extractor)
    with pytest.raises(tiercel.Error, match="built for fp32"):
        Matcher(extractor, glue, precision="fp16")
    with pytest.raises(tiercel.Error, match="found 3 keypoints, but the matcher takes 2"):
        Matcher(extractor, glue).extract(FIRST)
    with pytest.raises(tiercel.Error, match="takes 2, and padding would change its answer"):
        Matcher(extractor, glue).extract(dots(1, (10, 5, 250)))
    with pytest.raises(tiercel.Error, match="another Matcher"):
        Matcher(extractor, glue).match(Matcher(extractor, glue).extract(dots(1)), dots(1))


def test_the_command_with_the_classical_model(device: str, tmp_path: Path) -> None:
    scene = noise(20, 30, 3).repeat(9, 0).repeat(9, 1)
    Image.fromarray(scene[:160, :240]).save(tmp_path / "a.png")
    Image.fromarray(scene[7:, 14:]).save(tmp_path / "b é.JPG", quality=95)
    Image.new("L", (3, 2), 90).save(tmp_path / "flat.png")
    flags = ["--device", device, "--output-dir", tmp_path]
    command("match", tmp_path / "a.png", tmp_path / "b é.JPG", *flags)
    matches = json.loads((tmp_path / "matches.json").read_text())["matches"]
    errors = np.array([np.subtract(match["first"], match["second"]) - (14, 7) for match in matches])
    assert len(matches) > 50
    assert (np.hypot(*errors.T) <= 3).mean() > 0.95
    assert Image.open(tmp_path / "matches.png").size == (240 + 8 + 256, 173)
    assert json.loads(command("match", tmp_path / "a.png", tmp_path / "flat.png", *flags, "--json")[0])["matches"] == []
    assert "--matcher" in command("match", "a", "b", "--extractor", "e", status=2)[1]


def count_right(first: Array, second: Array, homography: Array) -> int:
    mapped = np.column_stack([first, np.ones(len(first))]) @ homography.T
    return int((np.linalg.norm(mapped[:, :2] / mapped[:, 2:] - second, axis=1) <= 3).sum())


def match_with_the_peer(files: list[Path], pictures: list[Array]) -> list[Array]:
    extractor, glue = map(onnxruntime.InferenceSession, files)
    inputs: dict[str, Any] = {}
    originals = []
    for side, picture in enumerate(pictures):
        image = (resized(picture, 640, 360, picture.shape[1] > 720) / 255).astype("f4").transpose(2, 0, 1)[None]
        keypoints, descriptors = extractor.run(["keypoints", "descriptors"], {"images": image})
        inputs |= {f"kpts{side}": np.float32((keypoints[None] - (180, 320)) / 320), f"desc{side}": descriptors[None]}
        originals.append((keypoints + 0.5) * picture.shape[1::-1] / (360, 640) - 0.5)
    pairs = glue.run(["matches"], inputs)[0]
    return [originals[side][pairs[:, side]] for side in (0, 1)]


@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.gpu)])
def test_trained_models_find_as_many_right_matches_as_the_peer(device: str, precision: str) -> None:
    files = [corpus_file("models/xfeat_1024_640x360.onnx"), corpus_file("models/lighterglue_l3.onnx")]
    matcher = Matcher(*files, device=device, precision=precision)
    homography = np.array([[0.95, -0.1, 30], [0.1, 0.97, -15], [6e-5, -4e-5, 1]])
    inverse = (np.linalg.inv(homography) / np.linalg.inv(homography)[2, 2]).ravel()[:8].tolist()
    for name in ("astronaut.png", "chelsea.png", "coffee.png", "road_a.jpg", "road_b.jpg"):
        first = read_picture(corpus_file(f"images/{name}"))
        warped = Image.fromarray(first).transform(
            first.shape[1::-1], Image.Transform.PERSPECTIVE, inverse, Image.Resampling.BICUBIC
        )
        matches = matcher.match(first, warped)
        right = count_right(matches.first, matches.second, homography)
        peers = count_right(*match_with_the_peer(files, [first, np.asarray(warped)]), homography)
        print(f"{name} on {device} in {precision}: {right} right matches, and the peer {peers}")
        assert right >= 0.98 * peers > 50
