"""The quantiser, from Python, from the command and inside a build."""

from __future__ import annotations

import json
import math
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from samples import Array, command_output, parse

import tiercel


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def in_opset(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    proto.opset_import[0].version = opset
    return proto


def block() -> onnx.ModelProto:
    graph = """(float[N, 3, 8, 8] x) => (float[N, 10] y) {
        stem = Conv<pads = [1, 1, 1, 1]>(x, w1, b)  a = Relu(stem)
        inner = Conv<pads = [1, 1, 1, 1], group = 2>(a, w2)  sum = Add(inner, a)  r = Relu(sum)
        up = ConvTranspose<strides = [2, 2]>(r, w3)  pooled = GlobalMaxPool(up)  flat = Flatten(pooled)
        y = Gemm<transB = 1>(flat, w4) }"""
    weights = {"w1": normal(8, 3, 3, 3), "w2": normal(8, 4, 3, 3) / 6, "w3": normal(8, 6, 2, 2), "w4": normal(10, 6)}
    return in_opset(parse(graph, b=normal(8), **weights), 17)


def product(weights: Array) -> onnx.ModelProto:
    rows, columns = weights.shape
    return parse(f"(float[N, {rows}] x) => (float[N, {columns}] y) {{ y = MatMul(x, w) }}", w=weights)


PICTURES = [{"x": normal(4, 3, 8, 8, seed=seed)} for seed in range(3)]


def run(model: Any, feed: dict[str, Array], device: str = "cpu") -> Array:
    return tiercel.build(model, device=device).create_context().infer(feed)["y"]


def run_in_onnxruntime(model: bytes, feed: dict[str, Array]) -> Array:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return np.asarray(onnxruntime.InferenceSession(model, options).run(["y"], feed)[0])


def error(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected.astype(float)))


def report_of(model: bytes) -> dict[str, Any]:
    (entry,) = (entry for entry in onnx.load_from_string(model).metadata_props if entry.key == "tiercel.quantize")
    report: dict[str, Any] = json.loads(entry.value)
    return report


def kept_in(model: bytes) -> list[str]:
    return [kept["node"] for kept in report_of(model)["kept_in_floats"]]


def initializer(model: bytes, prefix: str) -> Array:
    (found,) = (tensor for tensor in onnx.load_from_string(model).graph.initializer if tensor.name.startswith(prefix))
    return onnx.numpy_helper.to_array(found)


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.03), ("fp8", 0.1)])
def test_the_result_is_standard_onnx_near_the_float_model(device: str, precision: str, most: float) -> None:
    small = tiercel.quantize(block(), PICTURES, precision=precision, output="small.onnx")
    assert Path("small.onnx").read_bytes() == small
    feed = {"x": np.concatenate([sample["x"] for sample in PICTURES])}
    theirs = run_in_onnxruntime(small, feed)
    assert error(run(small, feed, device), theirs) < most / 10
    report = report_of(small)
    assert (report["layers"], report["quantized"], report["samples"]) == (4, 4, 3)
    assert 1e-3 < report["error"] < most
    assert report["error"] == pytest.approx(error(theirs, run(block(), feed)), rel=0.05)
    graph = onnx.load_from_string(small).graph
    assert not {"w1", "w2", "w3", "w4"} & {tensor.name for tensor in graph.initializer}
    assert [initializer(small, f"w{number}_scale").size for number in (1, 2, 3, 4)] == [8, 8, 6, 10]
    assert sum("a" in node.input for node in graph.node) == 1


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("clamp", ["Relu(c)", "Clip(c, low, high)"])
def test_onnxruntimes_optimiser_keeps_the_answer(precision: str, clamp: str) -> None:
    graph = f"""(float[1, 8, 8, 8] x) => (float[1, 8, 4, 4] y) {{ c = Conv(x, w)  r = {clamp}
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)  d = Conv(p, u)  e = Relu(d)  y = MatMul(e, v) }}"""
    weights = {"w": normal(8, 8, 1, 1), "u": normal(8, 8, 1, 1, seed=1), "v": normal(4, 4)}
    model = parse(graph, **weights, low=np.array(0, "f4"), high=np.array(6, "f4"))
    feed = {"x": normal(1, 8, 8, 8)}
    small = tiercel.quantize(model, feed, precision=precision, tolerance=math.inf)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    assert error(onnxruntime.InferenceSession(small, options).run(["y"], feed)[0], run(small, feed)) < 0.01


@pytest.mark.parametrize(("precision", "greatest"), [("int8", 127), ("fp8", 448)])
def test_weights_take_the_nearest_code(precision: str, greatest: int) -> None:
    weights = normal(64, 5) ** 5
    weights[:, 4] = 0
    small = tiercel.quantize(product(weights), {"x": normal(9, 64)}, precision=precision, smoothing=0)
    scales, codes = initializer(small, "w_scale"), initializer(small, "w_quantized")
    assert_allclose(scales, [*np.abs(weights[:, :4]).max(axis=0) / greatest, 1], rtol=1e-6)
    scaled = weights / scales
    assert_array_equal(codes.astype(float), (np.rint(scaled) if precision == "int8" else scaled).astype(codes.dtype))


def test_each_method_chooses_its_range() -> None:
    x = np.random.default_rng(0).laplace(size=(50_000, 8)).astype(np.float32)
    x[0, 0] = 20

    def limit(values: Array = x, steps: int = 127, **options: Any) -> float:
        small = tiercel.quantize(product(normal(8, 2)), {"x": values}, smoothing=0, **options)
        return float(initializer(small, "x_scale")) * steps

    def squared_error(end: float) -> float:
        return float(np.mean((np.clip(np.rint(x * 127 / end), -127, 127) * end / 127 - x) ** 2))

    assert limit(ranges="minmax") == pytest.approx(20)
    assert limit(np.abs(x), 255, ranges="minmax") == pytest.approx(20)
    assert limit(ranges="percentile", percentile=99.9) == pytest.approx(np.percentile(np.abs(x), 99.9), abs=0.02)
    assert squared_error(limit()) < 1.02 * min(map(squared_error, np.arange(6, 20, 0.5)))
    assert np.percentile(np.abs(x), 99.9) < limit(ranges="entropy") < 15


@pytest.mark.parametrize("transposed", [False, True])
def test_smoothing_rescues_outlying_channels(transposed: bool) -> None:
    x, weights = normal(64, 32), normal(32, 16)
    x[:, 5] *= 100
    weights[5] /= 100
    graph = "(float[N, 32] x) => (float[N, 16] y) { y = Gemm<transB = 1>(x, w) }"
    model = parse(graph, w=weights.T.copy()) if transposed else product(weights)
    plain, smooth = (tiercel.quantize(model, {"x": x}, smoothing=share, tolerance=math.inf) for share in (0, None))
    assert (report_of(plain)["smoothed"], report_of(smooth)["smoothed"]) == ([], ["x"])
    assert error(run_in_onnxruntime(smooth, {"x": x}), x @ weights) < 0.02
    assert error(run_in_onnxruntime(plain, {"x": x}), x @ weights) > 0.2


def test_only_the_layers_that_break_the_tolerance_stay_in_floats() -> None:
    # A huge channel that the next layer ignores leaves that layer's input no precision.
    weights = {f"w{number}": np.linalg.qr(normal(16, 16, seed=number))[0] for number in range(9)}
    for number in (2, 7):
        weights[f"w{number - 1}"][:, 0] *= 500
        weights[f"w{number}"][0] /= 500
    nodes = " ".join(f"t{number + 1} = MatMul(t{number}, w{number})" for number in range(9))
    model = parse(f"(float[N, 16] t0) => (float[N, 16] y) {{ {nodes} y = Identity(t9) }}", **weights)
    feed = {"t0": normal(64, 16)}
    small = tiercel.quantize(model, feed, smoothing=0, tolerance=0.05)
    assert kept_in(small) == ["t3", "t8"]
    assert error(run(small, feed), run(model, feed)) <= 0.05
    assert kept_in(tiercel.quantize(model, feed, tolerance=math.inf, fp32_nodes="t[12]")) == ["t1", "t2"]


def test_a_selection_is_judged_by_what_it_selects_from() -> None:
    graph = """(float[N, 8] x) => (float[M, 8] y) {
        scores = MatMul(x, w)  best = ReduceMax<keepdims = 0>(scores, last)  high = Greater(best, one)
        rows = Compress<axis = 0>(x, high)  y = MatMul(rows, w) }"""
    model = parse(graph, w=normal(8, 8), last=np.array([1]), one=np.array(3, np.float32))
    small = tiercel.quantize(model, {"x": normal(500, 8)})
    assert kept_in(small) == ["y"]
    assert 1e-3 < report_of(small)["error"] < 0.02


OLD_NODES = {
    7: """u = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(c)  p = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 0.5>(u)
        s = Slice<starts = [1], ends = [5], axes = [2]>(p)  k = Clip<min = -1.0, max = 6.0>(s)
        d = Dropout<ratio = 0.5>(k)  y, places = TopK<k = 2>(d)""",
    11: """a, b = Split<axis = 1>(c)  e, f = Split<axis = 2, split = [1, 3]>(a)  m = ReduceMean<axes = [2]>(b)
        s = ReduceSum<axes = [2], keepdims = 0>(f)  u = Unsqueeze<axes = [2]>(s)  t = Sum(m, u, e)
        last = Softmax<axis = 3>(t)  y = LogSoftmax(last)""",
    12: """total = ReduceSum<keepdims = 0>(c)  high = Less(total, total)
        y = If(high) <then_branch = a () => (float[A, B, C, D] p) { p = ReduceMin<axes = [2]>(c) },
                      else_branch = b () => (float[A, B, C, D] q) { q = ReduceMax<axes = [2]>(c) }>""",
}


@pytest.mark.parametrize("opset", OLD_NODES)
@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_an_old_opset_is_raised(opset: int, precision: str) -> None:
    graph = f"(float[1, 4, 4, 4] x) => (float[A, B, C, D] y) {{ c = Conv(x, w)  {OLD_NODES[opset]} }}"
    # Both types hold these values exactly, so any difference comes from the other nodes.
    model = in_opset(parse(graph, w=np.eye(4, dtype=np.float32)[::-1].reshape(4, 4, 1, 1).copy()), opset)
    feed = {"x": np.sign(normal(1, 4, 4, 4))}
    small = tiercel.quantize(model, feed, precision=precision, ranges="minmax")
    expected = run_in_onnxruntime(model.SerializeToString(), feed)
    assert_allclose(run_in_onnxruntime(small, feed), expected, atol=1e-5)
    assert_allclose(run(small, feed), expected, atol=1e-5)


def test_weights_may_be_computed_shared_external_or_in_16_bits() -> None:
    graph = """(float16[N, 8] x) => (float16[N, 8] y) {
        t = Transpose(w)  a = MatMul(x, t)  b = MatMul(a, t)  y = Add(b, bias) }"""
    model = parse(graph, w=normal(8, 8).astype(np.float16), bias=normal(8).astype(np.float16))
    feed = {"x": normal(32, 8).astype(np.float16)}
    expected = run(model, feed)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    small = tiercel.quantize("m.onnx", feed, smoothing=0)
    assert initializer(small, "t_quantized").dtype == np.int8
    assert "Transpose" not in [node.op_type for node in onnx.load_from_string(small).graph.node]
    assert error(run_in_onnxruntime(small, feed), expected) < 0.03
    engine = tiercel.build("m.onnx", device="cpu", precision="int8", calibrate=feed)
    for source in ("m.onnx", "m.data"):
        with pytest.raises(tiercel.Error, match=source):
            tiercel.quantize("m.onnx", feed, output=source)
        with pytest.raises(tiercel.Error, match=source):
            engine.save(source)


def test_samples_are_not_held() -> None:
    alive: list[weakref.ref[Array]] = []
    most = 0

    def made(number: int) -> dict[str, Array]:
        nonlocal most
        most = max(most, sum(array() is not None for array in alive))
        alive.append(weakref.ref(x := normal(2, 8, seed=number)))
        return {"x": x}

    class Lazy(Sequence[Any]):
        def __len__(self) -> int:
            return 40

        def __getitem__(self, number: Any) -> Any:
            return made(number)

    def yielded() -> Iterator[dict[str, Array]]:
        yield from map(made, range(40))

    model, steps = product(normal(8, 4)), []
    small = tiercel.quantize(model, Lazy(), progress=lambda *step: steps.append(step))
    assert tiercel.quantize(model, yielded()) == small
    assert most <= 2
    assert {("finding extremes", 40, 40), ("choosing ranges", 40, 40)} <= set(steps)
    np.savez("stack.npz", x=np.stack([made(number)["x"] for number in range(40)]))
    assert tiercel.quantize(model, "stack.npz") == small


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp16"}, "int8 or fp8, not fp16"),
        ({"ranges": "best"}, "not a range method"),
        ({"ranges": "entropy", "precision": "fp8"}, "with fp8 use"),
        ({"percentile": 99}, "goes with the ranges"),
        ({"percentile": 0.99, "ranges": "percentile"}, "from 50 to 100"),
        ({"smoothing": 2}, "from 0 to 1"),
        ({"tolerance": -1}, "relative error"),
        ({"tolerance": 1e-5}, "no layer can take int8"),
        ({"fp32_nodes": ["z"]}, "has no node 'z'"),
        ({"fp32_nodes": ["*"]}, "every layer stays in floats"),
        ({"samples": []}, "no samples"),
        ({"samples": 3}, "not a int"),
        ({"samples": ["missing.npz"]}, "cannot read"),
        ({"samples": {"x": normal(2, 7)}}, "'x'"),
        ({"samples": {"x": np.full((1, 8), np.nan, np.float32)}}, "sample 0, the tensor 'x' holds an infinity or NaN"),
        ({"model": parse("(float[N, 8] x) => (float[N, 8] y) { y = Relu(x) }")}, "has no Conv"),
    ],
)
def test_what_is_wrong_is_named(options: dict[str, Any], message: str) -> None:
    with pytest.raises(tiercel.Error, match=message):
        tiercel.quantize(**{"model": product(normal(8, 4)), "samples": {"x": normal(9, 8)}, **options})


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_build_quantises(device: str, precision: str) -> None:
    with pytest.raises(tiercel.Error, match="pass them as `calibrate`"):
        tiercel.build(block(), device=device, precision=precision)
    built = tiercel.build(block(), device=device, precision=precision, calibrate=PICTURES)
    engine = tiercel.load(built.serialize(), device=device)
    assert engine.precision == precision
    small = tiercel.quantize(block(), PICTURES, precision=precision)
    assert json.loads(engine.metadata["tiercel.quantize"]) == report_of(small)
    found = engine.create_context().infer(PICTURES[0])["y"]
    assert_array_equal(
        tiercel.build(small, device=device, precision=precision).create_context().infer(PICTURES[0])["y"], found
    )
    assert error(found, run(block(), PICTURES[0])) < 0.1
    assert tiercel.verify(engine, PICTURES[0])["agrees"]
    with pytest.raises(tiercel.Error, match="quantised already"):
        tiercel.quantize(small, PICTURES)


def test_the_command_takes_images_and_arrays() -> None:
    onnx.save(block(), "m.onnx")
    Path("images").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (3, 1, 12, 10, 3), np.uint8)
    for number, picture in enumerate(pixels):
        Image.fromarray(picture[0]).save(f"images/{number}.png")
    start = ("quantize", "m.onnx", "-o", "small.onnx")
    assert "--preprocess x=" in command_output(*start, "images", status=2)
    printed = command_output(*start, "images", "--preprocess", "x=rgb", "--fp32-node", "stem", "--ranges", "minmax")
    assert "3 of 4 layers are in int8, from 3 samples" in printed
    assert "it was asked for" in printed
    options: dict[str, Any] = {"preprocess": {"x": tiercel.Preprocess()}, "fp32_nodes": "stem", "ranges": "minmax"}
    assert Path("small.onnx").read_bytes() == tiercel.quantize("m.onnx", [{"x": x} for x in pixels], **options)

    np.savez("a.npz", x=PICTURES[0]["x"])
    assert "4 of 4 layers are in fp8" in command_output(*start, "a.npz", "--precision", "fp8", "--tolerance", "inf")
    building = ("build", "m.onnx", "-o", "e", "--device", "cpu", "--precision", "int8")
    assert "4 of 4 layers are in int8" in command_output(*building, "--calibrate", "a.npz")
    assert "--calibrate" in command_output(*building, status=1)
    assert "a.npz" in command_output("quantize", "m.onnx", "a.npz", "-o", "a.npz", status=1)
