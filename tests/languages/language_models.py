"""The models that the programs in this folder read.

python language_models.py FOLDER
"""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

import onnx

ROOT = Path(__file__).parents[2]
EXAMPLE = runpy.run_path(str(ROOT / "examples/languages/model.py"))
GRAPHS = {
    "lookup": """(int64[n] indices) => (float[n] y) <float[3] table = {10, 20, 30}> { y = Gather(table, indices) }""",
    "running_sum": """(float[2] x, float[2] total) => (float[2] y, float[2] next) {
        next = Add(x, total)  y = Neg(next) }""",
    "nonzero": """(int64[n] x) => (int64[1, m] places, int64[n] negated) { places = NonZero(x)  negated = Neg(x) }""",
    "doubles": """(double[2] x) => (double[2] y) { y = Neg(x) }""",
    "unknown": """(float[2] x) => (float[2] y) { y = NoSuchOperator(x) }""",
}


def write_models(folder: Path) -> None:
    onnx.save(EXAMPLE["two_layers"](), folder / "two_layers.onnx")
    for name, graph in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {name} {graph}')
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
