"""Runs every family of operators at a usual size and at ten times that, and flags what grows faster than its job.

    python bench/operator_sweep.py [--device cuda --precision fp16] [--threads N] [--peer] [NAME ...]

Each operator takes a matrix that is long (a few long rows), wide (many short rows) and odd (prime sides). A job is the
elements that go in and out. Time, memory and the time to build are flagged where they grow well beyond it, and so is
an operator that is far slower for each element than a copy. `--peer` adds the ratio to ONNX Runtime's time on the CPU.
The exit status is 1 if anything is flagged.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import tiercel

Array = NDArray[Any]
RANDOM = np.random.default_rng(0)
SHAPES = {
    "long": ((4, 65536), (4, 655360)),
    "wide": ((16384, 16), (163840, 16)),
    "odd": ((263, 997), (829, 3163)),
}
# Beyond what leaving the caches costs a copy. A sort or a transform also has a logarithm.
TIME_ALLOWANCE = 2.5
MEMORY_ALLOWANCE = 1.7
MOST_BUILD_SECONDS = 1.0
MOST_COPIES = 100


@dataclass
class Case:
    """One node. Inputs that are `Fed` come at run time, None is left out, and the others are constants."""

    operator: str
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    passes: float = 1  # How many times the job needs to touch each element.

    @property
    def feed(self) -> dict[str, Array]:
        return {f"in{i}": x.array for i, x in enumerate(self.inputs) if isinstance(x, Fed)}

    def model(self) -> bytes:
        names = ["" if x is None else f"in{i}" for i, x in enumerate(self.inputs)]
        node = helper.make_node(self.operator, names, [f"out{i}" for i in range(self.outputs)], **self.attributes)
        graph = helper.make_graph(
            [node],
            self.operator,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
            [
                numpy_helper.from_array(np.asarray(x), name)
                for name, x in zip(names, self.inputs, strict=True)
                if name and not isinstance(x, Fed)
            ],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return bytes(model.SerializeToString())


@dataclass
class Fed:
    array: Array


def noise(*shape: int) -> Fed:
    return Fed(RANDOM.random(shape, np.float32) * 2 - 1)


def indices(limit: int, *shape: int) -> Fed:
    return Fed(RANDOM.integers(0, limit, shape))


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def image(rows: int, columns: int) -> Fed:
    """A channel for each row."""
    side = int(columns**0.5)
    return noise(1, rows, side, columns // side)


def resize(rows: int, columns: int, scale: float, **attributes: Any) -> Case:
    return Case("Resize", [image(rows, columns), None, floats(1, 1, scale, scale)], attributes, passes=4)


def roi_align(rows: int, columns: int) -> Case:
    x = image(rows, columns)
    count, side = columns // 49 + 1, x.array.shape[2]
    corners = RANDOM.random((count, 2), np.float32) * side * 0.8
    regions = np.concatenate([corners, corners + min(side / 5, 20)], 1)
    bins = {"output_height": 7, "output_width": 7}
    return Case("RoiAlign", [x, Fed(regions), indices(1, count)], bins, passes=16)


def deform_conv(rows: int, columns: int) -> Case:
    x = image(rows, columns)
    offsets = noise(1, 18, *x.array.shape[2:])
    return Case("DeformConv", [x, noise(4, rows, 3, 3).array, offsets], {"pads": [1] * 4}, passes=36)


def col2im(rows: int, columns: int) -> Case:
    side = int((columns / 9) ** 0.5)
    return Case("Col2Im", [noise(1, rows * 9, side**2), [2 * side + 1] * 2, [3, 3]], {"strides": [2, 2]})


def depthwise(rows: int, columns: int, size: int) -> Case:
    attributes = {"group": rows, "pads": [size // 2] * 4}
    return Case("Conv", [image(rows, columns), noise(rows, 1, size, size).array], attributes, passes=size)


def pool(operator: str, rows: int, columns: int, size: int, stride: int) -> Case:
    attributes = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
    return Case(operator, [image(rows, columns)], attributes, passes=size)


OPERATORS: dict[str, Callable[[int, int], Case]] = {
    "add_row": lambda r, c: Case("Add", [noise(r, c), noise(c)]),
    "add_column": lambda r, c: Case("Add", [noise(r, c), noise(r, 1)]),
    "gelu": lambda r, c: Case("Gelu", [noise(r, c)]),
    "power": lambda r, c: Case("Pow", [Fed(noise(r, c).array + 2), floats(1.7)]),
    "sine": lambda r, c: Case("Sin", [noise(r, c)]),
    "where": lambda r, c: Case("Where", [Fed(noise(r, c).array > 0), noise(r, c), noise(c)]),
    "to_half": lambda r, c: Case("Cast", [noise(r, c)], {"to": 10}),
    "to_integer": lambda r, c: Case("Cast", [noise(r, c)], {"to": 6}),
    "integer_remainder": lambda r, c: Case("Mod", [indices(1000, r, c), [7]]),
    "quantize": lambda r, c: Case("QuantizeLinear", [noise(r, c), np.float32(0.01), np.int8(0)]),
    "transpose": lambda r, c: Case("Transpose", [noise(r, c)]),
    "transpose_integers": lambda r, c: Case("Transpose", [indices(9, r, c)]),
    "concat": lambda r, c: Case("Concat", [noise(r, c), noise(r, 1)], {"axis": 1}),
    "reverse": lambda r, c: Case("Slice", [noise(r, c), [-1], [-c - 1], [1], [-1]]),
    "pad": lambda r, c: Case("Pad", [noise(r, c), [1, 3, 1, 3]]),
    "pad_reflect": lambda r, c: Case("Pad", [noise(r, c), [1, 3, 1, 3]], {"mode": "reflect"}),
    "tile": lambda r, c: Case("Tile", [noise(r, c), [1, 2]]),
    "triangle": lambda r, c: Case("Trilu", [noise(r, c)]),
    "pixel_shuffle": lambda r, c: Case("DepthToSpace", [image(r // 4 * 4, c)], {"blocksize": 2, "mode": "CRD"}),
    "one_hot": lambda r, c: Case("OneHot", [indices(c, r), c, floats(0, 1)]),
    "gather_rows": lambda r, c: Case("Gather", [noise(r, c), indices(r, r)]),
    "gather_columns": lambda r, c: Case("Gather", [noise(r, c), indices(c, c)], {"axis": 1}),
    "gather_elements": lambda r, c: Case("GatherElements", [noise(r, c), indices(c, r, c)], {"axis": 1}),
    "scatter_rows": lambda r, c: Case("ScatterND", [noise(r, c), Fed(RANDOM.permutation(r)[:, None]), noise(r, c)]),
    "scatter_add": lambda r, c: Case(
        "ScatterElements", [noise(r, c), indices(c, r, c), noise(r, c)], {"axis": 1, "reduction": "add"}
    ),
    "sum_all": lambda r, c: Case("ReduceSum", [noise(r, c)]),
    "sum_rows": lambda r, c: Case("ReduceSum", [noise(r, c), [1]]),
    "sum_columns": lambda r, c: Case("ReduceSum", [noise(r, c), [0]]),
    "max_rows": lambda r, c: Case("ReduceMax", [noise(r, c), [1]]),
    "log_sum_exp": lambda r, c: Case("ReduceLogSumExp", [noise(r, c), [1]], passes=2),
    "arg_max_rows": lambda r, c: Case("ArgMax", [noise(r, c)], {"axis": 1}),
    "arg_max_columns": lambda r, c: Case("ArgMax", [noise(r, c)], {"axis": 0}),
    "scan_rows": lambda r, c: Case("CumSum", [noise(r, c), 1]),
    "scan_columns": lambda r, c: Case("CumSum", [noise(r, c), 0]),
    "softmax_rows": lambda r, c: Case("Softmax", [noise(r, c)]),
    "softmax_columns": lambda r, c: Case("Softmax", [noise(r, c)], {"axis": 0}),
    "layer_norm": lambda r, c: Case("LayerNormalization", [noise(r, c), noise(c).array]),
    "instance_norm": lambda r, c: Case("InstanceNormalization", [image(r, c), noise(r).array, noise(r).array]),
    "local_response": lambda r, c: Case("LRN", [image(r, c)], {"size": 5}, passes=5),
    "top_few": lambda r, c: Case("TopK", [noise(r, c), [5]], outputs=2, passes=4),
    "sort": lambda r, c: Case("TopK", [noise(r, c), [c]], outputs=2, passes=16),
    "max_pool": partial(pool, "MaxPool", size=3, stride=2),
    "average_pool": partial(pool, "AveragePool", size=7, stride=1),
    "depthwise_3": partial(depthwise, size=3),
    "depthwise_13": partial(depthwise, size=13),
    "product": lambda r, c: Case("MatMul", [noise(r, c), noise(c, 4).array], passes=4),
    "resize_nearest": partial(resize, scale=1.5, mode="nearest"),
    "resize_linear": partial(resize, scale=2, mode="linear"),
    "resize_cubic": partial(resize, scale=1.5, mode="cubic"),
    "resize_antialias": partial(resize, scale=0.3, mode="linear", antialias=1),
    "grid_sample": lambda r, c: Case("GridSample", [image(r, c), noise(1, 1, c, 2)], passes=4),
    "roi_align": roi_align,
    "deform_conv": deform_conv,
    "col2im": col2im,
    "dft": lambda r, c: Case("DFT", [noise(r, c, 1)], passes=16),
    "stft": lambda r, c: Case("STFT", [noise(r, c, 1), c // 8, np.ones(c // 4, np.float32)], passes=16),
}


@dataclass
class Cost:
    job: float
    seconds: float
    bytes: int
    build_seconds: float
    peer_seconds: float | None = None


def median_seconds(run: Callable[[], object], clock: Callable[[], float]) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.02:
        started = clock()
        run()
        times.append(clock() - started)
    return statistics.median(times)


def measure(case: Case, options: argparse.Namespace, with_peer: bool = False) -> Cost:
    model, feed = case.model(), case.feed
    # One thread's own time does not depend on what else the machine is doing.
    clock = time.process_time if options.device == "cpu" and options.threads == 1 else time.perf_counter
    started = clock()
    threads = {"threads": options.threads} if options.device == "cpu" else {}
    engine = tiercel.build(model, device=options.device, precision=options.precision, **threads)
    build_seconds = clock() - started
    context = engine.create_context()
    tensors = feed | context.infer(feed)
    for name, array in tensors.items():
        context.bind(name, tiercel.Tensor.from_numpy(array, engine.device))
    facts = engine.describe()
    cost = Cost(
        job=sum(x.size for x in tensors.values()),
        seconds=median_seconds(lambda: context.enqueue().wait(), clock),
        bytes=facts["weight_bytes"] + facts["context_bytes"] + sum(x.nbytes for x in tensors.values()),
        build_seconds=build_seconds,
    )
    if with_peer:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = options.threads, 4
        try:
            session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
            cost.peer_seconds = median_seconds(lambda: session.run(None, feed), clock)
        except (onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented, RuntimeError):
            pass  # It lacks the operator.
    return cost


def flags_of(usual: Cost, large: Cost, copies: list[Cost], passes: float, device: str) -> list[str]:
    growth = large.job / usual.job
    small_copy, large_copy = (x.seconds / x.job for x in copies)
    # A GPU's build is mostly its compiler's time, whatever the size.
    most_build_seconds = MOST_BUILD_SECONDS + (3 * usual.build_seconds if device != "cpu" else 0)
    checks = {
        "time grows": large.seconds > usual.seconds * growth * max(large_copy / small_copy, 1) * TIME_ALLOWANCE,
        "memory grows": large.bytes > usual.bytes * growth * MEMORY_ALLOWANCE,
        "slow to build": large.build_seconds > most_build_seconds,
        "slow": large.seconds > large.job * large_copy * passes * MOST_COPIES,
    }
    return [flag for flag, holds in checks.items() if holds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(OPERATORS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(OPERATORS):
        parser.error(f"there is no operator called {', '.join(sorted(unknown))}")

    copies = [measure(Case("Neg", [noise(*shape)]), options) for shape in SHAPES["long"]]
    print(
        f"{'operator':20}{'shape':6}{'ms':>9}{'x10, ms':>9}{'job':>7}{'time':>7}{'memory':>7}{'build s':>8}{'peer':>7}"
    )
    flagged = 0
    for name in options.names or OPERATORS:
        for kind, (usual_shape, large_shape) in SHAPES.items():
            case = OPERATORS[name](*usual_shape)
            usual = measure(case, options, options.peer)
            large = measure(OPERATORS[name](*large_shape), options)
            flags = flags_of(usual, large, copies, case.passes, options.device)
            flagged += bool(flags)
            peer = f"{usual.seconds / usual.peer_seconds:.2f}" if usual.peer_seconds else "-"
            print(
                f"{name:20}{kind:6}{1e3 * usual.seconds:9.3f}{1e3 * large.seconds:9.3f}{large.job / usual.job:7.1f}"
                f"{large.seconds / usual.seconds:7.1f}{large.bytes / usual.bytes:7.1f}{large.build_seconds:8.2f}"
                f"{peer:>7}  {', '.join(flags)}",
                flush=True,
            )
    print(f"{flagged} flagged")
    return 1 if flagged else 0


if __name__ == "__main__":
    sys.exit(main())
