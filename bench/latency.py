"""Times Tiercel beside ONNX Runtime on the same models, and gives the relative error between them.

    python bench/latency.py [--device cuda] [--precision fp16] [--against FILE] [--record FILE] [MODEL ...]

A model is an ONNX file with static shapes, or one of those in models.py. Inputs and outputs stay on the device.
ONNX Runtime runs on the CPU, so for a GPU it gives only the reference answer.

A file of figures holds milliseconds by device, precision and model. With --against, the exit status is 1 where a
model is slower than its figure allows, or its error is beyond the tolerance of `tiercel verify`.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from models import MODELS

import tiercel

SLACK = 1.15
"""Short models differ by about 9% between machines with the same GPU."""
TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}

Figures = dict[str, dict[str, float]]


class Measurement(NamedTuple):
    build_seconds: float
    milliseconds: float
    peer_milliseconds: float | None
    error: float


def median_milliseconds(run: Callable[[], float], seconds: float) -> float:
    """The first quarter of the runs is the warm-up."""
    times: list[float] = []
    deadline = time.monotonic() + seconds
    while len(times) < 8 or time.monotonic() < deadline:
        times.append(run())
    return statistics.median(times[len(times) // 4 :])


def measure(name: str, device: str, precision: str, seconds: float) -> Measurement:
    model = MODELS[name]() if name in MODELS else name
    started = time.monotonic()
    engine = tiercel.build(model, device=device, precision=precision, cache_directory="")
    build_seconds = time.monotonic() - started

    random = np.random.default_rng(0)
    inputs = {x.name: random.random(x.shape).astype(x.dtype) for x in engine.inputs}
    context, stream = engine.create_context(), tiercel.Stream(engine.device)
    for input_name, array in inputs.items():
        context.bind(input_name, tiercel.Tensor.from_numpy(array, engine.device))

    def run_tiercel() -> float:
        start = stream.record()
        context.enqueue(stream)
        return stream.record().milliseconds_since(start)

    ours = median_milliseconds(run_tiercel, seconds)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run_peer() -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return 1e3 * (time.perf_counter() - start)

    theirs = median_milliseconds(run_peer, seconds) if engine.device == "cpu" else None
    error = max(
        np.linalg.norm(context.output(output.name).numpy() - wanted.astype(float)) / np.linalg.norm(wanted)
        for output, wanted in zip(engine.outputs, session.run(None, inputs), strict=True)
    )
    return Measurement(build_seconds, ours, theirs, float(error))


def name_of(device: str) -> str:
    """Such as "NVIDIA H100 80GB HBM3"."""
    details = {part["name"].lower(): part["detail"] for part in tiercel.describe_system()["components"]}
    return str(details[device].split(",")[0])


def read_figures(path: Path | None) -> Figures:
    return dict(json.loads(path.read_text())) if path else {}


def cell(milliseconds: float | None) -> str:
    return "-" if milliseconds is None else f"{milliseconds:.3f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--seconds", type=float, default=3, help="for each model and runtime")
    parser.add_argument("--against", type=Path, help="a file of figures to compare with, such as bench/latency.json")
    parser.add_argument("--record", type=Path, help="where to write those figures, with this run's in their place")
    arguments = parser.parse_args()

    device = tiercel.find_device(arguments.device)
    setting = f"{name_of(device)}, {arguments.precision}"
    figures = read_figures(arguments.against)
    recorded = figures.setdefault(setting, {})
    faults = []
    print(f"{setting}\n\n| model | build, s | Tiercel, ms | recorded, ms | ONNX Runtime, ms | error |\n{'|---' * 6}|")
    for name in arguments.models:
        found, before = measure(name, device, arguments.precision, arguments.seconds), recorded.get(name)
        times = " | ".join(map(cell, (found.milliseconds, before, found.peer_milliseconds)))
        print(f"| {name} | {found.build_seconds:.1f} | {times} | {found.error:.1e} |", flush=True)
        if arguments.against and before is None:
            print(f"{arguments.against} has no time for {name} on this device", file=sys.stderr)
        if before and found.milliseconds > SLACK * before:
            faults.append(f"{name} takes {found.milliseconds / before:.2f} times as long as was recorded")
        if arguments.against and not found.error <= TOLERANCES[arguments.precision]:
            faults.append(f"{name} has an error of {found.error:.1e}")
        recorded[name] = round(found.milliseconds, 4)
    if arguments.record:
        arguments.record.write_text(json.dumps(figures, indent=2, sort_keys=True) + "\n")
    for fault in faults:
        print("FAILED:", fault)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
