"""ONNX's node tests through `tiercel.backend`: as they are, and with their inputs declared in other ways."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import pytest
from node_cases import Case, all_cases, expected_failures
from onnx.backend.test.runner import Runner

import tiercel.backend

Rewrite = Callable[[onnx.ModelProto, list[Any]], list[Any]]
PASSING = [case for case in all_cases() if case.name not in expected_failures()]


def check(case: Case, device: str, rewrite: Rewrite | None = None) -> None:
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        given = rewrite(model, inputs) if rewrite else inputs
        got = tiercel.backend.prepare(model, device.upper()).run(given)
        Runner.assert_similar_outputs(outputs, got, case.rtol, case.atol)


def is_setting(position: int, array: Any) -> bool:
    """Axes, shapes and the like, which exporters give as constants."""
    return position > 0 and array.ndim <= 1 and array.dtype.kind in "ib"


def make_dynamic(model: onnx.ModelProto, inputs: list[Any]) -> list[Any]:
    for position, (info, array) in enumerate(zip(model.graph.input, inputs, strict=True)):
        for axis, dim in enumerate([] if is_setting(position, array) else info.type.tensor_type.shape.dim):
            dim.dim_param = f"size_{position}_{axis}"
    return inputs


def make_settings_constant(model: onnx.ModelProto, inputs: list[Any]) -> list[Any]:
    for position, (info, array) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if is_setting(position, array):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
    return [array for position, array in enumerate(inputs) if not is_setting(position, array)]


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_as_published(case: Case, device: str) -> None:
    failure = expected_failures().get(case.name)
    if failure is None:
        check(case, device)
        return
    if failure.kind == "mismatch":
        with pytest.raises(AssertionError, match=r"Not equal to tolerance|Arrays are not equal"):
            check(case, device)
    else:
        with pytest.raises(tiercel.Error, match=failure.pattern) as caught:
            check(case, device)
        assert caught.value.code.name == failure.kind
    pytest.xfail(failure.reason)


def test_every_expected_failure_is_a_case() -> None:
    assert set(expected_failures()) <= {case.name for case in all_cases()}


@pytest.mark.parametrize("case", PASSING, ids=lambda case: case.name)
def test_with_dynamic_shapes(case: Case) -> None:
    check(case, "cpu", make_dynamic)


@pytest.mark.parametrize(
    "case",
    [case for case in PASSING if any(is_setting(*entry) for entry in enumerate(case.data_sets[0][0]))],
    ids=lambda case: case.name,
)
def test_with_constant_settings(case: Case) -> None:
    check(case, "cpu", make_settings_constant)


def test_the_backend_runs_one_node() -> None:
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    outputs = tiercel.backend.run_node(node, [np.arange(4, dtype=np.float32), np.float32(2)])
    np.testing.assert_array_equal(outputs["y"], [0, 1, 2, 2])
    assert tiercel.backend.supports_device("CPU")
    assert not tiercel.backend.supports_device("TPU")


def test_the_backend_counts_its_inputs() -> None:
    add = next(case for case in all_cases() if case.name == "test_add")
    with pytest.raises(tiercel.Error, match="but was given 1"):
        tiercel.backend.run_model(add.model, add.data_sets[0][0][:1])
