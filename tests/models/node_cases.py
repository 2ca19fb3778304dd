"""ONNX's own node tests, and the list of those that fail."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float


def _as_value(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if np.isscalar(value) else value


@functools.cache
def all_cases() -> list[Case]:
    with warnings.catch_warnings():
        # The cases divide by zero and overflow on purpose.
        warnings.simplefilter("ignore")
        found = collect_testcases(None)  # type: ignore[arg-type, unused-ignore]
    cases = []
    for case in found:
        assert case.model is not None and case.data_sets is not None
        data_sets = [([*map(_as_value, given)], [*map(_as_value, wanted)]) for given, wanted in case.data_sets]
        cases.append(Case(case.name, case.model, data_sets, case.rtol, case.atol))
    return cases


@dataclass(frozen=True)
class Failure:
    reason: str
    kind: str
    """Either "mismatch" or the name of an error's code."""
    pattern: str


@functools.cache
def expected_failures() -> dict[str, Failure]:
    failures, reason, kind, pattern = {}, "", "", ""
    for line in Path(__file__).with_name("expected_failures.txt").read_text().splitlines():
        if line.startswith("#"):
            reason, kind = line.removeprefix("# "), ""
        elif line.startswith("="):
            kind, _, pattern = line.removeprefix("= ").partition(": ")
        elif line:
            assert kind, f"{line} does not say how it fails"
            failures[line] = Failure(reason, kind, pattern)
    return failures
