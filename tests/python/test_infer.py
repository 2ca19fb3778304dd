"""`infer`: types, shapes that vary, and inputs that are wrong."""

from __future__ import annotations

import gc
import logging
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import (
    POSITIVES,
    SUM_AND_DIFFERENCE,
    SUM_OVER_AXES,
    context_of,
    dense,
    dense_answer,
    fails,
    identity,
    model,
    rows,
)

import tiercel

ELEMENTS = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT8E4M3FN INT4"


def test_outputs_belong_to_the_caller(device: str) -> None:
    context = context_of(dense(), device)
    first, second = (context.infer({"x": rows(2, seed)})["y"] for seed in (1, 2))
    del context
    gc.collect()
    assert_array_equal(first, dense_answer(rows(2, 1)), strict=True)
    assert_array_equal(second, dense_answer(rows(2, 2)), strict=True)
    assert first.flags.writeable


def test_outputs_come_in_the_models_order(device: str) -> None:
    outputs = context_of(SUM_AND_DIFFERENCE, device).infer({"a": [5.0], "b": [3.0]})
    assert [(name, value.tolist()) for name, value in outputs.items()] == [("z", [8]), ("d", [2])]


@pytest.mark.parametrize("element", ELEMENTS.split())
def test_every_type_makes_the_round_trip(device: str, element: str) -> None:
    number = getattr(onnx.TensorProto, element)
    x = np.array([0, 1, 3, 6]).astype(onnx.helper.tensor_dtype_to_np_dtype(number))
    y = context_of(identity(number), device).infer({"x": x})["y"]
    assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_scalars_empty_tensors_and_models_with_no_input(device: str) -> None:
    assert context_of(model("(float x) => (float y) { y = Neg(x) }"), device).infer({"x": 2.5})["y"][()] == -2.5
    assert context_of(dense("N"), device).infer({"x": rows(0)})["y"].shape == (0, 8)
    constant = model("() => (int64[2] y) { y = Identity(c) }", c=np.array([4, 2]))
    assert context_of(constant, device).infer({})["y"].tolist() == [4, 2]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(rows(2)),
        rows(4)[::2],
        rows(2)[::-1, ::-1],
        np.broadcast_to(rows(1), (2, 4)),
        rows(2).astype(np.float64),
        rows(2).astype(np.float16),
        rows(2).astype(ml_dtypes.bfloat16),
        rows(2).astype(">f4"),
        rows(2).astype(int).tolist(),
        np.frombuffer(b"\0" + rows(2).tobytes(), np.float32, offset=1).reshape(2, 4),
    ],
    ids=["fortran", "strided", "reversed", "broadcast", "f64", "f16", "bf16", "big-endian", "list", "misaligned"],
)
def test_ordinary_arrays_are_taken(device: str, x: Any) -> None:
    assert_array_equal(context_of(dense(), device).infer({"x": x})["y"], dense_answer(np.array(x, np.float32)))


def test_integers_convert_only_where_nothing_is_lost() -> None:
    context = context_of(identity(onnx.TensorProto.INT32), "cpu")
    for exact in (np.array([1, -7]), np.array([1.0, -7.0]), [1, -7]):
        assert context.infer({"x": exact})["y"].tolist() == [1, -7]
    for lossy in ([1.5], [2**31], [np.nan], np.array([2**64 - 1], np.uint64), np.array([2**32 - 1], np.uint32)):
        with fails("invalid_argument", "input 'x' must have the type int32.*does not fit"):
            context.infer({"x": lossy})


@pytest.mark.parametrize(
    ("inputs", "pattern"),
    [
        ({}, "input 'x' is missing"),
        ({"x": rows(2), "z": rows(2)}, "no input 'z'; its inputs are 'x'"),
        ({"x": rows(3)}, r"input 'x' must have the shape \[2, 4\], not \[3, 4\]"),
        ({"x": rows(2).ravel()}, r"not \[8\]"),
        ({"x": rows(2).astype(np.uint8)}, "type float32, not uint8"),
        ({"x": rows(2).astype(complex)}, "type float32, not complex128"),
        ({"x": np.full((2, 4), 1e300)}, "does not fit"),
        ({"x": "picture.png"}, "type float32"),
        ({"x": [[1.0], [1.0, 2.0]]}, "not an array"),
        ({"x": tiercel.Tensor((2, 4), np.int32)}, "type float32, not int32"),
        ([rows(2)], "dict"),
    ],
)
def test_wrong_inputs_are_refused_and_the_context_goes_on(device: str, inputs: Any, pattern: str) -> None:
    context = context_of(dense(), device)
    with fails("invalid_argument", pattern):
        context.infer(inputs)
    assert_array_equal(context.infer({"x": rows(2)})["y"], dense_answer(rows(2)))


def test_tensors_on_the_device_are_taken(device: str) -> None:
    x = tiercel.Tensor.from_numpy(rows(2), device)
    assert_array_equal(context_of(dense(), device).infer({"x": x})["y"], dense_answer(rows(2)))


@pytest.mark.parametrize("shapes", [None, {"x": ((0, 4), (16, 4), (70_000, 4))}])
def test_one_context_serves_many_shapes(device: str, shapes: Any) -> None:
    context = context_of(dense("N"), device, shapes=shapes)
    for count in (3, 1, 0, 500, 2, 70_000, 3):
        assert_array_equal(context.infer({"x": rows(count, count)})["y"], dense_answer(rows(count, count)))


@pytest.mark.parametrize("count", [1, 9])
def test_a_shape_outside_the_profile_gives_the_range(device: str, count: int) -> None:
    context = context_of(dense("N"), device, shapes={"x": ((2, 4), (4, 4), (8, 4))})
    with fails("invalid_argument", rf"input 'x' has the shape \[{count}, 4\].*\[2, 4\] to \[8, 4\]"):
        context.infer({"x": rows(count)})


def test_sizes_that_cannot_go_together_are_refused(device: str) -> None:
    with fails("invalid_argument", "do not suit the model"):
        context_of(SUM_AND_DIFFERENCE, device).infer({"a": [1.0, 2.0], "b": [1.0, 2.0, 3.0]})


def test_sizes_with_one_name_may_differ(device: str) -> None:
    context = context_of(SUM_AND_DIFFERENCE, device)
    assert context.infer({"a": [1.0, 2.0], "b": [10.0]})["z"].tolist() == [11, 12]
    assert context.infer({"a": [1.0, 2.0], "b": [10.0, 20.0]})["z"].tolist() == [11, 22]


def test_a_size_may_depend_on_data(device: str) -> None:
    context = context_of(POSITIVES, device)
    for x in ([1, -2, 3], [-1, -1], [], range(-5000, 5000), [7]):
        values = np.array(x, np.float32)
        assert_array_equal(context.infer({"x": values})["y"], 2 * values[values > 0], strict=True)


@pytest.mark.driver_error
def test_an_inputs_values_may_set_a_size(device: str) -> None:
    context = context_of(model("(float[1] x, int64[2] s) => (float[A, B] y) { y = Expand(x, s) }"), device)
    assert context.infer({"x": [4.0], "s": [2, 3]})["y"].tolist() == [[4] * 3] * 2
    with fails("invalid_argument", "do not suit the model"):
        context.infer({"x": [4.0], "s": [-2, 3]})
    with fails("out_of_memory", "no room"):
        context.infer({"x": [4.0], "s": [2**28, 2**28]})
    assert context.infer({"x": [5.0], "s": [1, 1]})["y"].tolist() == [[5]]


def test_structure_is_compiled_once_for_each_value(device: str, caplog: pytest.LogCaptureFixture) -> None:
    engine = tiercel.build(SUM_OVER_AXES, device=device)
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    with caplog.at_level(logging.INFO, "tiercel"):
        for context in (engine.create_context(), engine.create_context()):
            for axis in (0, 1, 2, -1, -2, -3, 0):
                assert_array_equal(context.infer({"x": x, "axes": [axis]})["y"], x.sum(axis))
    assert caplog.text.count("depends on the values of 'axes'") == 6


def test_contexts_keep_their_engine_alive(device: str) -> None:
    engine = tiercel.build(dense(), device=device)
    contexts = [engine.create_context() for _ in range(3)]
    del engine
    gc.collect()
    for seed, context in enumerate(contexts):
        assert_array_equal(context.infer({"x": rows(2, seed)})["y"], dense_answer(rows(2, seed)))


NARROW = "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT4E2M1 INT4 UINT4"


@pytest.mark.parametrize("element", NARROW.split())
def test_narrow_types_are_converted_as_ml_dtypes_does(element: str) -> None:
    number = getattr(onnx.TensorProto, element)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    codes = np.arange(256 if "8" in element else 16, dtype=np.uint8).view(dtype)
    values = codes.astype(np.float64)
    assert_array_equal(
        context_of(identity(onnx.TensorProto.DOUBLE if "FLOAT" in element else onnx.TensorProto.INT32), "cpu").infer(
            {"x": codes}
        )["y"],
        values,
    )
    steps = np.unique(values[np.isfinite(values)])
    between = [steps[:-1] + share * np.diff(steps) for share in (0.25, 0.5, 0.75)] if "FLOAT" in element else []
    x, context = np.concatenate([values, *between]), context_of(identity(number), "cpu")
    assert_array_equal(context.infer({"x": x})["y"].astype(np.float64), x.astype(dtype).astype(np.float64))
    with fails("invalid_argument", "does not fit"):
        context.infer({"x": [2 * steps[-1]]})
