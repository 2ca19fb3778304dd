"""Writes small models in ONNX's text syntax, and compares Tiercel with ONNX Runtime on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from numpy.typing import NDArray

import tiercel

Array = NDArray[Any]
Feed = Mapping[str, Array]


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def parse(text: str, opset: int = 18, **constants: Array) -> onnx.ModelProto:
    """`text` is a graph, and then any functions, which belong to the domain "local"."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>\n{text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def one_node(
    operator: str,
    inputs: list[Array | None],
    *,
    dynamic: bool = False,
    outputs: int = 1,
    opset: int = 18,
    **attributes: Any,
) -> tuple[onnx.ModelProto, Feed]:
    """The first array is the model's input, and the others are constants. None is an input left out."""
    domain, _, op_type = operator.rpartition(".")
    names = [f"in{i}" if array is not None else "" for i, array in enumerate(inputs)]
    first = inputs[0]
    assert first is not None
    shape = [f"d{axis}" for axis in range(first.ndim)] if dynamic else first.shape
    node = onnx.helper.make_node(op_type, names, [f"out{i}" for i in range(outputs)], domain=domain, **attributes)
    graph = onnx.helper.make_graph(
        [node],
        op_type,
        [onnx.helper.make_tensor_value_info("in0", onnx.helper.np_dtype_to_tensor_dtype(first.dtype), shape)],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output],
        [onnx.numpy_helper.from_array(x, name) for name, x in zip(names[1:], inputs[1:], strict=True) if x is not None],
    )
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid(domain or "com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), {"in0": first}


def build(model: onnx.ModelProto, device: str = "cpu", **options: Any) -> tiercel.Engine:
    return tiercel.build(model.SerializeToString(), device=device, **options)


def all_inputs(model: onnx.ModelProto, feed: Feed) -> tuple[onnx.ModelProto, Feed]:
    """Turns the constants into inputs whose dimensions are all dynamic."""
    arrays = dict(feed)
    for constant in model.graph.initializer:
        array = arrays[constant.name] = onnx.numpy_helper.to_array(constant)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(constant.name, constant.data_type, [None] * array.ndim)
        )
    del model.graph.initializer[:]
    return model, arrays


def run(device: str, model: onnx.ModelProto, feed: Feed) -> list[Array]:
    got = build(model, device).create_context().infer(feed)
    return [got[output.name] for output in model.graph.output]


def assert_agrees(device: str, model: onnx.ModelProto, *feeds: Feed, steps: int = 0, **options: Any) -> tiercel.Engine:
    """Runs all feeds through one context of an engine that was saved and loaded. Integers may be `steps` apart."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    engine = tiercel.load(build(model, device, **options).serialize(), device=device)
    context = engine.create_context()
    assert feeds
    for feed in feeds:
        got = context.infer(feed)
        for output, want in zip(model.graph.output, session.run(None, dict(feed)), strict=True):
            assert (got[output.name].shape, got[output.name].dtype) == (want.shape, want.dtype), output.name
            rtol, atol = (1e-4, 1e-4) if want.dtype.kind == "f" else (0, steps)
            np.testing.assert_allclose(got[output.name], want, rtol=rtol, atol=atol, err_msg=output.name)
    return engine


def is_one_segment(engine: tiercel.Engine) -> bool:
    """Whether it was compiled when it was built, and runs with no help from the host."""
    return bool(engine.describe()["segments"] == 1)
