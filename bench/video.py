"""The Tracker and the Detector against transformers, and their speed and memory. It needs the extra `export`.

python bench/video.py track VIDEO [--weights NAME] [--frames 60] [--device cuda]
python bench/video.py detect [IMAGE ...] [--weights NAME] [--device cuda]

Without --weights, the models have their real sizes and seeded weights.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import tiercel
from tiercel.export.__main__ import main as export
from tiercel.vision import Detector, Picture, Prompt, Tracker, VideoReader, read_picture

BOXES = {1: (0.0, 0.54, 0.043, 0.678), 2: (0.425, 0.555, 0.46, 0.602)}
"""As shares of the frame: two cars in the clip solidWhiteRight.mp4 of udacity/CarND-LaneLines-P1."""


def median_milliseconds(call: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[runs // 5 :])


def pinned(pixels: Any, device: str) -> tiercel.Tensor:
    tensor = tiercel.Tensor(pixels.shape, np.uint8, device, pinned=True)
    tiercel.copy(tensor, np.ascontiguousarray(pixels))
    return tensor


def in_1080p(pixels: Any) -> Any:
    return pixels[np.arange(1080) * pixels.shape[0] // 1080][:, np.arange(1920) * pixels.shape[1] // 1920]


def seeded(model: Any, conv_gain: float = 1) -> Any:
    generator = torch.Generator().manual_seed(0)
    for weights in model.requires_grad_(False).parameters():
        if weights.ndim > 1:
            weights.normal_(
                0, (conv_gain if weights.ndim == 4 else 1) * weights[0].numel() ** -0.5, generator=generator
            )
    return model.eval()


def read_frames(video: str, count: int) -> list[Any]:
    if shutil.which("ffmpeg"):
        return [frame.pixels for frame in itertools.islice(VideoReader(video), count)]
    import cv2  # noqa: PLC0415

    capture = cv2.VideoCapture(video)
    return [capture.read()[1][..., ::-1].copy() for _ in range(count)]


def box_of(number: int, frame: Any) -> Any:
    return np.multiply(BOXES[number], 2 * frame.shape[1::-1])


def track(tracker: Tracker, frames: Any) -> Any:
    prompts = {number: Prompt(box=box_of(number, frames[0])) for number in BOXES}
    steps = (tracker.step(frame, {} if now else prompts) for now, frame in enumerate(frames))
    return np.array([[segment.mask for segment in step.values()] for step in steps])


def track_with_transformers(model: Any, frames: Any, device: str) -> Any:
    torch.backends.cudnn.allow_tf32 = False
    processor = transformers.Sam2VideoProcessor(
        transformers.Sam2ImageProcessor(), transformers.Sam2VideoVideoProcessor()
    )
    session = processor.init_video_session(inference_device=device, dtype=torch.float32)
    size = frames[0].shape[:2]
    boxes = [[box_of(number, frames[0]).tolist() for number in BOXES]]
    processor.add_inputs_to_inference_session(session, 0, list(BOXES), input_boxes=boxes, original_size=size)
    masks = []
    for frame in frames:
        pixels = processor(images=frame, return_tensors="pt").pixel_values[0].to(device)
        logits = model.to(device)(session, frame=pixels).pred_masks
        masks.append(processor.post_process_masks([logits], [size])[0][:, 0].cpu().numpy())
    return np.array(masks)


def compare(what: str, masks: Any, expected: Any) -> None:
    both, either = (masks & expected).sum((2, 3)), (masks | expected).sum((2, 3))
    overlaps = both[either > 0] / either[either > 0]
    print(
        f"{what}: mean IoU {overlaps.mean():.4f}, least {overlaps.min():.4f}, over {overlaps.size} masks that cover "
        f"{expected.mean():.2%}",
        flush=True,
    )


def megabytes_in_use() -> str:
    free, total = torch.cuda.mem_get_info()
    host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return f"host {host / 1e6:.1f} MB, GPU {(total - free) / 1e6:.1f} MB"


def check_tracker(video: str, weights: str | None, count: int, device: str, folder: Path) -> None:
    frames = read_frames(video, count)
    if weights is None:
        torch.manual_seed(0)
        model = seeded(transformers.Sam2VideoModel(transformers.Sam2VideoConfig()))
        model.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(20)  # So that the objects are there.
        model.save_pretrained(weights := str(folder))
    if export(["sam2", weights, "--video", "-o", str(folder)]) != 0:
        raise SystemExit(1)
    exact = track(Tracker(folder, device=device), frames)
    model = transformers.Sam2VideoModel.from_pretrained(weights, dtype=torch.float32).eval()
    compare("fp32 against transformers", exact, track_with_transformers(model, frames, device))
    if device == "cpu":
        return
    tracker = Tracker(folder, device=device, precision="fp16")
    compare("fp16 against fp32", track(tracker, frames), exact)

    tracker.reset()
    large = [pinned(in_1080p(frame), device) for frame in frames[:20]]
    in_turn = itertools.cycle(large + large[::-1])
    tracker.step(next(in_turn), {1: Prompt(box=box_of(2, in_1080p(frames[0])))})
    for done in range(500, 2001, 500):
        each = median_milliseconds(lambda: tracker.step(next(in_turn)), 500)
        print(f"one object from pinned 1080p, after {done} frames: {each:.3f} ms a frame; {megabytes_in_use()}")


def overlaps_of(first: Any, second: Any) -> Any:
    shared = (np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])).clip(0)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    return shared.prod(2) / (areas[0][:, None] + areas[1] - shared.prod(2))


def compare_detr(images: list[str], weights: str, device: str, folder: Path) -> None:
    if export(["detr", weights, "-o", str(folder)]) != 0:
        raise SystemExit(1)
    detector = Detector(next(folder.glob("*detr.onnx")), device=device)
    model = transformers.AutoModelForObjectDetection.from_pretrained(weights).eval().requires_grad_(False)
    processor = transformers.AutoImageProcessor.from_pretrained(weights)
    for image in images:
        pixels = read_picture(image)
        outputs = model(**processor(pixels, return_tensors="pt"))
        (expected,) = processor.post_process_object_detection(outputs, 0.5, [pixels.shape[:2]])
        found = detector.detect(pixels)
        is_alike = expected["labels"].numpy()[:, None] == found.classes
        best = (overlaps_of(expected["boxes"].numpy(), found.boxes) * is_alike).max(1, initial=0)
        print(
            f"{image}: {len(found)} boxes for transformers' {len(best)}, least IoU {best.min(initial=1):.4f}",
            flush=True,
        )


class _LikeYolo(torch.nn.Module):  # type: ignore[misc]
    """A small network with the input and the output of YOLOv8."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3, 16, 32, 64, 128, 256]
        self.stages = torch.nn.ModuleList(torch.nn.Conv2d(a, b, 3, 2, 1) for a, b in itertools.pairwise(widths))
        self.heads = torch.nn.ModuleList(torch.nn.Conv2d(width, 84, 1) for width in widths[3:])

    def forward(self, x: Any) -> Any:
        maps = [x := torch.nn.functional.silu(stage(x)) for stage in self.stages][2:]
        rows = torch.cat([head(y).flatten(2) for head, y in zip(self.heads, maps, strict=True)], 2).sigmoid()
        return torch.cat([rows[:, :2] * 640, rows[:, 2:4] * 100, rows[:, 4:]], 1)


def time_detector(device: str, folder: Path) -> None:
    path, precision, runs = folder / "yolo.onnx", "fp32" if device == "cpu" else "fp16", 20 if device == "cpu" else 1000
    network = seeded(_LikeYolo(), conv_gain=2)
    torch.onnx.export(
        network, torch.zeros(1, 3, 640, 640), path, input_names=["images"], opset_version=17, dynamo=False
    )
    context = tiercel.build(path, device=device, precision=precision).create_context()
    context.bind("images", tiercel.Tensor.from_numpy(np.zeros((1, 3, 640, 640), np.float32), device))
    alone = median_milliseconds(lambda: context.enqueue().wait(), runs)
    print(f"a network like YOLOv8, alone: {alone:.3f} ms")

    random = np.random.default_rng(0)
    for form, shape in {"rgb": (1080, 1920, 3), "nv12": (1620, 1920)}.items():
        picture = Picture(pinned(random.integers(0, 256, shape, np.uint8), device), form)
        options: dict[str, Any] = {"layout": "yolov8", "device": device, "precision": precision}
        # A threshold that lets a hundred boxes into NMS, as a busy scene does.
        threshold = Detector(path, threshold=0, iou=1, max_detections=100, **options).detect(picture).scores[-1]
        detector = Detector(path, threshold=threshold, **options)
        kept = len(detector.detect(picture))
        added = median_milliseconds(functools.partial(detector.detect, picture), runs) - alone
        print(f"the Detector from pinned 1080p {form}, keeping {kept} boxes, adds {added:.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["track", "detect"])
    parser.add_argument("files", nargs="*")
    parser.add_argument("--weights")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--device", default="auto")
    flags = parser.parse_args()
    device = str(tiercel.find_device(flags.device))
    with tempfile.TemporaryDirectory() as folder:
        if flags.what == "track" and len(flags.files) == 1:
            check_tracker(flags.files[0], flags.weights, flags.frames, device, Path(folder))
        elif flags.what == "detect" and flags.files and flags.weights:
            compare_detr(flags.files, flags.weights, device, Path(folder))
        elif flags.what == "detect" and not flags.files and not flags.weights:
            time_detector(device, Path(folder))
        else:
            parser.error("track takes one video, and detect takes images with --weights, or neither")


if __name__ == "__main__":
    main()
