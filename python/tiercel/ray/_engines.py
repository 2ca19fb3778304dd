"""Opening an engine on a worker, and what its shapes say about batches."""

from __future__ import annotations

import logging
import math
import os
import sys
from typing import Any, TypeAlias

import tiercel
from tiercel._errors import invalid

Source: TypeAlias = "str | os.PathLike[str] | bytes"

_ENGINE_MAGIC = b"TIERCEL\x1a"


def open_engine(source: Source, device: str, options: dict[str, Any]) -> tiercel.Engine:
    """Loads an engine, or builds an ONNX model."""
    if tiercel.find_device(device) == "cpu":
        options = {"threads": _assigned_processors(), **options}
    if not _is_engine(source):
        return tiercel.build(source, device=device, **options)
    if extra := sorted(options.keys() - {"threads", "cache_directory", "progress"}):
        raise invalid(f"{', '.join(extra)} applies to an ONNX model, and this engine is built already")
    return tiercel.load(source, device=device, **options)


def refuse_state(engine: tiercel.Engine) -> None:
    if engine.state:
        raise invalid(
            f"this engine keeps '{engine.state[0].name}' from run to run, so one request or row would see another's; "
            "build it without state or a camera's history, and pass those in as inputs"
        )


def can_join_rows(engine: tiercel.Engine, name: str, is_vouched_for: bool) -> bool:
    if is_vouched_for or tiercel.has_independent_rows(engine):
        return True
    logging.getLogger("tiercel").warning(
        "%s is not batched, because its rows may affect each other; if they cannot, say so with independent_rows", name
    )
    return False


def row_limits(engine: tiercel.Engine) -> tuple[int, int]:
    """The fewest and the most rows that one run takes along every input's first axis."""
    fewest, most = 1, sys.maxsize
    for info in engine.inputs + engine.outputs:
        if info.has_rank and not info.shape:
            raise invalid(f"'{info.name}' is a scalar, so it has no axis to batch along")
    for info in engine.inputs:
        if info.profile:
            fewest, most = max(fewest, info.profile.min[0]), min(most, info.profile.max[0])
        elif info.has_rank and info.shape[0] >= 0:
            fewest, most = max(fewest, info.shape[0]), min(most, info.shape[0])
    if fewest > most or not engine.inputs:
        raise invalid("the engine's inputs have no first axis in common to batch along")
    return fewest, most


def _is_engine(source: Source) -> bool:
    if isinstance(source, bytes):
        return source.startswith(_ENGINE_MAGIC)
    try:
        with open(source, "rb") as file:
            return file.read(len(_ENGINE_MAGIC)) == _ENGINE_MAGIC
    except OSError as problem:
        cause = f"cannot read '{os.fspath(source)}': {problem.strerror}; every node needs the file at that path"
        raise tiercel.Error(tiercel.ErrorCode.io, cause) from None


def _assigned_processors() -> int:
    """What Ray has set aside for this worker, so that workers on one node do not fight. Zero, for all, outside Ray."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return 0
    context = ray.get_runtime_context()
    is_worker = context.get_actor_id() is not None or context.get_task_id() is not None
    return max(1, math.floor(context.get_assigned_resources().get("CPU", 1))) if is_worker else 0
