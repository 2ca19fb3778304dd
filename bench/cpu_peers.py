"""Time and peak memory on the CPU beside ONNX Runtime and OpenVINO, with each in a process of its own.

    python bench/cpu_peers.py [--threads 1,2] [--shape 1x3x320x320] [MODEL ...]

A model is an ONNX file with float inputs, or one of those in models.py. The runtimes take turns, so that a change in
the machine's speed falls on all alike. A peer that is not installed is left out.
"""

# Imports are late so that each process holds only its own runtime.
# ruff: noqa: PLC0415

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[np.float32]]
Run = Callable[[], object]
TURN_SECONDS = 0.25
PAUSE_SECONDS = 0.2  # Lets the threads of the runtime before stop spinning.


def open_tiercel(model: Path, threads: int, inputs: Inputs) -> Run:
    import tiercel

    context = tiercel.build(model, device="cpu", threads=threads).create_context()
    return lambda: context.infer(inputs)


def open_onnxruntime(model: Path, threads: int, inputs: Inputs) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def open_openvino(model: Path, threads: int, inputs: Inputs) -> Run:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = importlib.import_module("openvino").Core().compile_model(model, "CPU", settings)
    return lambda: compiled(inputs)


RUNTIMES = {"tiercel": open_tiercel, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def serve(runtime: str, model: Path, threads: int, shapes: dict[str, list[int]], pipe: Connection) -> None:
    """Answers each number of seconds with the times of the runs that fitted in them, and its peak memory in MiB."""
    random = np.random.default_rng(0)
    run = RUNTIMES[runtime](model, threads, {name: random.random(shape, np.float32) for name, shape in shapes.items()})
    run()
    pipe.send(None)
    while seconds := pipe.recv():
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        peak_kibibytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        pipe.send((times, peak_kibibytes / 1024))


def input_shapes(model: Path, dynamic_shape: str | None) -> dict[str, list[int]]:
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    shapes = {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input if x.name not in weights}
    for name in [name for name, shape in shapes.items() if min(shape, default=1) < 1]:
        if dynamic_shape is None:
            raise SystemExit(f"{model}: the input '{name}' is dynamic; give --shape")
        shapes[name] = [int(size) for size in dynamic_shape.split("x")]
    return shapes


def measure(model: Path, runtimes: list[str], threads: int, shapes: dict[str, list[int]], seconds: float) -> list[str]:
    spawn, pipes = multiprocessing.get_context("spawn"), []
    for runtime in runtimes:
        ours, theirs = spawn.Pipe()
        spawn.Process(target=serve, args=(runtime, model, threads, shapes, theirs), daemon=True).start()
        theirs.close()
        ours.recv()
        pipes.append(ours)
    times: list[list[float]] = [[] for _ in pipes]
    peaks = [0.0] * len(pipes)
    for turn in range(max(5, round(seconds / TURN_SECONDS)) * len(pipes)):
        which = turn % len(pipes)
        time.sleep(PAUSE_SECONDS)
        pipes[which].send(TURN_SECONDS)
        more, peaks[which] = pipes[which].recv()
        times[which] += more
    for pipe in pipes:
        pipe.send(0)
    return [f"{1e3 * statistics.median(runs):.4g} ms, {peak:.0f} MiB" for runs, peak in zip(times, peaks, strict=True)]


def main() -> None:
    from models import MODELS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))), help="a list, such as 1,2")
    parser.add_argument("--shape", help="for the inputs that are dynamic")
    parser.add_argument("--seconds", type=float, default=3, help="for each model and runtime")
    arguments = parser.parse_args()
    runtimes = [name for name in RUNTIMES if importlib.util.find_spec(name)]
    print(f"| model | threads | {' | '.join(runtimes)} |\n|---|---|{'---|' * len(runtimes)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            model = Path(folder, f"{name}.onnx") if name in MODELS else Path(name)
            if name in MODELS:
                model.write_bytes(MODELS[name]())
            for threads in map(int, arguments.threads.split(",")):
                cells = measure(model, runtimes, threads, input_shapes(model, arguments.shape), arguments.seconds)
                print(f"| {model.stem} | {threads} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
