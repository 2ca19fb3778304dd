"""Writes the small model that the examples beside this file run: two dense layers, for any number of rows.

python model.py MODEL.onnx
"""

from __future__ import annotations

import sys

import numpy as np
import onnx
from numpy.typing import NDArray

FIRST = (np.arange(32, dtype=np.float32) % 5 - 2).reshape(4, 8)
SECOND = (np.arange(16, dtype=np.float32) % 3 - 1).reshape(8, 2)


def two_layers() -> onnx.ModelProto:
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21], metadata_props: ["classes": "left right"]>
        two_layers (float[batch, 4] x) => (float[batch, 2] y) {
            product = MatMul(x, first)
            hidden = Relu(product)
            y = MatMul(hidden, second)
        }""")
    weights = {"first": FIRST, "second": SECOND}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    return model


def answer(x: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.maximum(x @ FIRST, 0) @ SECOND, np.float32)


if __name__ == "__main__":
    onnx.save(two_layers(), sys.argv[1])
