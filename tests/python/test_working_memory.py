"""Contexts share working memory, and an engine knows what its model calls the axes."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import WEIGHTS, Array, dense, model, rows

import tiercel

MIXER = np.arange(64, dtype=np.float32).reshape(8, 8) % 3 - 1


def layers(device: str, sign: int, most_rows: int | None = 512) -> tiercel.Engine:
    """Its hidden tensor is read twice, and so lies in the arena."""
    graph = """(float[n, 4] x) => (float[n, 8] y) {
        hidden = MatMul(x, w)  mixed = MatMul(hidden, m)  sums = CumSum(mixed, axis)  y = Add(sums, hidden) }"""
    shapes = {"x": ((1, 4), (64, 4), (most_rows, 4))} if most_rows else None
    return tiercel.build(model(graph, w=sign * WEIGHTS, m=MIXER, axis=np.array(0)), device=device, shapes=shapes)


def answer(x: Array, sign: int) -> Array:
    hidden = x @ (sign * WEIGHTS)
    return np.cumsum(hidden @ MIXER, 0) + hidden


def test_engines_take_turns_in_one_memory(device: str) -> None:
    engines = {sign: layers(device, sign) for sign in (1, -1)}
    memory = tiercel.WorkingMemory(max(engine.working_bytes for engine in engines.values()), device)

    def serve(sign: int) -> None:
        context = engines[sign].create_context(memory)
        for seed in range(100):
            x = rows(512 if seed % 2 else 300, seed)
            assert_array_equal(context.infer({"x": x})["y"], answer(x, sign))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(serve, [1, -1, 1, -1]))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_tensors_between_kernels_lie_in_it(device: str) -> None:
    engine = layers(device, 1)
    block = tiercel.Tensor.from_numpy(np.zeros(engine.working_bytes, np.uint8), device)
    context = engine.create_context(tiercel.WorkingMemory.from_tensor(block))
    assert_array_equal(context.infer({"x": rows(512)})["y"], answer(rows(512), 1))
    assert block.numpy().any()


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_run_that_outgrows_it_says_so(device: str, caplog: pytest.LogCaptureFixture) -> None:
    engine = layers(device, 1, most_rows=None)
    context = engine.create_context(tiercel.WorkingMemory(engine.working_bytes, device))
    assert_array_equal(context.infer({"x": rows(20_000)})["y"], answer(rows(20_000), 1))
    assert "allocates its own" in caplog.text


def test_unfit_memory_is_refused(device: str) -> None:
    engine = layers(device, 1)
    with pytest.raises(tiercel.Error, match=f"needs {engine.working_bytes} bytes"):
        engine.create_context(tiercel.WorkingMemory(engine.working_bytes - 1, device))
    with pytest.raises(tiercel.Error, match="read-only"):
        tiercel.WorkingMemory.from_tensor(np.frombuffer(bytes(8), np.uint8))


def test_dimension_names_outlast_a_save(device: str) -> None:
    engine = tiercel.load(tiercel.build(dense("batch"), device=device).serialize(), device=device)
    assert engine.dimension_names == {"x": ("batch", ""), "y": ("batch", "")}


def test_a_picture_does_not_take_the_names_of_the_input_behind_it() -> None:
    source = model("(float[batch, 3, height, width] x) => (float[batch, 3, height, width] y) { y = Neg(x) }")
    shapes = {"x": ((1, 3, 8, 8), (1, 3, 8, 8), (2, 3, 8, 8))}
    engine = tiercel.build(source, device="cpu", shapes=shapes, preprocess={"x": tiercel.Preprocess()})
    assert engine.dimension_names == {"x": ("",) * 4, "y": ("batch", "", "height", "width")}
