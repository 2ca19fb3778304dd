"""Times Tiercel beside torch.compile and eager PyTorch, and prints the headline table of docs/performance.md.

    python bench/torch_compile.py [--write docs/performance.md] [MODEL ...]

It needs PyTorch, transformers, timm and onnx. On a GPU all three run in fp16, with fp32 inputs and outputs that stay
there, and both peers are replayed as CUDA graphs. The runners take short turns, so that drift touches them alike.
"""

from __future__ import annotations

import argparse
import copy
import io
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_models import CASES, Case, make_case

import tiercel

Runner = Callable[[], Sequence[Any]]
HEADER = (
    "| Model | Tiercel | `torch.compile` | Ratio | Eager PyTorch | Floor | Error: Tiercel, `torch.compile` "
    "| Cold build, s |\n|---|---|---|---|---|---|---|---|\n"
)
TURNS = 8


class InFloat32(torch.nn.Module):  # type: ignore[misc]
    """A case with float32 at its ends, and `dtype` inside."""

    def __init__(self, case: Case, device: str, dtype: Any) -> None:
        super().__init__()
        self.network = copy.deepcopy(case.network).to(device, dtype)
        self.function, self.dtype = case.forward, dtype

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        outputs = self.function(self.network, *(x.to(self.dtype) for x in inputs))
        return tuple((y.float() if y.is_floating_point() else y).contiguous() for y in outputs)


def torch_runner(case: Case, inputs: list[Any], device: str, is_compiled: bool) -> Runner:
    module = InFloat32(case, device, torch.float16 if device == "cuda" else torch.float32)
    for weight in module.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    function = torch.compile(module.eval(), dynamic=False, options={"freezing": True}) if is_compiled else module.eval()
    if device == "cpu":
        return lambda: function(*inputs)
    with torch.device(device):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                function(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outputs = function(*inputs)

    # The graph does not keep the weights alive.
    def replay(_weights: Any = function) -> Any:
        graph.replay()
        return outputs

    return replay


def export(case: Case) -> bytes:
    file = io.BytesIO()
    module = InFloat32(case, "cpu", torch.float32).eval()
    names = [f"input{number}" for number in range(len(case.inputs))]
    torch.onnx.export(module, tuple(case.inputs), file, input_names=names, opset_version=17, dynamo=False)
    return file.getvalue()


def tiercel_runner(engine: tiercel.Engine, inputs: list[Any], reference: Sequence[Any]) -> Runner:
    context, outputs = engine.create_context(), [torch.empty_like(y) for y in reference]
    for info, tensor in zip(engine.inputs + engine.outputs, inputs + outputs, strict=True):
        context.bind(info.name, tensor)

    def run() -> list[Any]:
        if engine.device == "cpu":
            context.enqueue().wait()
        else:
            context.enqueue(torch.cuda.current_stream().cuda_stream)
        return outputs

    return run


def milliseconds_of(run: Runner, device: str) -> float:
    if device == "cpu":
        start = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - start)
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    before.record()
    run()
    after.record()
    after.synchronize()
    return float(before.elapsed_time(after))


def medians(runners: list[Runner], device: str, seconds: float) -> list[float]:
    """The first turn of each is its warm-up."""
    times: list[list[float]] = [[] for _ in runners]
    for turn in range(TURNS + 1):
        for run, own in zip(runners, times, strict=True):
            deadline, taken = time.monotonic() + seconds / TURNS, [milliseconds_of(run, device)]
            while time.monotonic() < deadline:
                taken.append(milliseconds_of(run, device))
            own.extend(taken if turn > 0 else [])
    return list(map(statistics.median, times))


def error_of(run: Runner, case: Case, reference: Sequence[Any]) -> tuple[float, float]:
    """The largest relative error of an output, and the share of the reference's rows that are there to compare."""
    for output in run():
        output.zero_()
    found, wanted, shared = list(run()), list(reference), 1.0
    if case.keyed:
        (keys, found), (wanted_keys, wanted) = case.keyed(*found), case.keyed(*wanted)
        _, mine, theirs = np.intersect1d(keys.cpu(), wanted_keys.cpu(), return_indices=True)
        found, wanted, shared = [y[mine] for y in found], [y[theirs] for y in wanted], len(theirs) / len(wanted_keys)
    errors = [float(torch.dist(a.double(), b.double()) / b.double().norm()) for a, b in zip(found, wanted, strict=True)]
    return float(np.max(errors)), shared


def floor_of(engine: tiercel.Engine, case: Case) -> float:
    """The milliseconds that the arithmetic alone would take at the device's peak."""
    inputs = {info.name: x.numpy() for info, x in zip(engine.inputs, case.inputs, strict=True)}
    report = tiercel.profile(engine, inputs, runs=1)
    peak = report["ceilings"]["fp32_per_second" if engine.device == "cpu" else "fp16_per_second"]
    return float(1e3 * sum(kernel["operations"] for kernel in report["kernels"]) / peak)


def measure(name: str, device: str, seconds: float) -> str:
    case = make_case(name)
    inputs = [x.to(device) for x in case.inputs]
    exact = InFloat32(case, device, torch.float32).eval()
    with torch.device(device), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        reference = exact(*inputs)

    model, precision = export(case), "fp16" if device == "cuda" else "fp32"
    started = time.monotonic()
    engine = tiercel.build(model, device=device, precision=precision, cache_directory="")
    build_seconds = time.monotonic() - started
    torch.compiler.reset()
    runners = [tiercel_runner(engine, inputs, reference)]
    runners += [torch_runner(case, inputs, device, is_compiled) for is_compiled in (True, False)]
    own, compiled, eager = medians(runners, device, seconds)

    (error, shared), (peer_error, peer_shared) = (error_of(run, case, reference) for run in runners[:2])
    if case.keyed:
        print(f"{name}: {shared:.0%} of the reference's rows, and torch.compile {peer_shared:.0%}", file=sys.stderr)
    if not (error <= max(0.02, 2 * peer_error) and shared >= peer_shared - 0.05):
        sys.exit(f"{name}: Tiercel's answer is wrong, with an error of {error:.1e}")
    times = f"{own:.3f} | {compiled:.3f} | {compiled / own:.2f} | {eager:.3f} | {floor_of(engine, case):.2g}"
    return f"| {name} | {times} | {error:.1e}, {peer_error:.1e} | {build_seconds:.0f} |\n".replace("e-0", "e-")


def with_rows(page: str, rows: list[str]) -> str:
    """A model that was not measured keeps its row."""
    table = re.search(re.escape(HEADER) + r"((?:\|.*\n)*)", page)
    if table is None:
        sys.exit("the page has no table with these columns")
    by_model = {row.split("|")[1]: row for row in table[1].splitlines(keepends=True) + rows}
    return page[: table.start(1)] + "".join(by_model.values()) + page[table.end(1) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(CASES), metavar="MODEL", help="a row, or timm's NAME:BATCH")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="for each runner and model (%(default)s)")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="the page whose table takes the rows")
    arguments = parser.parse_args()
    if arguments.write:
        with_rows(arguments.write.read_text(), [])
    tiercel.find_device(arguments.device)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    hardware = torch.cuda.get_device_name() if arguments.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, PyTorch {torch.__version__}\n\n{HEADER}", end="", flush=True)
    for name in arguments.models:
        row = measure(name, arguments.device, arguments.seconds)
        print(row, end="", flush=True)
        if arguments.write:
            arguments.write.write_text(with_rows(arguments.write.read_text(), [row]))


if __name__ == "__main__":
    main()
