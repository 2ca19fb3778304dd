"""The Tracker's bank, on tiny models whose answers depend on every memory and its age, against lists that grow."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scenes import MEAN, STD, command, noise, resized, resized_bytes
from tracker_models import write_tracker

import tiercel
from tiercel.vision import Prompt, Tracker, VideoReader, VideoWriter

FRAMES = [noise(5, 7, 3, seed=seed).repeat(10, 0).repeat(10, 1) for seed in range(24)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tracker(tmp_path_factory.mktemp("tracker"))


class Plain:
    """One object, with every frame's memory kept in a dict."""

    def __init__(self, folder):
        self.models = {path.stem[5:]: onnxruntime.InferenceSession(path) for path in folder.glob("*.onnx")}
        self.prompted, self.tracked = {}, {}

    def run(self, name, **inputs):
        session = self.models[name]
        results = session.run(None, {i.name: np.float32(inputs[i.name]) for i in session.get_inputs()})
        return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}

    def step(self, now, picture, prompt=None, corrects=False):
        seen = self.run("encoder", image=((resized_bytes(picture, 32, 32) / 255 - MEAN) / STD).transpose(2, 0, 1)[None])
        features, is_tracked = seen, prompt is None or corrects
        if is_tracked:
            prompted = sorted(self.prompted.items())[-4:]
            recent = [(now - t, kept) for t, kept in self.tracked.items() if t < now]
            memories = [(0, kept[0]) for _, kept in prompted] + [(age, kept[0]) for age, kept in recent if age <= 3]
            pointers = [(now - t, kept[1]) for t, kept in prompted] + [
                (age, kept[1]) for age, kept in recent if age <= 5
            ]
            lists = {
                "memory_ages": [[age for age, _ in memories]], "memories": [[x for _, x in memories]],
                "pointer_ages": [[age for age, _ in pointers]], "pointers": [[x for _, x in pointers]],
            }  # fmt: skip
            features = seen | {"image_embed": self.run("memory_attention", **seen, **lists)["features"]}
        if prompt is None:
            result = self.run("tracking_decoder", **features)
        else:
            box = [] if prompt.box is None else np.reshape(prompt.box, (2, 2))
            result = self.run(
                "prompted_decoder", **features,
                point_coords=[np.multiply([*box, *prompt.points, *prompt.background], 32) / picture.shape[1::-1]],
                point_labels=[[2, 3][: len(box)] + [1] * len(prompt.points) + [0] * len(prompt.background)],
                mask_input=np.zeros((1, 1, 8, 8)) if prompt.mask is None else prompt.mask[None, None],
                has_mask_input=[prompt.mask is not None],
            )  # fmt: skip
        memory = self.run("memory_encoder", **seen, **result, has_prompt=[[prompt is not None]])["memory"]
        (self.tracked if is_tracked else self.prompted)[now] = memory[0], result["pointer"][0]
        return result


def check(segment, result, picture):
    assert_allclose(segment.logits.numpy(), result["masks"][0, 0], atol=1e-3)
    assert segment.score == pytest.approx(result["iou_predictions"].item(), abs=1e-3)
    assert segment.visible == (result["object_score"].item() > 0)
    full = resized(result["masks"][0, 0], *picture.shape[:2])
    assert_array_equal(segment.mask[abs(full) > 1e-2], full[abs(full) > 1e-2] > 0)


def test_objects_come_and_go_and_are_corrected(device, folder):
    click, wrong = Prompt([(10, 20)]), Prompt(background=[(30, 9)])
    earlier = Prompt([(3, 4)], [(9, 9)], (1, 2, 60, 30), np.float32(noise(8, 8) / 100))
    prompts = {1: {7: click}, 3: {-2: Prompt(box=(5, 6, 40, 45))}, 6: {7: wrong}, 9: {7: earlier}}
    prompts |= {now: {7: Prompt([(now, now)])} for now in (13, 14, 16, 18)}
    corrections = {3: {-2: click}, 5: {7: earlier, 1: click}, 11: {1: wrong}}
    tracker, objects = Tracker(folder, device=device), {}
    for now, frame in enumerate(FRAMES):
        picture = np.zeros((40, 64, 3), np.uint8) if now == 8 else frame
        given = prompts.get(now, {})
        objects |= {number: Plain(folder) for number in given if number not in objects}
        segments = tracker.step(picture, given)
        assert set(segments) == set(objects)
        for number, plain in objects.items():
            check(segments[number], plain.step(now, picture, given.get(number), given.get(number) is wrong), picture)
            assert segments[number].visible == (now != 8)
        for number, prompt in corrections.get(now, {}).items():
            plain = objects.setdefault(number, Plain(folder))
            check(
                tracker.correct({number: prompt})[number],
                plain.step(now, picture, prompt, now in plain.tracked),
                picture,
            )
        if now == 12:
            tracker.remove(-2)
            del objects[-2]
    tracker.reset()
    plain = Plain(folder)
    check(tracker.step(FRAMES[0], {7: click})[7], plain.step(0, FRAMES[0], click), FRAMES[0])
    kept = tracker.step(FRAMES[1], on_device=True)[7]
    assert kept.mask.device == tracker.device
    assert_allclose(kept.logits.numpy(), plain.step(1, FRAMES[1])["masks"][0, 0], atol=1e-3)


def test_a_refused_call_changes_nothing(folder, tmp_path):
    with pytest.raises(tiercel.Error, match="export sam2 --video"):
        Tracker(tmp_path)
    tracker, plain, click = Tracker(folder, device="cpu"), Plain(folder), Prompt([(10, 20)])
    with pytest.raises(tiercel.Error, match="call step first"):
        tracker.correct({1: click})
    check(tracker.step(FRAMES[0], {1: click})[1], plain.step(0, FRAMES[0], click), FRAMES[0])
    for frame, prompts, message in [
        (FRAMES[1] / 255, {}, "uint8"),
        (FRAMES[1], {2: click, 3: Prompt()}, "needs a point"),
        (FRAMES[1], {2: Prompt(background=[(1, 1)])}, "no earlier frame"),
        (FRAMES[1], {"car": click}, "object's number"),
        (FRAMES[1], [click], "a dict"),
        (FRAMES[1], dict.fromkeys(range(70), click), "up to 64 objects"),
    ]:
        with pytest.raises(tiercel.Error, match=message):
            tracker.step(frame, prompts)
    with pytest.raises(tiercel.Error, match="no object 5"):
        tracker.remove(5)
    (segment,) = tracker.step(FRAMES[1]).values()
    check(segment, plain.step(1, FRAMES[1]), FRAMES[1])


def lines_of(path: Path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_command_on_a_folder(folder, tmp_path):
    (tmp_path / "in").mkdir()
    for number, frame in enumerate(FRAMES[:11]):
        Image.fromarray(frame).save(tmp_path / "in" / f"f{number}.png")
    start = ["track", tmp_path / "in", "--model", folder, "--output-dir", tmp_path]
    command(*start, "--point", "10,20", "--box", "4@2:5,6,40,45", "--background", "1@3:30,9", "--masks")
    lines = lines_of(tmp_path / "tracks.jsonl")
    assert [Path(line["file"]).stem for line in lines] == [f"f{number}" for number in range(11)]
    assert [[entry["object"] for entry in line["objects"]] for line in lines] == [[1]] * 2 + [[1, 4]] * 9
    plain, prompts = Plain(folder), {0: Prompt([(10, 20)]), 3: Prompt(background=[(30, 9)])}
    for now, line in enumerate(lines):
        result, entry = plain.step(now, FRAMES[now], prompts.get(now), now == 3), line["objects"][0]
        assert entry["score"] == pytest.approx(result["iou_predictions"].item(), abs=1e-3)
        mask = np.asarray(Image.open(entry["mask"])) > 0
        assert entry["area"] == mask.sum() == pytest.approx((resized(result["masks"][0, 0], 50, 70) > 0).sum(), abs=3)
        assert (np.asarray(Image.open(tmp_path / "tracks" / f"f{now}.png")) != FRAMES[now]).any(2)[mask].all()
    assert "--point or --box" in command(*start, status=2)[1]
    assert "which object" in command(*start, "--box", "1,1,5,5", "--box", "2,2,6,6", "--point", "3,3", status=2)[1]
    assert "outside the picture" in command(*start, "--point", "80,3", status=1)[1]
    assert "only 11 frames" in command(*start, "--point", "1@11:8,3", status=1)[1]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_the_command_on_a_video(folder, tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as video:
        for number, frame in enumerate(FRAMES):
            video.write(frame, number / 10)
    flags = ["--model", folder, "--point", "10,20", "--output-dir", tmp_path]
    printed, _ = command("track", tmp_path / "a.mp4", *flags, "--max-frames", 9, "--json")
    assert printed == (tmp_path / "tracks.jsonl").read_text()
    times = [line["seconds"] for line in lines_of(tmp_path / "tracks.jsonl")]
    assert times == [frame.seconds for frame in VideoReader(tmp_path / "tracks.mp4")] == [n / 10 for n in range(9)]
    assert "destroy an input" in command("track", tmp_path / "tracks.mp4", *flags, status=1)[1]
