"""How a run's time on the CPU changes with threads and with the batch.

    python bench/cpu_scaling.py [--seconds 20] [MODEL.onnx ...]

Each model runs with one thread and with two, and then ResNet-50 at batches of 1 and 10. The two sides of a ratio take
turns, so that a change in the machine's speed falls on both alike.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from models import resnet50

import tiercel

LEAST_TURNS = 5


def timer(model: bytes | Path, threads: int = 0, repeats: int = 1) -> Callable[[], float]:
    """Gives a function that measures one run, in milliseconds."""
    engine = tiercel.build(model, device="cpu", threads=threads)
    context, random = engine.create_context(), np.random.default_rng(0)
    inputs = {info.name: random.random(info.shape).astype(info.dtype) for info in engine.inputs}
    context.infer(inputs)

    def measure() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            context.infer(inputs)
        return 1e3 * (time.perf_counter() - start) / repeats

    return measure


def compare(title: str, first: Callable[[], float], second: Callable[[], float], seconds: float) -> None:
    turns: list[tuple[float, float]] = []
    deadline = time.monotonic() + seconds
    while len(turns) < LEAST_TURNS or time.monotonic() < deadline:
        turns.append((first(), second()))
    slow, quick = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"{title}: {slow:.4g} ms and {quick:.4g} ms, a ratio of {statistics.median(a / b for a, b in turns):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="with static shapes")
    parser.add_argument("--seconds", type=float, default=20, help="for each ratio")
    arguments = parser.parse_args()
    for model in arguments.models:
        compare(f"{model.stem}, one thread and two", timer(model, 1), timer(model, 2), arguments.seconds)
    compare("ResNet-50, batches of 10 and 1", timer(resnet50(10)), timer(resnet50(1), repeats=10), arguments.seconds)


if __name__ == "__main__":
    main()
