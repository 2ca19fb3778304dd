"""Exported models through the pipelines, against transformers.

The weights are seeded. SAM2_WEIGHTS may name a folder or a Hugging Face model to use instead of the small SAM2.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from samples import Array
from scenes import MEAN, STD, corpus_file, noise, resized, resized_bytes

import tiercel
from tiercel.export.__main__ import main as export
from tiercel.vision import Detector, Matcher, Prompt, Segmenter, Tracker, read_picture

torch = pytest.importorskip("torch", reason="needs the extra `export`")
transformers = pytest.importorskip("transformers", reason="needs the extra `export`")


def seeded(model: Any, conv_gain: float = 1) -> Any:
    """transformers' own initial weights are so small that every input gives the same output."""
    generator = torch.Generator().manual_seed(0)
    for weights in model.requires_grad_(False).parameters():
        if weights.ndim > 1:
            weights.normal_(
                0, (conv_gain if weights.ndim == 4 else 1) * weights[0].numel() ** -0.5, generator=generator
            )
    return model.eval()


def small_sam(for_video: bool = False) -> Any:
    config = transformers.Sam2VideoConfig(image_size=256) if for_video else transformers.Sam2Config()
    backbone = config.vision_config.backbone_config
    backbone.blocks_per_stage, backbone.global_attention_blocks = [1, 1, 2, 1], [3]
    config.prompt_encoder_config.image_size = 256
    config.vision_config.backbone_feature_sizes = [[64, 64], [32, 32], [16, 16]]
    torch.manual_seed(0)
    if not for_video:
        return seeded(transformers.Sam2Model(config))
    config.memory_attention_rope_feat_sizes, config.memory_attention_num_layers = [16, 16], 2
    config.max_object_pointers_in_encoder = 8
    return seeded(transformers.Sam2VideoModel(config))


@pytest.fixture(scope="module")
def sam(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Array, list[tuple[Prompt, Array]]]:
    """The exported files' folder, a picture, and prompts with transformers' masks."""
    folder = tmp_path_factory.mktemp("sam")
    if source := os.environ.get("SAM2_WEIGHTS"):
        picture = read_picture(corpus_file("images/coffee.png"))
    else:
        small_sam().save_pretrained(source := str(folder))
        picture = resized(noise(8, 12, 3), 400, 600).astype(np.uint8)
    assert export(["sam2", source, "-o", str(folder)]) == 0
    model = transformers.Sam2Model.from_pretrained(source).eval().requires_grad_(False)
    side = model.prompt_encoder.input_image_size
    image = ((resized(picture, side, side, antialias=True) / 255 - MEAN) / STD).transpose(2, 0, 1)[None]
    features = model.get_image_embeddings(torch.tensor(image, dtype=torch.float32))
    scale = torch.tensor([side / 600, side / 400])

    def answer(**prompt: Any) -> tuple[Array, Array]:
        outputs = model(image_embeddings=features, **prompt)
        logits = outputs.pred_masks[0, :, outputs.iou_scores.argmax()][None]
        return (torch.nn.functional.interpolate(logits, (400, 600), mode="bilinear") > 0).numpy()[0, 0], logits

    points = torch.tensor([[[[290.0, 150], [150, 300]]]]) * scale
    click, logits = answer(input_points=points[:, :, :1])
    refined = answer(input_points=points, input_labels=torch.tensor([[[1, 0]]]), input_masks=logits)[0]
    boxed = answer(input_boxes=torch.tensor([[[170.0, 15, 412, 310]]]) * scale.repeat(2))[0]
    return folder, picture, [
        (Prompt([(290, 150)]), click),
        (Prompt([(290, 150)], [(150, 300)], mask=logits.numpy()[0, 0]), refined),
        (Prompt(box=(170, 15, 412, 310)), boxed),
    ]  # fmt: skip


@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.99), pytest.param("fp16", 0.97, marks=pytest.mark.gpu)])
def test_sam2_gives_transformers_masks(sam: Any, device: str, precision: str, least: float) -> None:
    folder, picture, cases = sam
    segmenter = Segmenter(
        folder / "sam2_encoder.onnx", folder / "sam2_decoder.onnx", device=device, precision=precision
    )
    segmenter.set_picture(picture)
    for prompt, expected in cases:
        mask = segmenter.predict(**vars(prompt)).mask
        overlap = (mask & expected).sum() / (mask | expected).sum()
        print(f"{device} in {precision}: IoU {overlap:.5f} on a mask of {expected.mean():.1%}")
        assert 0.001 < expected.mean() < 0.999
        assert overlap >= least


def test_sam2_takes_a_batch(sam: Any, device: str) -> None:
    folder, picture, _ = sam
    engines = (tiercel.build(folder / f"sam2_{part}.onnx", device=device) for part in ("encoder", "decoder"))
    segmenter = Segmenter(*engines)
    segmenter.set_picture(picture)
    prompts = [Prompt([(100 * x, 150)]) for x in (1, 2, 3)]
    for prompt, segment in zip(prompts, segmenter.predict_batch(prompts), strict=True):
        assert_allclose(segment.logits.numpy(), segmenter.predict(prompt.points).logits.numpy(), atol=1e-2)


def test_sam2_with_fixed_points_masks_its_padding(sam: Any, device: str, tmp_path: Path) -> None:
    folder, picture, cases = sam
    assert export(["sam2", os.environ.get("SAM2_WEIGHTS", str(folder)), "-o", str(tmp_path), "--points", "6"]) == 0
    encoder = tiercel.build(folder / "sam2_encoder.onnx", device=device)
    fixed, free = (Segmenter(encoder, place / "sam2_decoder.onnx") for place in (tmp_path, folder))
    fixed.set_picture(picture)
    free.set_picture(picture)
    for prompt in [*(prompt for prompt, _ in cases), Prompt(mask=cases[1][0].mask)]:
        assert_allclose(*(one.predict(**vars(prompt)).logits.numpy() for one in (fixed, free)), atol=1e-2)


def test_the_tracker_follows_transformers(device: str, tmp_path: Path) -> None:
    model = small_sam(for_video=True)
    scene = resized(noise(8, 16, 3), 200, 400).astype(np.uint8)
    frames = [scene[:, 8 * now : 8 * now + 300] if now != 6 else scene[:, :300] // 8 for now in range(11)]
    model.save_pretrained(tmp_path)
    assert export(["sam2", str(tmp_path), "-o", str(tmp_path), "--video"]) == 0
    tracker = Tracker(tmp_path, device=device)
    # transformers lets one object's prompt change the others' memories, so each has a session of its own.
    sessions: dict[int, Any] = {}

    def answer(number: int, now: int, prompt: Prompt | None) -> Any:
        session = sessions.setdefault(number, transformers.Sam2VideoInferenceSession(dtype=torch.float32))
        if prompt is not None:
            box = [] if prompt.box is None else np.reshape(prompt.box, (2, 2))
            points = np.float32([[[*box, *prompt.points, *prompt.background]]]) * np.float32([256 / 300, 256 / 200])
            labels = [2, 3][: len(box)] + [1] * len(prompt.points) + [0] * len(prompt.background)
            inputs = {"point_coords": torch.tensor(points), "point_labels": torch.tensor([[labels]])}
            session.add_point_inputs(session.obj_id_to_idx(number), now, inputs)
            session.obj_with_new_inputs = [number]
        image = (resized_bytes(frames[now], 256, 256) / 255 - MEAN) / STD
        return model(session, now, torch.tensor(image.transpose(2, 0, 1), dtype=torch.float32))

    def check(segment: Any, expected: Any) -> None:
        logits = expected.pred_masks[0, 0].numpy()
        assert segment.visible == (expected.object_score_logits.item() > 0)
        # transformers rounds its memories to bfloat16.
        assert np.linalg.norm(segment.logits.numpy() - logits) < 0.01 * np.linalg.norm(logits)
        seen.add(segment.visible)

    seen: set[bool] = set()
    prompts = {
        0: {1: Prompt([(150, 100)])},
        2: {2: Prompt(box=(30, 40, 200, 150))},
        4: {1: Prompt([(9, 9)], [(99, 9)])},
    }
    for now, frame in enumerate(frames):
        for number, segment in tracker.step(frame, prompts.get(now)).items():
            check(segment, answer(number, now, prompts.get(now, {}).get(number)))
        if now == 8:
            correction = Prompt(background=[(100, 100)])
            check(tracker.correct({2: correction})[2], answer(2, now, correction))
    assert seen == {True, False}


@pytest.mark.parametrize("kind", ["detr", "rtdetr"])
def test_the_detector_gives_transformers_boxes(device: str, tmp_path: Path, kind: str) -> None:
    stages = ["stage4"] if kind == "detr" else ["stage2", "stage3", "stage4"]
    small = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [1] * 4, "out_features": stages}
    common = {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "num_queries": 12,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
    }
    common["id2label"] = dict(enumerate(["cat", "dog", "emu"]))
    torch.manual_seed(0)
    if kind == "detr":
        config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(**small), **common)
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 160})
    else:
        config = transformers.RTDetrConfig(
            backbone_config=transformers.RTDetrResNetConfig(**small), encoder_in_channels=[16, 32, 64],
            encoder_hidden_dim=32, decoder_in_channels=[32] * 3, **common,
        )  # fmt: skip
        processor = transformers.RTDetrImageProcessor(size={"height": 96, "width": 128})
    model = seeded(transformers.AutoModelForObjectDetection.from_config(config))
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    assert export(["detr", str(tmp_path), "-o", str(tmp_path)]) == 0
    detector = Detector(tmp_path / f"{kind}.onnx", device=device, threshold=0)
    for height, width in [(200, 300), (310, 140), (96, 130)]:
        picture = resized(noise(8, 12, 3, seed=height), height, width).astype(np.uint8)
        outputs = model(**processor(picture, return_tensors="pt"))
        (expected,) = processor.post_process_object_detection(outputs, 0, [(height, width)])
        found = detector.detect(picture)
        rows = np.column_stack(
            [expected["boxes"].numpy().clip(0, [width, height] * 2), 100 * expected["scores"], expected["labels"]]
        )
        distances = abs(np.column_stack([found.boxes, 100 * found.scores, found.classes])[:, None] - rows).max(2)
        assert distances.shape == (12, 12)
        assert max(distances.min(0).max(), distances.min(1).max()) < 0.05
        assert found.names == [config.id2label[number] for number in found.classes]


@pytest.mark.parametrize("flags", ["--max-keypoints 100", "--keypoints 100 --size 160x120"])
def test_superpoint_and_lightglue_give_transformers_matches(
    device: str, tmp_path: Path, flags: str, capsys: pytest.CaptureFixture[str]
) -> None:
    # transformers removes no border on the right or at the bottom, and the export does.
    detector = transformers.SuperPointConfig(max_keypoints=100, border_removal_distance=0)
    config = transformers.LightGlueConfig(
        keypoint_detector_config=detector, num_hidden_layers=2, depth_confidence=1.0, width_confidence=1.0,
        filter_threshold=1e-5,
    )  # fmt: skip
    model = seeded(transformers.LightGlueForKeypointMatching(config), conv_gain=2**0.5)
    model.save_pretrained(tmp_path)
    assert export(["lightglue", str(tmp_path), "-o", str(tmp_path), *flags.split()]) == 0
    assert "non-commercial" in capsys.readouterr().out
    assert "non-commercial" in onnx.load(tmp_path / "superpoint.onnx").metadata_props[0].value

    scene = noise(128, 176)
    pictures = [scene[:120, :160], scene[8:, 16:]]
    outputs = model(torch.tensor(np.float32(pictures) / 255)[None, :, None].repeat(1, 1, 3, 1, 1))
    keypoints, partners = (
        (outputs.keypoints[0] * torch.tensor([160, 120])).round().numpy(),
        outputs.matches[0, 0].numpy(),
    )
    expected = {
        (*keypoints[0, i], *keypoints[1, partners[i]]): outputs.matching_scores[0, 0, i].item()
        for i in np.flatnonzero(partners >= 0)
    }
    matches = Matcher(tmp_path / "superpoint.onnx", tmp_path / "lightglue.onnx", device=device).match(*pictures)
    found = {(*a, *b): score for a, b, score in zip(matches.first, matches.second, matches.scores, strict=True)}
    assert len(expected) >= 5
    assert found == pytest.approx(expected, rel=1e-2)


def test_lightglue_with_fixed_keypoints_masks_its_padding(tmp_path: Path) -> None:
    config = transformers.LightGlueConfig(num_hidden_layers=2, filter_threshold=1e-5)
    seeded(transformers.LightGlueForKeypointMatching(config)).save_pretrained(tmp_path)
    random = np.random.default_rng(0)
    shapes = {"kpts0": (1, 9, 2), "kpts1": (1, 12, 2), "desc0": (1, 9, 256), "desc1": (1, 12, 256)}
    inputs = {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    padded = {name: np.pad(x, [(0, 0), (0, 20 - x.shape[1]), (0, 0)]) for name, x in inputs.items()}
    results = []
    for flag, given in [("--max-keypoints", inputs), ("--keypoints", padded)]:
        assert export(["lightglue", str(tmp_path), "-o", str(tmp_path), flag, "20"]) == 0
        results.append(tiercel.build(tmp_path / "lightglue.onnx").create_context().infer(given))
    free, fixed = results
    assert (free["matches0"] >= 0).any()
    assert fixed["matches0"][0].tolist() == free["matches0"][0].tolist() + [-1] * 11
    assert_allclose(fixed["mscores0"][:, :9], free["mscores0"], rtol=1e-3)


def test_superpoint_alone_and_wrong_sources(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    seeded(transformers.SuperPointForKeypointDetection(transformers.SuperPointConfig())).save_pretrained(tmp_path)
    assert export(["superpoint", str(tmp_path), "-o", str(tmp_path)]) == 0
    context = tiercel.build(tmp_path / "superpoint.onnx").create_context()
    keypoints = context.infer({"image": noise(1, 1, 64, 80) / 255})["keypoints"][0]
    assert len(keypoints) > 10
    assert (keypoints >= 4).all()
    assert (keypoints < (76, 60)).all()
    for source, message in [(tmp_path, "is not a LightGlue"), (tmp_path / "absent", "cannot load")]:
        assert export(["lightglue", str(source), "-o", str(tmp_path)]) == 1
        assert message in capsys.readouterr().err
