"""The Segmenter, on tiny models with SAM2's tensors, against the same steps in NumPy and ONNX Runtime."""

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
from scenes import MEAN, STD, command, noise, resized

import tiercel
from tiercel.vision import Picture, Prompt, Segmenter

USUAL = ["high_res_feats_0", "high_res_feats_1", "image_embed", "mask_input", "has_mask_input"]
RUNTIMES = ["image_features_0", "image_features_1", "image_embeddings", "input_masks", "has_input_masks"]
PICTURE = noise(50, 70, 3)


def encoder(names: list[str]) -> bytes:
    outputs = ", ".join(f"float[1,1,8,8] {name}" for name in names[:3])
    return model(f"""(float[1,3,32,32] image) => ({outputs}) {{
        small = AveragePool<kernel_shape=[4,4], strides=[4,4]>(image)
        {", ".join(names[:3])} = Split<axis=1, num_outputs=3>(small) }}""")


def decoder(
    names: list[str], batch: object = "B", points: object = "P", masks: int = 3, resizes: bool = False
) -> bytes:
    """Every point bends the logits by its place, its label and its turn. Padding does nothing."""
    fine, middle, embed, mask, has_mask = names
    ending = 'sizes = Cast<to=7>(original_image_size)  masks = Resize<mode="linear", axes=[2,3]>(logits, , , sizes)'
    random = np.random.default_rng(masks)
    return model(
        f"""(float[1,1,8,8] {embed}, float[1,1,8,8] {fine}, float[1,1,8,8] {middle},
            float[{batch},{points},2] point_coords, {"int32" if resizes else "float"}[{batch},{points}] point_labels,
            float[{batch},1,8,8] {mask}, float[{batch}] {has_mask} {", int32[2] original_image_size" * resizes})
            => (float[{batch},{masks},H,W] masks, float[{batch},{masks}] iou_predictions) {{
        labels = Cast<to=1>(point_labels)  raised = Add(labels, one)  running = CumSum(raised, axis)
        weights = Mul(raised, running)  column = Unsqueeze(weights, last)  weighted = Mul(point_coords, column)
        summary = ReduceSum<keepdims=0>(weighted, second)
        angles = MatMul(summary, waves)  flat = Sin(angles)  bends = Reshape(flat, shape)
        turns = MatMul(summary, ratings)  iou_predictions = Cos(turns)
        gap = Sub({fine}, {middle})  seen = Add(gap, {embed})
        flag = Reshape({has_mask}, flag_shape)  earlier = Mul({mask}, flag)  logits = Sum(bends, seen, earlier)
        {ending if resizes else "masks = Identity(logits)"} }}""",
        one=np.float32(1), axis=np.int64(1), last=np.int64([2]), second=np.int64([1]),
        shape=np.int64([-1, masks, 8, 8]), flag_shape=np.int64([-1, 1, 1, 1]),
        waves=random.normal(0, 0.02, (2, masks * 64)).astype("f4"),
        ratings=random.normal(0, 0.02, (2, masks)).astype("f4"),
    )  # fmt: skip


def expected_segment(picture: Array, prompt: Prompt, masks: int = 3) -> tuple[Array, float, Array]:
    image = ((resized(picture, 32, 32, antialias=True) / 255 - MEAN) / STD).astype("f4").transpose(2, 0, 1)[None]
    features = onnxruntime.InferenceSession(encoder(USUAL)).run(None, {"image": image})
    box: Any = [] if prompt.box is None else np.reshape(prompt.box, (2, 2))
    points = [*box, *prompt.points, *prompt.background]
    labels = [2, 3][: len(box)] + [1] * len(prompt.points) + [0] * len(prompt.background)
    inputs = dict(zip(USUAL, features, strict=False)) | {
        "point_coords": np.float32([np.multiply(points or [(0, 0)], 32) / picture.shape[1::-1]]),
        "point_labels": np.float32([labels or [-1]]),
        "mask_input": np.zeros((1, 1, 8, 8), "f4") if prompt.mask is None else prompt.mask[None, None],
        "has_mask_input": np.float32([prompt.mask is not None]),
    }
    logits, scores = onnxruntime.InferenceSession(decoder(USUAL, masks=masks)).run(None, inputs)
    best = logits[0, scores.argmax()]
    return resized(best, *picture.shape[:2]), scores.max(), best


def check(segment: Any, picture: Array, prompt: Prompt, masks: int = 3) -> None:
    full, score, logits = expected_segment(picture, prompt, masks)
    assert_allclose(segment.logits.numpy(), logits, atol=1e-3)
    assert segment.score == pytest.approx(score, abs=1e-3)
    assert (segment.mask.dtype, segment.mask.shape) == (bool, full.shape)
    assert_array_equal(segment.mask[abs(full) > 1e-3], full[abs(full) > 1e-3] > 0)


@pytest.fixture
def files(tmp_path: Path) -> list[Path]:
    (tmp_path / "e.onnx").write_bytes(encoder(USUAL))
    (tmp_path / "d.onnx").write_bytes(decoder(USUAL))
    return [tmp_path / "e.onnx", tmp_path / "d.onnx"]


EARLIER = np.random.default_rng(1).normal(size=(8, 8)).astype("f4")
PROMPTS = [
    Prompt([(10, 20)]),
    Prompt([(60, 5), (3, 44)], [(30, 30)]),
    Prompt(box=(5, 6, 40, 45)),
    Prompt([(33, 8)]),
    Prompt([(20, 20)], [(9, 1)], (1, 2, 60, 30), EARLIER),
    Prompt(mask=EARLIER),
    Prompt([(50, 40)]),
]


@pytest.mark.parametrize("as_engines", [False, True])
@pytest.mark.parametrize(
    ("names", "form"),
    [(USUAL, {}), (USUAL, {"batch": 2, "masks": 1}), (RUNTIMES, {"resizes": True})],
    ids=["usual", "fixed", "resizing"],
)
def test_each_export_gives_the_same_masks(
    device: str, files: list[Path], names: list[str], form: dict[str, Any], as_engines: bool
) -> None:
    files[0].write_bytes(encoder(names))
    files[1].write_bytes(decoder(names, **form))
    segmenter = Segmenter(
        *(tiercel.build(file, device=device) if as_engines else file for file in files), device=device
    )
    for picture in (PICTURE, noise(61, 83, 3, seed=1)):
        segmenter.set_picture(picture)
        singly = [segmenter.predict(**vars(prompt)) for prompt in PROMPTS]
        for prompt, *segments in zip(PROMPTS, singly, segmenter.predict_batch(PROMPTS), strict=True):
            for segment in segments:
                check(segment, picture, prompt, form.get("masks", 3))


def test_pictures_and_results_come_in_many_forms(device: str, files: list[Path]) -> None:
    segmenter = Segmenter(*files, device=device)
    pinned = tiercel.Tensor(PICTURE.shape, np.uint8, device, pinned=True)
    tiercel.copy(pinned, PICTURE)
    on_device = tiercel.Tensor.from_numpy(PICTURE, device)
    for picture in (Picture(PICTURE[..., ::-1], "bgr"), pinned, on_device, Image.fromarray(PICTURE)):
        segmenter.set_picture(picture)
        first = segmenter.predict((10, 20))
        check(first, PICTURE, PROMPTS[0])
    check(segmenter.predict([(1, 2)], mask=first), PICTURE, Prompt([(1, 2)], mask=first.logits.numpy()))
    kept = segmenter.predict((10, 20), on_device=True).mask
    assert kept.device == segmenter.device
    assert_array_equal(kept.numpy(), first.mask)
    assert segmenter.predict_batch([]) == []
    many = segmenter.predict_batch(Prompt([(x, 9)]) for x in range(40))
    check(many[39], PICTURE, Prompt([(39, 9)]))


def test_all_masks_come_with_the_best_first(device: str, files: list[Path]) -> None:
    segmenter = Segmenter(*files, device=device)
    segmenter.set_picture(PICTURE)
    best, second, third = segmenter.predict_all((10, 20))
    check(best, PICTURE, PROMPTS[0])
    assert best.score > second.score > third.score
    for segment in (second, third):
        full = resized(segment.logits.numpy(), 50, 70)
        assert_array_equal(segment.mask[abs(full) > 1e-3], full[abs(full) > 1e-3] > 0)
        assert abs(segment.logits.numpy() - best.logits.numpy()).max() > 0.1


def test_only_a_decoder_that_masks_padding_gets_any(device: str, files: list[Path]) -> None:
    fixed = onnx.load_from_string(decoder(USUAL, 2, 5))
    onnx.save(fixed, files[1])
    segmenter = Segmenter(*files, device=device)
    segmenter.set_picture(PICTURE)
    with pytest.raises(tiercel.Error, match="takes 5, and padding would change its answer"):
        segmenter.predict((10, 20))
    onnx.helper.set_model_props(fixed, {"masks_padding": "1"})
    onnx.save(fixed, files[1])
    for source in (files[1], tiercel.build(files[1], device=device)):
        segmenter = Segmenter(files[0], source, device=device)
        segmenter.set_picture(PICTURE)
        for prompt, segment in zip(PROMPTS, segmenter.predict_batch(PROMPTS), strict=True):
            check(segment, PICTURE, prompt)


def test_mistakes_are_named(files: list[Path]) -> None:
    with pytest.raises(tiercel.Error, match="SAM2 decoder has no input 'point_coords'"):
        Segmenter(*files[::-1], device="cpu")
    files[1].write_bytes(decoder(USUAL, 1, 2))
    segmenter = Segmenter(*files, device="cpu")
    with pytest.raises(tiercel.Error, match="set_picture first"):
        segmenter.predict((1, 2))
    with pytest.raises(tiercel.Error, match=r"uint8 \[H, W, 3\]"):
        segmenter.set_picture(PICTURE / 255)
    segmenter.set_picture(PICTURE)
    for prompt, message in [
        (Prompt(), "needs a point"),
        (Prompt([(1, 2, 3)]), "pairs"),
        (Prompt([(1, np.nan)]), "finite"),
        (Prompt(box=(9, 9, 1, 1)), "inside out"),
        (Prompt(mask=np.zeros((50, 70), bool)), "its logits"),
        (PROMPTS[1], "at most 2"),
    ]:
        with pytest.raises(tiercel.Error, match=message):
            segmenter.predict_batch([PROMPTS[2], prompt])
    check(segmenter.predict(box=PROMPTS[2].box), PICTURE, PROMPTS[2])


def test_the_command(files: list[Path], tmp_path: Path) -> None:
    Image.fromarray(PICTURE).save(tmp_path / "é 1.png")
    command("build", files[0], "-o", tmp_path / "e.engine")
    start = ["segment", tmp_path / "é 1.png", "--encoder", tmp_path / "e.engine", "--decoder", files[1]]
    printed, _ = command(*start, "--box", "5,6,40,45", "--box", "1,1,9,9", "--output-dir", tmp_path / "out", "--json")
    report = json.loads((tmp_path / "out/segment.json").read_text())
    assert (report, len(report["segments"])) == (json.loads(printed), 2)
    full, score, _ = expected_segment(PICTURE, PROMPTS[2])
    mask = np.asarray(Image.open(tmp_path / "out/mask1.png"))
    assert_array_equal(mask[abs(full) > 1e-3], 255 * (full[abs(full) > 1e-3] > 0))
    assert (report["segments"][0]["area"], report["segments"][0]["score"]) == (
        (mask > 0).sum(),
        pytest.approx(score, abs=1e-3),
    )
    assert (np.asarray(Image.open(tmp_path / "out/overlay.png")) != PICTURE).any(2)[mask > 0].all()
    assert "--point or --box" in command(*start, status=2)[1]
    assert "X,Y" in command(*start, "--point", "3", status=2)[1]
    assert "outside the picture" in command(*start, "--point", "80,3", status=1)[1]
