"""How often a quantised classifier picks the float model's class, by Tiercel's quantiser and by ONNX Runtime's.

    python bench/agreement.py MODEL.onnx IMAGE... [--mean 0.5 --std 0.5]

The model takes [1, 3, 224, 224]. The samples and the judged inputs are different random crops of the images.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image

import tiercel

Feeds = list[dict[str, NDArray[Any]]]
SIDE, SAMPLES, JUDGED = 224, 32, 200


def crops(arguments: argparse.Namespace, name: str) -> Feeds:
    random = np.random.default_rng(0)
    pictures = [Image.open(path).convert("RGB") for path in arguments.images]
    feeds = []
    for number in range(SAMPLES + JUDGED):
        picture = pictures[number % len(pictures)]
        side = int(min(picture.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(extent - side + 1)) for extent in picture.size)
        pixels = np.asarray(picture.crop((left, top, left + side, top + side)).resize((SIDE, SIDE))) / 255
        feeds.append(
            {name: ((pixels - arguments.mean) / arguments.std).transpose(2, 0, 1)[None].astype("f4", order="C")}
        )
    return feeds


def by_onnxruntime(model: Path, samples: Feeds) -> bytes:
    class Reader:
        feeds = iter(samples)

        def get_next(self) -> dict[str, NDArray[Any]] | None:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(model, result := Path(folder) / "small.onnx", Reader(), per_channel=True)
        return result.read_bytes()


def logits(engine: tiercel.Engine, feeds: Feeds) -> NDArray[Any]:
    context = engine.create_context()
    return np.concatenate([context.infer(feed)[engine.outputs[0].name] for feed in feeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--mean", type=float, nargs="+", default=[0.485, 0.456, 0.406])
    parser.add_argument("--std", type=float, nargs="+", default=[0.229, 0.224, 0.225])
    parser.add_argument(
        "--methods", nargs="+", default=["mse", "minmax", "percentile", "entropy", "fp8", "onnxruntime"]
    )
    arguments = parser.parse_args()
    feeds = crops(arguments, tiercel.Network(arguments.model).inputs[0].name)
    samples, judged = feeds[:SAMPLES], feeds[SAMPLES:]
    expected = logits(tiercel.build(arguments.model, device="cpu"), judged)
    for method in arguments.methods:
        if method == "onnxruntime":
            small = by_onnxruntime(arguments.model, samples)
        elif method == "fp8":
            small = tiercel.quantize(arguments.model, samples, precision="fp8")
        else:
            small = tiercel.quantize(arguments.model, samples, ranges=method)
        engine = tiercel.build(small, device="cpu")
        found = logits(engine, judged)
        report = json.loads(engine.metadata.get("tiercel.quantize", "{}"))
        print(
            f"{method}: {np.sum(found.argmax(1) == expected.argmax(1))} of {JUDGED} agree,",
            f"error {np.linalg.norm(found - expected) / np.linalg.norm(expected):.3f}",
            f"with {report['quantized']} of {report['layers']} layers quantised" if report else "",
            flush=True,
        )


if __name__ == "__main__":
    main()
