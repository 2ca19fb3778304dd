"""Each model keeps its kinds of kernels, and each kernel its tactics. Running this file records them again."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from plan_models import CASES

import tiercel

ARCHITECTURES = ["sm_90", "sm_86"]
HEAD = (
    "# Written by test_plans.py. Each kernel's tactics, without their tile sizes. * is taken where nothing is timed.\n"
)


class PlannedError(Exception):
    """Ends a build before NVRTC has compiled anything."""


def stop_at_compiling(phase: str, _done: int, _total: int) -> None:
    if phase == "compiling kernels":
        raise PlannedError


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """With more, other threads have each begun on a kernel by the time that the build is stopped."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [sorted(allowed)[os.getpid() % len(allowed)]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def describe_plan(name: str, architecture: str) -> str:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder, one_core():
        options = {"architecture": architecture, "dump": folder, "cache_directory": "", "progress": stop_at_compiling}
        with pytest.raises(PlannedError):
            tiercel.build(case.network(), **case.options, **options)
        (listing,) = Path(folder).glob("*/tactics.txt")
        kernels = [block.splitlines() for block in listing.read_text().strip().split("\n\n")]
    lines = [f"{name}, {case.options['precision']}"]
    for kernel, *tactics in kernels:
        families = [re.sub(r" (team |run |with )?x?\d.*?( halo| multicast)?$", r"\2", tactic[2:]) for tactic in tactics]
        default = families[[tactic[0] for tactic in tactics].index("*")]
        offered = ", ".join(family + "*" * (family == default) for family in dict.fromkeys(families))
        lines.append(f"  {kernel.partition(' [')[0]}: {offered}")
    return "\n".join(lines)


def file_of(architecture: str) -> Path:
    return Path(__file__).with_name(f"{architecture}.txt")


@pytest.mark.nvrtc
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("target", ARCHITECTURES)
def test_the_plan_is_the_recorded_one(name: str, target: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("TIERCEL_SKIP_TACTICS", raising=False)
    recorded = {block.partition(",")[0]: block for block in file_of(target).read_text().strip().split("\n\n")}
    assert describe_plan(name, target) == recorded.get(name), "if that is meant, run python tests/plans/test_plans.py"


if __name__ == "__main__":
    for chosen in ARCHITECTURES:
        file_of(chosen).write_text("\n".join([HEAD, *(describe_plan(name, chosen) + "\n" for name in CASES)]))
