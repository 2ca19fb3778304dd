"""The 8-, 6-, 4- and 2-bit types, on every code and at every rounding boundary, against ml_dtypes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from oracle import Array, build, one_node, parse

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float6_e2m3fn", "float6_e3m2fn"]
FLOATS += ["float4_e2m1fn"]
OTHERS = ["float8_e8m0fnu", "int4", "uint4", "int2", "uint2"]


def all_values(name: str) -> Array:
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def cast(device: str, x: Array, dtype: Any, **attributes: Any) -> Array:
    model, feed = one_node(
        "Cast", [x], opset=25, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **attributes
    )
    return build(model, device).create_context().infer(feed)["out0"]


def boundaries(values: Array) -> Array:
    """Each value and each midpoint, with the floats next to them."""
    exact = np.unique(values[np.isfinite(values)].astype(np.float64))
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2]).astype(np.float32)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("name", FLOATS + OTHERS)
def test_decodes_every_code(device: str, name: str) -> None:
    np.testing.assert_array_equal(cast(device, all_values(name), np.float32), all_values(name).astype(np.float32))


@pytest.mark.parametrize("name", FLOATS)
def test_rounds_to_nearest_even(device: str, name: str) -> None:
    dtype = getattr(ml_dtypes, name)
    x = boundaries(all_values(name).astype(np.float32))
    x = np.concatenate([x, x * 1.1, x * 1e3])
    np.testing.assert_array_equal(cast(device, x, dtype, saturate=0).view(np.uint8), x.astype(dtype).view(np.uint8))


@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_rounds_to_a_power_of_two(device: str, round_mode: str) -> None:
    x = boundaries(all_values("float8_e8m0fnu").astype(np.float32))
    got = cast(device, x, ml_dtypes.float8_e8m0fnu, round_mode=round_mode)
    # ONNX's own helper is wrong at the smallest code before its version 1.24.
    fraction, exponent = np.frexp(x.astype(np.float64))
    goes_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    np.testing.assert_array_equal(got.view(np.uint8), np.clip(exponent + 126 + goes_up, 0, 254))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ["int4", "uint2", "float6_e3m2fn", "float8_e5m2"])
def test_packed_weights_survive_a_transpose(name: str, raw: bool) -> None:
    values = np.resize(all_values(name)[1:], (3, 5))
    model = parse("g () => (float[5, 3] y) { t = Transpose(w)\n y = Cast <to = 1> (t) }", opset=25)
    dtype = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(values, "w") if raw else onnx.helper.make_tensor("w", dtype, (3, 5), values)
    )
    np.testing.assert_array_equal(build(model).create_context().infer({})["y"], values.T.astype(np.float32))
