from __future__ import annotations

import argparse
import importlib.util
import re
import sys
from pathlib import Path

_USUAL_SOURCES = {
    "detr": "facebook/detr-resnet-50",
    "sam2": "facebook/sam2.1-hiera-tiny",
    "superpoint": "magic-leap-community/superpoint",
    "lightglue": "ETH-CVG/lightglue_superpoint",
}
_NEEDED = ("torch", "transformers", "onnx")


def _count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    width, _, height = text.partition("x")
    if not height or _count(width) % 8 or _count(height) % 8:
        raise argparse.ArgumentTypeError(f"{text!r} is not WxH in multiples of 8")
    return int(width), int(height)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m tiercel.export", description="Writes a model as ONNX for tiercel.vision."
    )
    models = parser.add_subparsers(dest="model", required=True)
    for name, source in _USUAL_SOURCES.items():
        model = models.add_parser(name, help=f"by default from {source}")
        model.add_argument("source", nargs="?", default=source, help="a Hugging Face name or a folder (%(default)s)")
        model.add_argument("-o", "--output-dir", type=Path, default=Path(), metavar="DIR", help="where to write (.)")
        if name == "sam2":
            model.add_argument("--points", type=_count, metavar="N", help="fix one prompt of so many points")
            model.add_argument("--video", action="store_true", help="write a Tracker's models too")
            continue
        model.add_argument("--size", type=_size, metavar="WxH", help="fix the image's size")
        if name == "detr":
            continue
        counts = model.add_mutually_exclusive_group()
        counts.add_argument("--keypoints", type=_count, metavar="N", help="fix the number of keypoints")
        counts.add_argument("--max-keypoints", type=_count, default=2048, metavar="N", help="or limit it (%(default)s)")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    flags = _parse(arguments)
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        print(f"tiercel.export: error: {', '.join(missing)} missing; pip install 'tiercel[export]'", file=sys.stderr)
        return 1
    # They take seconds, and --help should not.
    from tiercel.export import _detr, _keypoints, _sam2, _sam2_video, _weights  # noqa: PLC0415

    try:
        flags.output_dir.mkdir(parents=True, exist_ok=True)
        if flags.model == "detr":
            written = _detr.export(flags.source, flags.output_dir, flags.size)
        elif flags.model == "sam2":
            sam, licence = _sam2.load(flags.source, for_video=flags.video)
            written = _sam2.export(sam, flags.output_dir, licence, flags.points)
            if flags.video:
                written |= _sam2_video.export(sam, flags.output_dir, licence)
        else:
            limits = _keypoints.Limits(flags.size, flags.keypoints or flags.max_keypoints, flags.keypoints is not None)
            written = _keypoints.export(flags.source, flags.output_dir, limits, with_matcher=flags.model == "lightglue")
    except (OSError, _weights.ExportError) as problem:
        print(f"tiercel.export: error: {problem}", file=sys.stderr)
        return 1
    for path, licence in written.items():
        print(f"{path}\n  licence of the weights: {licence}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
