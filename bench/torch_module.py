"""What `tiercel.torch.compile` adds to its engine's own time, and how long a refit takes.

    python bench/torch_module.py [--device cuda] [--precision fp16] [MODEL ...]

It needs `tiercel[torch]` and timm. Each time is the median, on the host's clock, from a call until the device is idle.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import timm
import torch

import tiercel.torch

TURNS = 8


def prepare(name: str, device: str, precision: str) -> tuple[Any, Any]:
    torch.manual_seed(0)
    network = timm.create_model(name)
    for weight in network.requires_grad_(False).parameters():
        weight.add_(0.01 * torch.randn_like(weight))  # Fresh weights hold zeros and ones, which are folded away.
    images = torch.randn(1, 3, 224, 224, device=device)
    return tiercel.torch.compile(network.to(device).eval(), images, precision=precision), images


def seconds(work: Callable[[], object], wait: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


@torch.no_grad()  # type: ignore[untyped-decorator]
def measure(name: str, fast: Any, images: Any) -> str:
    engine, expected = fast.engine, fast.module(images)
    error = float((fast(images) - expected).norm() / expected.norm())
    context = engine.create_context()
    context.bind(engine.inputs[0].name, images)
    if images.is_cuda:
        stream, wait, rounds = torch.cuda.current_stream().cuda_stream, torch.cuda.synchronize, 40
        runners = [lambda: context.enqueue(stream), lambda: fast(images)]
    else:
        wait, rounds = lambda: None, 1
        runners = [lambda: context.enqueue().wait(), lambda: fast(images)]

    line = f"{name}: error {error:.1e}"
    for title, calls in (("one call", 1), ("back to back", rounds)):
        times: list[list[float]] = [[], []]
        for _ in range(TURNS):
            for runner, taken in zip(runners, times, strict=True):
                taken += [seconds(runner, wait, calls) for _ in range(rounds // calls)]
        own, through = (1e6 * statistics.median(taken) for taken in times)
        line += f"; {title}: engine {own:.0f} us, module {through - own:+.1f} us"

    names = {info.name for info in engine.weights}
    weights = {key: 1.01 * value for key, value in fast.module.state_dict().items() if key in names and value.ndim}
    refits = [seconds(lambda: engine.refit(weights), wait, 1) for _ in range(3)]
    return f"{line}; refit {statistics.median(refits):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("models", nargs="*", default=["resnet50", "vit_base_patch16_224"], help="timm's names")
    options = parser.parse_args()
    for name in options.models:
        print(measure(name, *prepare(name, options.device, options.precision)), flush=True)


if __name__ == "__main__":
    main()
