"""Small models with answers that NumPy can give, and helpers for the runtime's tests."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import textwrap
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.typing import NDArray

import tiercel

Array = NDArray[Any]

WEIGHTS = np.arange(32, dtype=np.float32).reshape(4, 8) % 5 - 2


def parse(graph: str, **initializers: Array) -> onnx.ModelProto:
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {graph}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in initializers.items())
    return proto


def model(graph: str, **initializers: Array) -> bytes:
    return parse(graph, **initializers).SerializeToString()


def dense_proto(rows: int | str = 2) -> onnx.ModelProto:
    return parse(f"(float[{rows}, 4] x) => (float[{rows}, 8] y) {{ p = MatMul(x, w)  y = Relu(p) }}", w=WEIGHTS)


def dense(rows: int | str = 2) -> bytes:
    """y = relu(x w). With whole numbers, its answer is exact on every device."""
    return dense_proto(rows).SerializeToString()


def dense_answer(x: Array) -> Array:
    return np.maximum(x @ WEIGHTS, 0)


def rows(count: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).integers(-9, 10, (count, 4)).astype(np.float32)


SUM_AND_DIFFERENCE = model("(float[N] b, float[N] a) => (float[N] z, float[N] d) { z = Add(a, b)  d = Sub(a, b) }")
REVERSE = model(
    "(float[4096] x) => (float[4096] y) { y = Slice(x, start, end, axis, start) }",
    start=np.array([-1]),
    end=np.array([-4097]),
    axis=np.array([0]),
)
POSITIVES = model(
    "(float[N] x) => (float[M] y) { keep = Greater(x, zero)  kept = Compress(x, keep)  y = Add(kept, kept) }",
    zero=np.zeros((), np.float32),
)
"""Twice each positive element: the output's size depends on the data."""
SUM_OVER_AXES = model("(float[2, 3, 4] x, int64[1] axes) => (float[A, B] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
"""An input's values decide its structure."""


def identity(element: int) -> bytes:
    x, y = (onnx.helper.make_tensor_value_info(name, element, ["N"]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "model", [x], [y])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)]).SerializeToString()


def context_of(source: bytes, device: str, **options: Any) -> tiercel.Context:
    return tiercel.build(source, device=device, **options).create_context()


@contextlib.contextmanager
def fails(code: str, pattern: str) -> Iterator[None]:
    with pytest.raises(tiercel.Error, match=pattern) as caught:
        yield
    assert caught.value.code == tiercel.ErrorCode[code]


@contextlib.contextmanager
def gate() -> Iterator[tiercel.Completion]:
    """A completion that ends only after the block."""
    opened = threading.Event()
    try:
        yield tiercel.build_async(dense(), device="cpu", progress=lambda *_: opened.wait())
    finally:
        opened.set()


@contextlib.contextmanager
def held_stream() -> Iterator[tiercel.Stream]:
    """A stream of the CPU that runs nothing until after the block."""
    stream = tiercel.Stream("cpu")
    with gate() as opened:
        stream.wait_for(opened)
        yield stream


def run_script(source: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs Python in a process of its own, where this module is `samples`."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import samples, tiercel\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(source), *map(str, arguments)]
    return subprocess.run(command, check=False, capture_output=True, text=True, timeout=300)


def command_output(*arguments: object, status: int = 0) -> str:
    """Runs the `tiercel` command, and gives its stdout followed by its stderr."""
    program = Path(tiercel.__file__).parent / "bin" / "tiercel"
    result = subprocess.run([program, *map(str, arguments)], check=False, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr
