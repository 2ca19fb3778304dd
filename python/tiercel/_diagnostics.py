from __future__ import annotations

import json
from typing import Any

from tiercel import _native
from tiercel._calibration import Sample, to_tensors
from tiercel._context import Inputs, Signature
from tiercel._engine import Engine, Progress
from tiercel._sources import Path, to_path


def bench(
    engine: Engine, inputs: Inputs, *, duration: float = 1, warmup: float = 0.2, runs: int = 10, contexts: int = 1
) -> dict[str, Any]:
    """Times whole runs on these inputs, and gives the report that `tiercel bench --json` prints.

    Args:
        duration: Seconds for each of the two kinds of run: without transfers, and from host memory to host memory.
        warmup: Seconds of untimed runs before each.
        runs: The fewest to time in each context.
        contexts: How many run at once, each with a thread and a stream.
    """
    tensors = Signature(engine).to_tensors(inputs)
    report: dict[str, Any] = json.loads(_native.bench(engine._native, tensors, warmup, duration, runs, contexts))
    return report


def profile(engine: Engine, inputs: Inputs, *, runs: int = 20, trace: Path | None = None) -> dict[str, Any]:
    """Times each kernel on these inputs, and gives the report that `tiercel profile --json` prints.

    Args:
        runs: Each time is the median of this many.
        trace: Where to write one run in the Trace Event format, which Perfetto opens.
    """
    tensors = Signature(engine).to_tensors(inputs)
    report: dict[str, Any] = json.loads(_native.profile(engine._native, tensors, runs, to_path(trace or "")))
    return report


def verify(
    engine: Engine,
    inputs: Inputs,
    *,
    expected: Sample | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Runs the engine's own kernels beside a float32 reference, and gives what `tiercel verify --json` prints.

    The report's "agrees" judges the outputs, and its "first_divergence" is a position in its "kernels", or None.

    Args:
        expected: What some outputs should be, such as PyTorch's results, as a dict or an .npz file. They take the
            reference's place.
        tolerance: The largest relative error that counts as agreement. The default follows the precision.
    """
    tensors = Signature(engine).to_tensors(inputs)
    wanted = {} if expected is None else to_tensors(expected, "expected outputs")
    report: dict[str, Any] = json.loads(_native.verify(engine._native, tensors, wanted, tolerance, progress))
    return report


def has_independent_rows(engine: Engine) -> bool:
    """Whether requests can be joined along the first axis without changing an answer. True only if that is proved."""
    return _native.has_independent_rows(engine._native)
