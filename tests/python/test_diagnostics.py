"""`profile`, `verify`, calibration and pinned nodes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from samples import POSITIVES, SUM_OVER_AXES, Array, dense, fails, model, parse, rows
from samples import command_output as command

import tiercel

RANDOM = np.random.default_rng(0)


def noise(*shape: int, scale: float = 1) -> Array:
    return RANDOM.normal(0, scale, shape).astype(np.float32)


def blocks(gain: float, count: int = 10) -> bytes:
    """Residual blocks. In the fourth, the hidden tensor is `gain` squared times as large as in the others."""
    body, weights = [], {}
    for i in range(count):
        scale = gain if i == 3 else 1
        weights[f"norm{i}"] = np.full(64, scale, np.float32)
        weights[f"up{i}"] = noise(64, 128, scale=scale / 8)
        weights[f"down{i}"] = noise(128, 64, scale=1 / scale / 12)
        weights[f"back{i}"] = np.float32(1 / scale)
        body.append(f"""[norm_{i}] n{i} = LayerNormalization(x{i}, norm{i})  [up_{i}] u{i} = MatMul(n{i}, up{i})
            [relu_{i}] r{i} = Relu(u{i})  [down_{i}] d{i} = MatMul(r{i}, down{i})  [back_{i}] b{i} = Mul(d{i}, back{i})
            [add_{i}] x{i + 1} = Add(x{i}, b{i})""")
    return model(f"(float[32, 64] x0) => (float[32, 64] x{count}) {{ {' '.join(body)} }}", **weights)


OVERFLOWING = blocks(300)
X = {"x0": noise(32, 64)}

PARTS = model(
    """(float[1, 8, 16, 16] x, int64[2, 1] at) => (float[] y, int64[] best) {
        [first] a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Relu(a)  [second] c = Conv<pads = [1, 1, 1, 1]>(b, w)
        d = Add(c, b)  e = Concat<axis = 1>(d, b, x)  f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
        g = Reshape(f, flat)  h = Pad(g, pads)  i = ScatterND(h, at, patch)  y = Softmax(i)  best = ArgMax(patch) }""",
    w=noise(8, 8, 3, 3, scale=0.1),
    flat=np.array([24, 64]),
    pads=np.array([1, 0, 1, 0]),
    patch=noise(2, 64),
)
PARTS_INPUTS = {"x": noise(1, 8, 16, 16), "at": np.array([[3], [25]])}
LOOP = model(
    """(float[2, 4] x, int64 steps) => (float[2, 4] y) { y = Loop(steps, , x) <body = step (int64 i, bool go,
        float[2, 4] s) => (bool more, float[2, 4] t) { more = Identity(go)  [inner] t = MatMul(s, w) }> }""",
    w=noise(4, 4),
)


def pinned(engine: tiercel.Engine) -> dict[str, tuple[bool, bool]]:
    return {pin["node"]: (pin["operands"], pin["results"]) for pin in engine.describe()["kept_in_fp32"]}


def test_profile_counts_each_kernels_work(device: str, tmp_path: Path) -> None:
    engine = tiercel.build(dense("N"), device=device)
    report = tiercel.profile(engine, {"x": rows(100)}, runs=3, trace=tmp_path / "trace.json")
    (kernel,) = report["kernels"]
    assert (kernel["nodes"], kernel["calls"], kernel["tactic"]) == (
        ["p", "y"],
        1,
        engine.describe()["kernels"][0]["tactic"],
    )
    assert (kernel["operations"], kernel["bytes"]) == (2 * 100 * 4 * 8, 4 * (100 * 4 + 4 * 8 + 100 * 8))
    seconds, ceilings = kernel["microseconds"] / 1e6, report["ceilings"]
    assert kernel["arithmetic_share"] == pytest.approx(kernel["operations"] / seconds / ceilings["fp32_per_second"])
    assert kernel["bandwidth_share"] == pytest.approx(kernel["bytes"] / seconds / ceilings["bytes_per_second"])
    (event,) = [
        event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"
    ]
    assert (event["name"], event["ts"], event["dur"] > 0) == ("MatMul p .. y", 0, True)


def test_profile_adds_up_a_loops_steps(device: str) -> None:
    report = tiercel.profile(tiercel.build(LOOP, device=device), {"x": rows(2), "steps": 21}, runs=1)
    # A GPU's loop takes several steps at a time, each with a kernel of its own.
    inner = [kernel for kernel in report["kernels"] if "inner" in kernel["nodes"]]
    assert [sum(kernel[key] for kernel in inner) for key in ("calls", "operations")] == [21, 21 * 2 * 2 * 4 * 4]


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        (PARTS, PARTS_INPUTS),
        (OVERFLOWING, X),
        (LOOP, {"x": rows(2), "steps": 11}),
        (POSITIVES, {"x": noise(5000)}),
        (SUM_OVER_AXES, {"x": noise(2, 3, 4), "axes": [1]}),
    ],
    ids=["parts", "blocks", "loop", "sizes", "structure"],
)
def test_a_sound_engine_agrees_in_every_kernel(device: str, source: bytes, inputs: dict[str, Any]) -> None:
    engine = tiercel.load(tiercel.build(source, device=device).serialize(), device=device)
    report = tiercel.verify(engine, inputs)
    assert (report["agrees"], report["first_divergence"]) == (True, None)
    assert max(kernel["error"] for kernel in report["kernels"]) < 1e-5
    assert all(
        kernel["elements"] > 0 for kernel in report["kernels"] if kernel["kind"] in ("MatMul", "Conv", "Softmax")
    )


def test_an_engine_that_an_earlier_release_planned_otherwise_is_verified(
    device: str, caplog: pytest.LogCaptureFixture
) -> None:
    # For sm_90, with two narrow products of one tensor, which are now merged.
    engine = tiercel.load(Path(__file__).parent / "data" / "cuda_plan1.engine", device=device)
    report = tiercel.verify(engine, {"x": noise(4, 16)})
    assert (report["agrees"], report["first_divergence"]) == (True, None)
    assert all(kernel["elements"] > 0 for kernel in report["kernels"])
    assert "again" in caplog.text


def test_the_tolerance_decides(device: str) -> None:
    report = tiercel.verify(tiercel.build(OVERFLOWING, device=device), X, tolerance=0)
    assert (report["agrees"], report["kernels"][report["first_divergence"]]["error"] > 0) == (False, True)
    with fails("invalid_argument", "relative error"):
        tiercel.verify(tiercel.build(dense(), device=device), {"x": rows(2)}, tolerance=-1)


@pytest.fixture
def no_libraries(monkeypatch: pytest.MonkeyPatch) -> None:
    """A library's GEMM rounds before its epilogue, so where it wins, its operands are widened too."""
    monkeypatch.setenv("TIERCEL_SKIP_TACTICS", "cuBLASLt")


@pytest.mark.gpu
@pytest.mark.usefixtures("no_libraries")
def test_an_overflow_is_repaired_by_a_run_or_ahead_of_it() -> None:
    engine = tiercel.build(OVERFLOWING, device="cuda", precision="fp16")
    assert tiercel.verify(engine, X)["agrees"]
    assert pinned(engine).keys() == {"relu_3", "down_3"}
    for options in ({"calibrate": X}, {"fp32_nodes": ["*_3"]}):
        report = tiercel.verify(tiercel.build(OVERFLOWING, device="cuda", precision="fp16", **options), X)
        assert (report["agrees"], report["first_divergence"]) == (True, None)
    kernels = tiercel.build(OVERFLOWING, device="cuda", precision="fp16", calibrate=X).describe()["kernels"]
    assert 0 < sum(kernel["dtype"] == "float32" for kernel in kernels) < len(kernels) / 5


@pytest.mark.usefixtures("no_libraries")
def test_calibration_pins_only_what_overflows_and_the_engine_keeps_that(device: str) -> None:
    engine = tiercel.build(OVERFLOWING, device=device, precision="fp16", calibrate=X)
    assert pinned(engine) == {"relu_3": (False, True), "down_3": (True, False)}
    assert pinned(tiercel.load(engine.serialize(), device="cpu")) == pinned(engine)
    assert not pinned(tiercel.build(OVERFLOWING, device="cpu", precision="bf16", calibrate=X))


def test_calibration_leaves_a_margin_above_an_input_and_none_above_a_weight() -> None:
    for weight, value, nodes in ((60000, 1e-3, set()), (1e-3, 60000, {"product"})):
        text = "(float[2, 32] x) => (float[2, 32] y) { [product] y = MatMul(x, w) }"
        layer, x = model(text, w=np.full((32, 32), weight, np.float32)), np.full((2, 32), value, np.float32)
        assert pinned(tiercel.build(layer, device="cpu", precision="fp16", calibrate={"x": x})).keys() == nodes


def test_calibration_finds_a_tensor_that_loses_the_answer() -> None:
    source = model(
        """(float[8, 16] x) => (float[8, 16] y) { [a] p = MatMul(x, w)  [shift] q = Add(p, far)
            m = ReduceMax(q)  r = Sub(q, m)  [b] s = MatMul(r, w)  [bend] t = Neg(s)  [c] y = MatMul(t, w) }""",
        w=noise(16, 16, scale=0.25),
        far=np.float32(2000),
    )
    engine = tiercel.build(source, device="cpu", precision="fp16", calibrate={"x": noise(8, 16)})
    assert pinned(engine) == {"shift": (False, True)}
    assert not pinned(tiercel.build(source, device="cpu", precision="fp16", calibrate={"x": noise(8, 16)}, tolerance=1))


def test_samples_come_as_a_stack_a_list_or_a_file(tmp_path: Path) -> None:
    source = model("(float[2, 16] x) => (float[2, 16] y) { p = MatMul(x, w)  y = Relu(p) }", w=noise(16, 16))
    stack = np.stack([noise(2, 16), noise(2, 16, scale=1e6)]).astype(">f8")
    np.savez(tmp_path / "stack.npz", x=stack)
    for samples in ({"x": stack}, [{"x": x} for x in stack], tmp_path / "stack.npz"):
        assert pinned(tiercel.build(source, device="cpu", precision="fp16", calibrate=samples)) == {"p": (True, False)}
    assert not pinned(tiercel.build(source, device="cpu", precision="fp16", calibrate={"x": stack[0]}))


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"fp32_nodes": ["q*"]}, "no node 'q\\*'"),
        ({"fp32_nodes": ["p"], "precision": "fp32"}, "fp16 or bf16"),
        ({"tolerance": 0.1}, "goes with inputs"),
        ({"calibrate": []}, "no inputs"),
        ({"calibrate": {"z": rows(2)}}, "no input 'z'"),
        ({"calibrate": {"x": rows(3)}}, "must have the shape"),
        ({"calibrate": {"x": rows(2).astype(int)}}, "must have the type"),
        ({"calibrate": __file__}, "cannot read the arrays"),
    ],
)
def test_wrong_options_are_refused(options: dict[str, Any], pattern: str) -> None:
    with fails("invalid_argument", pattern):
        tiercel.build(dense(), **({"device": "cpu", "precision": "fp16"} | options))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_commands(save: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(OVERFLOWING)
    save("x.npz", x0=np.asfortranarray(X["x0"], np.float64))
    built = command("build", "m.onnx", "-o", "m.engine", "--precision=fp16", "--calibrate=x.npz", "--fp32-node=up_0")
    for text in (built, command("inspect", "m.engine")):
        assert all(word in text for word in ("up_0", "relu_3", "float16 ends at 65504"))
    assert "The outputs agree" in command("verify", "m.engine", "--inputs=x.npz")
    assert "first kernel to diverge" in command("verify", "m.engine", "--inputs=x.npz", "--tolerance=0", status=1)
    assert "built already" in command("verify", "m.engine", "--calibrate=x.npz", status=2)

    whole = Path("x.npz").read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:300] + bytes(8) + whole[308:], b"<html>"):
        Path("bad.npz").write_bytes(damaged)
        assert "cannot read the arrays 'bad.npz'" in command("verify", "m.engine", "--inputs=bad.npz", status=1)


def test_names_stay_text(tmp_path: Path, device: str) -> None:
    name = '*/ "}]\\ \x1b[2J\n#error'
    proto = parse("(float[2, 4] x) => (float[2, 4] y) { y = Neg(x) }")
    proto.graph.node[0].name = name
    onnx.save(proto, source := tmp_path / "m.onnx")
    table = command("profile", source, f"--device={device}", "--trace", tmp_path / "trace.json")
    assert ("\x1b" not in table, "#error" in table, "ceilings" in table) == (True, True, True)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][1]["args"]["nodes"] == [name]
    assert json.loads(command("verify", source, "--json", "--quiet"))["kernels"][0]["nodes"] == [name]


def test_the_profile_is_sorted_and_fits_the_terminal(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    proto = onnx.load_from_string(blocks(1, count=3))
    for node in proto.graph.node:
        node.name = "/encoder/layers/attention" * 4 + node.name
    onnx.save(proto, source := tmp_path / "m.onnx")
    monkeypatch.setenv("COLUMNS", "80")
    table = command("profile", source, "--runs=1").split("\n\n")[1].splitlines()
    times = [float(line.split()[1]) for line in table[1:]]
    assert (len(times) > 1, times, max(map(len, table))) == (True, sorted(times, reverse=True), 80)
