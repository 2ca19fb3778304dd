"""Writes the files that the fuzzers start from: python seeds.py FOLDER."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx.backend.test.case.node
import onnx.parser

import tiercel
import tiercel.plugin as trtp

GRAPHS = [
    "(float[N, 4] x, float[4, 8] w) => (float[N, 8] y) { p = MatMul(x, w)  y = Softmax(p) }",
    "(bool[N] x) => (int64[1, M] y) { y = NonZero(x) }",
    """(float[2] x, int64 n, bool c) => (float[2] y) { r = RandomUniformLike(x)  y = Loop(n, c, r) <body = step
        (int64 i, bool go, float[2] s) => (bool go, float[2] t) { t = Neg(s) }> }""",
]


def write_arrays(folder: Path) -> None:
    for number, dtype in enumerate(["<f4", ">f8", "?", "u1", ">i2", "V2"]):
        array = np.zeros([(), (0, 2), (2, 3, 2)][number % 3], dtype, order="F")
        np.save(folder / str(number), array)
        (np.savez if number % 2 else np.savez_compressed)(folder / str(number), a=array, b=np.ones(2))


def write_engines(folder: Path) -> None:
    for number, graph in enumerate(GRAPHS):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}').SerializeToString()
        tiercel.build(model, device="cpu", precision="fp16", fp32_nodes=["y"]).save(folder / f"cpu{number}")
        tiercel.build(model, architecture="sm_90").save(folder / f"cuda{number}")

    # Weights of this size are left out of the plan, which then has recipes.
    network = tiercel.Network()
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    network.mark_output(network.add("MatMul", network.add_input("x", np.float32, [8, 64]), weights))
    tiercel.build(network, architecture="sm_90", precision="fp16").save(folder / "recipes")

    @trtp.register("fuzz::scale")
    def describe(x: trtp.TensorDesc, factor: int) -> trtp.TensorDesc:
        return x.like()

    @trtp.impl("fuzz::scale")
    def run(x: trtp.Tensor, factor: int, outputs: tuple[trtp.Tensor], stream: int) -> None:
        np.multiply(x, factor, out=np.asarray(outputs[0]))

    network = tiercel.Network()
    network.mark_output(*network.add_plugin(trtp.op.fuzz.scale(network.add_input("x", np.float32, [-1, 4]), factor=3)))
    tiercel.build(network, device="cpu", shapes={"x": ((1, 4), (2, 4), (3, 4))}).save(folder / "plugin")


def extremes_of(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """Copies with one number made extreme. Changes of bytes seldom do that, since it alters every length around it."""

    def numbers(copy: onnx.ModelProto) -> Iterator[Any]:
        for attribute in copy.graph.node[0].attribute:
            if attribute.type == attribute.INT:
                yield functools.partial(setattr, attribute, "i")
            elif attribute.ints:
                yield functools.partial(attribute.ints.__setitem__, -1)
        for tensor in copy.graph.initializer:
            if values := tensor.int64_data or tensor.float_data:
                yield functools.partial(values.__setitem__, -1)
        for info in copy.graph.input:
            if dims := info.type.tensor_type.shape.dim:
                yield functools.partial(setattr, dims[-1], "dim_value")

    for position in range(len(list(numbers(model)))):
        for value in (0, -1, 2**31, 2**63 - 1, -(2**63)):
            copy = onnx.ModelProto.FromString(model.SerializeToString())
            list(numbers(copy))[position](value)
            yield copy


def write_models(folder: Path) -> None:
    """ONNX's node cases, also with small inputs as constants, which reaches the folding."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = onnx.backend.test.case.node.collect_testcases(None)
    kinds = set()
    for case in cases:
        model, node = case.model, case.model.graph.node[0]
        kind = (node.op_type, len(node.input), *(attribute.name for attribute in node.attribute))
        if len(model.graph.node) > 1 or model.ByteSize() > 2048 or kind in kinds:
            continue
        kinds.add(kind)
        onnx.save(model, folder / case.name)
        for info, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[len(node.input) > 1 :]:
            if isinstance(value, (np.ndarray, np.generic)) and value.size <= 16:
                element = info.type.tensor_type.elem_type or onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
                model.graph.initializer.append(
                    onnx.helper.make_tensor(info.name, element, value.shape, value.flatten())
                )
        for number, variant in enumerate([model, *extremes_of(model)]):
            onnx.save(variant, folder / f"{case.name}_{number}")


if __name__ == "__main__":
    for name, write in (("npy", write_arrays), ("engine", write_engines), ("onnx", write_models)):
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        write(folder)
