"""Whole models in float16 agree with ONNX Runtime in float32. The CPU imitates a GPU's rounding here."""

from __future__ import annotations

import random
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from oracle import noise

import tiercel

BENCH = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "models.py"))
WIDTH = 32


@pytest.fixture(autouse=True)
def imitated_rounding(monkeypatch):
    monkeypatch.setenv("TIERCEL_IMITATE_ROUNDING", "1")


def error_of(model, x, device):
    """Against ONNX Runtime, and the nodes that had to be widened."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = onnxruntime.InferenceSession(model, options).run(None, {"x": x})
    engine = tiercel.build(model, device=device, precision="fp16")
    (found,) = engine.create_context().infer({"x": x}).values()
    wanted = wanted.astype(np.float64)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted), engine.describe()["kept_in_fp32"]


@pytest.mark.parametrize("name", ["resnet50_b1", "vit_b16_b1"])
def test_a_model_of_full_size_is_rounded_and_needs_no_repair(name):
    error, widened = error_of(BENCH["MODELS"][name](), noise(1, 3, 224, 224), "cpu")
    assert 1e-5 < error < 5e-3
    assert widened == []


def random_network(rng):
    """Some of its layers take values far beyond float16's range."""
    g = BENCH["Graph"]()

    def linear(x):
        return g.linear(x, WIDTH, WIDTH)

    def norm(x):
        return g.add("LayerNormalization", x, g.weights(WIDTH, scale=0.1, mean=1))

    def loud(x):
        return g.add("MatMul", x, g.weights(WIDTH, WIDTH, scale=200))

    def scores(x):
        return g.add("MatMul", linear(x), g.add("Transpose", linear(x), perm=[0, 2, 1]))

    def attention(x):
        return g.add("MatMul", g.add("Softmax", g.add("Mul", scores(x), g.constant(WIDTH**-0.5))), linear(x))

    def linear_attention(x):
        keys = g.add("Transpose", g.add("Relu", loud(x)), perm=[0, 2, 1])
        return g.add("MatMul", g.add("Relu", linear(x)), g.add("MatMul", keys, loud(x)))

    layers = [
        lambda x: g.add(rng.choice(["Relu", "Gelu", "Tanh", "Softplus"]), linear(x)),
        lambda x: g.add("Add", x, attention(x)),
        lambda x: g.add("Mul", linear(x), g.add("Sigmoid", linear(x))),
        lambda x: loud(g.add("Relu", loud(x))),
        linear_attention,
    ]
    x = "x"
    for _ in range(rng.randint(2, 5)):
        x = norm(rng.choice(layers)(x))
    return g.finish([2, 24, WIDTH], linear(x))


@pytest.mark.parametrize("seed", range(16))
def test_a_random_network_is_right_even_where_it_overflows(seed, device):
    error, _ = error_of(random_network(random.Random(seed)), noise(2, 24, WIDTH, seed=seed), device)
    assert error < 1e-2
