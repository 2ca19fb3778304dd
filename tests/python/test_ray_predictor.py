"""The Ray Data predictor's handling of batches, which needs no Ray."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import dense, dense_answer, fails, model, rows

import tiercel
from tiercel.ray import Predictor


@pytest.mark.parametrize("shape", [None, (4, 4), ((2, 4), (3, 4), (5, 4))])
@pytest.mark.parametrize("count", [1, 4, 11])
def test_a_batch_is_cut_and_padded_to_suit_the_engine(shape: Any, count: int, device: str) -> None:
    engine = tiercel.build(dense("N"), device=device, shapes=shape and {"x": shape}).serialize()
    result = Predictor(engine, columns={"x": "features"}, device=device)(
        {"id": np.arange(count), "features": rows(count)}
    )
    assert list(result) == ["id", "y"]
    assert_array_equal(result["y"], dense_answer(rows(count)), strict=True)


def test_rows_of_different_shapes_keep_their_order() -> None:
    column = np.array([np.arange(length, dtype=np.float64) for length in (3, 2, 3, 5, 2)], object)
    result = Predictor(model("(float[N, L] x) => (float[N, L] y) { y = Neg(x) }"), keep="x")({"x": column})
    assert [row.tolist() for row in result["y"]] == [(-row).tolist() for row in result["x"]]


def test_mistakes_are_explained() -> None:
    with fails("invalid_argument", "no column 'x'; its columns are 'z'"):
        Predictor(dense("N"))({"z": rows(2)})
    with fails("invalid_argument", "'y' would replace a column"):
        Predictor(dense("N"))({"x": rows(2), "y": rows(2)})
    with fails("invalid_argument", "not one row for each of 1"):
        Predictor(model("(float[N, 4] x) => (float[4, N] y) { y = Transpose(x) }"))({"x": rows(2)})
    with fails("invalid_argument", "precision applies to an ONNX model"):
        Predictor(tiercel.build(dense()).serialize(), precision="fp16")
    with fails("io", "every node needs the file"):
        Predictor("missing.engine")
