"""The operators that ONNX Runtime's and NVIDIA's quantisers write."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from oracle import Array, assert_agrees, noise, one_node, parse, run


def codes(*shape: int, dtype: Any = np.uint8, seed: int = 0) -> Array:
    """Signed ones stay in 7 bits, since ONNX Runtime's products saturate beyond that on some CPUs."""
    low, high = (0, 256) if dtype == np.uint8 else (-64, 64)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def scales(*shape: int) -> Array:
    return np.asarray(abs(noise(*shape)) / 100 + 0.005, np.float32)


def by(scale: float, zero_point: int, dtype: Any = np.uint8) -> list[Array]:
    return [np.array(scale, np.float32), np.array(zero_point, dtype)]


IMAGE = [codes(2, 4, 5, 6), *by(0.031, 120)]
OTHER = [codes(2, 4, 5, 6, seed=1), *by(0.017, 9)]
SIGNED = [codes(3, 8, dtype=np.int8), *by(0.05, -3, np.int8)]
RESULT = by(0.043, 100)
WEIGHTS = codes(8, 24, dtype=np.int8)
IDS = np.array([[1, 0, 2]], np.int32)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("QLinearAdd", [*IMAGE, codes(6), *by(0.02, 7), *RESULT], {}),
        ("QLinearAdd", [*SIGNED, *SIGNED, *by(0.07, 0, np.int8)], {}),
        ("QLinearMul", [*IMAGE, *OTHER, *RESULT], {}),
        ("QLinearSigmoid", [*IMAGE, *by(1 / 256, 0)], {}),
        ("QLinearLeakyRelu", [*SIGNED, *by(0.03, 5, np.int8)], {"alpha": 0.2}),
        ("QLinearAveragePool", [*IMAGE, *RESULT], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        ("QLinearAveragePool", [*IMAGE, *RESULT], {"kernel_shape": [2, 2], "channels_last": 1}),
        ("QLinearGlobalAveragePool", [*IMAGE, *by(0.007, 128)], {"channels_last": 1}),
        ("QLinearSoftmax", [*IMAGE, *by(1 / 256, 0)], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", [*IMAGE, *by(1 / 256, 0)], {"axis": 2, "opset": 11}),
        ("QLinearConcat", [*RESULT, *IMAGE, *OTHER], {"axis": -1}),
        ("QLinearWhere", [noise(2, 4, 5, 6) > 0, *IMAGE, *OTHER, *RESULT], {}),
        (
            "QLinearConv",
            [*IMAGE, codes(3, 6, 2, 2, dtype=np.int8), scales(3), np.zeros(3, np.int8), *by(0.2, 99)],
            {"channels_last": 1},
        ),
        ("NhwcMaxPool", IMAGE[:1], {"kernel_shape": [2, 2]}),
        (
            "QGemm",
            [
                codes(3, 8),
                *IMAGE[1:],
                WEIGHTS.T,
                scales(24),
                np.zeros(24, np.int8),
                codes(24).astype(np.int32),
                *by(0.1, 99),
            ],
            {"transB": 1},
        ),
        ("QGemm", [codes(8, 3), *IMAGE[1:], WEIGHTS, *by(0.01, 2, np.int8)], {"transA": 1, "alpha": 0.5}),
        ("DynamicQuantizeMatMul", [noise(2, 3, 8), WEIGHTS, scales(24), codes(24, dtype=np.int8) // 8, noise(24)], {}),
        ("MatMulIntegerToFloat", [codes(2, 3, 8), WEIGHTS, scales(1), scales(24), codes(1), None, noise(24)], {}),
        ("MatMulInteger16", [WEIGHTS.T.astype(np.int16) * 9, WEIGHTS.astype(np.int16) * 9], {}),
        (
            "QAttention",
            [codes(2, 5, 8), WEIGHTS, noise(24), scales(), scales(24), np.array([3, 5], np.int32), codes()],
            {"num_heads": 2},
        ),
        (
            "QAttention",
            [
                codes(2, 2, 8),
                WEIGHTS,
                noise(24),
                scales(),
                scales(),
                None,
                codes(),
                np.array(1, np.int8),
                noise(2, 2, 2, 3, 4),
            ],
            {"num_heads": 2, "unidirectional": 1, "outputs": 2},
        ),
        (
            "QEmbedLayerNormalization",
            [
                IDS,
                IDS // 2,
                codes(3, 8),
                codes(4, 8),
                codes(2, 8),
                codes(8),
                codes(8, seed=1),
                IDS.clip(1, 1),
                *scales(5),
                *codes(5),
            ],
            {"outputs": 2},
        ),
        *(
            (
                "DynamicQuantizeLSTM",
                [
                    noise(4, 2, 3),
                    codes(2, 3, 8, dtype=np.int8),
                    codes(2, 2, 8, dtype=np.int8),
                    noise(2, 16),
                    *[None] * 4,
                    *[scales(*shape), np.zeros(shape, np.int8)] * 2,
                ],
                {"hidden_size": 2, "direction": "bidirectional", "outputs": 3},
            )
            for shape in [(2,), (2, 8)]
        ),
        *(
            (
                "MatMulNBits",
                [noise(2, 3, 40), codes(6, 3, 2 * bits), scales(6, 3), *extra],
                {"K": 40, "N": 6, "bits": bits, "block_size": 16},
            )
            for bits, extra in [
                (4, []),
                (8, [codes(6, 3)]),
                (2, [codes(6, 1)]),
                (4, [codes(12), None, noise(6)]),
                (4, [noise(6, 3) + 8]),
                (4, [None, (codes(40) % 3).astype(np.int32)]),
            ]
        ),
        *(
            (
                "MatMulBnb4",
                [noise(3, 24), codes(60), scales(8) * 50],
                {"K": 24, "N": 5, "block_size": 16, "quant_type": kind},
            )
            for kind in (0, 1)
        ),
        ("GatherBlockQuantized", [codes(5, 16), np.array([[4, -2]]), scales(5, 2)], {"block_size": 16}),
        ("GatherBlockQuantized", [codes(5, 24), np.array([1, 0]), scales(5, 3), codes(5, 2)], {"block_size": 16}),
        (
            "GatherBlockQuantized",
            [codes(5, 32), np.array([1, 0]), scales(5, 2), codes(5, 2)],
            {"block_size": 16, "bits": 8},
        ),
    ],
)
def test_agrees(device: str, operator: str, inputs: list[Array | None], attributes: dict[str, Any]) -> None:
    """ONNX Runtime rounds in orders of its own, so a code may be one step away."""
    settings = {name: value for name, value in attributes.items() if name != "opset"}
    model, feed = one_node(f"com.microsoft.{operator}", inputs, **settings)
    if "opset" in attributes:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", attributes["opset"]))
    assert_agrees(device, model, feed, steps=1)


def test_a_quantized_mean(device: str) -> None:
    got = run(device, *one_node("com.microsoft.QLinearReduceMean", [*IMAGE, *RESULT], axes=[1], keepdims=0))[0]
    np.testing.assert_allclose(got, (IMAGE[0] - 120.0).mean(1) * 0.031 / 0.043 + 100, atol=0.501)


@pytest.mark.parametrize("domain", ["trt.", ""])
def test_tensorrts_fp8_nodes(device: str, domain: str) -> None:
    model = parse(
        f"g (float[40] x) => (float[] y) {{ q = {domain}TRT_FP8QuantizeLinear(x, s)"
        f" y = {domain}TRT_FP8DequantizeLinear(q, s) }}",
        s=np.array(0.25, np.float32),
    )
    x = noise(40) * 80
    want = (x * 4).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) / 4
    np.testing.assert_array_equal(run(device, model, {"x": x})[0], want)


def test_tensorrts_int4_nodes(device: str) -> None:
    model = parse(
        """g (float[4, 3] x) => (float[] y) {
            q = trt.TRT_INT4QuantizeLinear <axis = 0, block_size = 2> (x, s)
            y = trt.TRT_INT4DequantizeLinear <axis = 0, block_size = 2> (q, s)
        }""",
        s=scales(2, 3) * 10,
    )
    step = np.repeat(scales(2, 3) * 10, 2, 0)
    np.testing.assert_allclose(
        run(device, model, {"x": noise(4, 3)})[0], np.rint(noise(4, 3) / step).clip(-8, 7) * step
    )
