"""The `tiercel` command."""

from __future__ import annotations

import json
import os
import pty
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from samples import SUM_AND_DIFFERENCE, Array, dense, dense_answer, identity, model, parse, rows

import tiercel

PROGRAM = Path(tiercel.__file__).parent / "bin" / "tiercel"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(dense("N"))
    np.save("x.npy", rows(3))


def run(line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([PROGRAM, *line.split()], check=False, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr
    return result


def test_build_then_run(device: str) -> None:
    built = run(f"build m.onnx -o m.engine --device {device} --shape x=1x4:2x4:8x4")
    assert ("m.engine" in built.stdout, built.stderr) == (True, "")
    assert tiercel.load("m.engine", device=device).inputs[0].profile == ((1, 4), (2, 4), (8, 4))
    for source in ("m.engine", "m.onnx"):
        result = run(f"run --input x=x.npy {source} --device {device} --output-dir from/{source}")
        assert result.stdout.split() == ["y", "float32", "3x8", f"from/{source}/y.npy"]
        assert_array_equal(np.load(f"from/{source}/y.npy"), dense_answer(rows(3)), strict=True)


def test_a_build_dumps_each_pass_the_schedule_and_whole_kernels(architecture: str) -> None:
    run(f"build m.onnx -o m.engine --arch {architecture} --dump dump")
    folder = Path("dump/segment-0")
    assert "MatMul" in (folder / "00-imported.txt").read_text()
    assert "MatMul" in (folder / "schedule.txt").read_text()
    assert len(list(folder.glob("[0-9][0-9]-*.txt"))) > 3
    sources = [path.read_text() for path in folder.glob("kernel-*.cu")]
    assert sources
    assert all("__global__" in source and '#include "' not in source for source in sources)


def test_a_build_warns_of_a_fallback_kernel_that_takes_long(architecture: str) -> None:
    graph = "(double[1024, 1024] a, double[1024, 1024] b) => (double[1024, 1024] y) { [big] y = MatMul(a, b) }"
    Path("wide.onnx").write_bytes(model(graph))
    said = run(f"build wide.onnx -o wide.engine --arch {architecture}").stderr
    assert "big" in said
    assert "fallback kernel" in said
    assert "float64" in said
    assert "fallback" not in run(f"build m.onnx -o m.engine --arch {architecture}").stderr


def test_multiples_and_shapes_to_tune_for_are_kept() -> None:
    run("build m.onnx -o m.engine --device cpu --shape x=2x4:4x4:8x4 --multiple-of x=2x1 --tune-for x=6x4")
    assert json.loads(run("inspect m.engine --device cpu --json").stdout)["tuned_shapes"] == [{"x": [6, 4]}]
    assert "multiples of 2" in run("run m.engine --device cpu --input x=x.npy --output-dir out", status=1).stderr


def test_a_cap_names_a_size_that_depends_on_data() -> None:
    Path("found.onnx").write_bytes(model("(float[3, 4] x) => (int64[2, ?] y) { y = NonZero(x) }"))
    run("run found.onnx --device cpu --cap y=2 --input x=x.npy --output-dir out")
    assert_array_equal(np.load("out/y.npy"), np.nonzero(rows(3)))
    assert "the model has none" in run("build m.onnx -o m.engine --device cpu --cap y=2", status=1).stderr
    assert "NAME=COUNT" in run("build found.onnx -o m.engine --device cpu --cap y=", status=2).stderr


def test_the_librarys_log_reaches_the_terminal() -> None:
    Path("sum.onnx").write_bytes(model("(float[3, 4] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }"))
    np.save("axes.npy", np.array([1]))
    line = "run sum.onnx --device cpu --input x=x.npy --input axes=axes.npy --output-dir out"
    assert "compiling" in run(f"{line} --verbose").stderr
    assert not run(f"{line} --quiet").stderr


@pytest.mark.parametrize(
    ("element", "array"),
    [
        ("FLOAT", np.arange(24, dtype=">f4").reshape(2, 3, 4)),
        ("FLOAT", np.asfortranarray(np.arange(24, dtype=">f8").reshape(2, 3, 4))),
        ("FLOAT", np.array(2.5, np.float16)),
        ("FLOAT", np.zeros((0, 3), np.float32)),
        ("INT32", np.array([-5, 2**31 - 1])),
        ("INT64", np.array([3.0, -4.0])),
        ("BOOL", np.array([True, False])),
        ("BFLOAT16", np.array([1.5, -2], ml_dtypes.bfloat16)),
    ],
)
def test_ordinary_arrays_are_read(element: str, array: Array) -> None:
    number = getattr(onnx.TensorProto, element)
    proto = onnx.load_from_string(identity(number))
    for value in (proto.graph.input[0], proto.graph.output[0]):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, number, array.shape))
    onnx.save(proto, "m.onnx")
    np.save("x.npy", array)
    run("run m.onnx --device cpu --input x=x.npy --output-dir out")
    expected, y = array.astype(onnx.helper.tensor_dtype_to_np_dtype(number)), np.load("out/y.npy")
    assert (y.shape, y.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize("array", [np.array([1.5]), np.array([2**31]), np.array([2**64 - 1], np.uint64)])
def test_a_lossy_conversion_is_refused(array: Array) -> None:
    Path("m.onnx").write_bytes(identity(onnx.TensorProto.INT32))
    np.save("x.npy", array)
    assert "does not fit" in run("run m.onnx --device cpu --input x=x.npy --output-dir out", 1).stderr


def test_damaged_arrays_are_refused() -> None:
    whole = Path("x.npy").read_bytes()
    for contents, cause in [
        (b"", "not an .npy file"),
        (b"PK\x03\x04", ".npz"),
        (whole[:20], "cut short"),
        (whole[:-1], "promises 48 bytes"),
        (whole.replace(b"<f4", b"<U1"), "no element type"),
        (whole.replace(b"(3, 4)", b"(-3,4)"), "malformed"),
        (whole.replace(b"'shape'", b"'other'"), "no shape"),
    ]:
        Path("x.npy").write_bytes(contents)
        error = run("run m.onnx --device cpu --input x=x.npy --output-dir out", 1).stderr
        assert "x.npy" in error
        assert cause in error
    assert not Path("out").exists()


def test_any_name_works_in_flags_and_stays_inside_the_folder() -> None:
    proto = parse("(float[N] a, float[N] b) => (float[N] z, float[N] d) { z = Add(a, b)  d = Sub(a, b) }")
    names = {"a": "in/put:0", "b": "in/put:0=b", "z": "../z\x1b", "d": ".._z_"}
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = names[value.name]
    for node in proto.graph.node:
        node.input[:], node.output[:] = [names[name] for name in node.input], [names[node.output[0]]]
    onnx.save(proto, "m.onnx")
    np.save("a=5.npy", [5.0])
    np.save("b.npy", [3.0])
    shapes, inputs = "--shape in/put:0=1 --shape in/put:0=b=1:1:1", "--input in/put:0=a=5.npy --input in/put:0=b=b.npy"
    result = run(f"run m.onnx --device cpu {shapes} {inputs} --output-dir out")
    assert {path.name: np.load(path).item() for path in Path("out").iterdir()} == {".._z_.2.npy": 8, ".._z_.npy": 2}
    assert "\x1b" not in result.stdout + run("inspect m.onnx --device cpu").stdout


def test_bench_reports_both_kinds_of_run(device: str) -> None:
    run(f"build m.onnx -o m.engine --device {device}")
    quick = f"--device {device} --duration 0 --warmup 0 --runs 5"
    report = json.loads(run(f"bench m.engine {quick} --shape x=7x4 --contexts 2 --json").stdout)
    assert report["shapes"] == {"x": [7, 4]}
    for times in (report["without_transfers"], report["with_transfers"]):
        assert times["runs"] == 10
        assert 0 < times["median_ms"] <= times["p99_ms"] <= times["max_ms"]
        assert times["runs_per_second"] > 0
    assert "x 3x4" in run(f"bench m.engine {quick} --input x=x.npy").stdout
    assert "run at 1x4" in run(f"bench m.engine {quick}").stderr
    assert run(f"bench m.engine {quick} --quiet").stderr == ""


def test_inspect(device: str) -> None:
    Path("m.onnx").write_bytes(SUM_AND_DIFFERENCE)
    report = json.loads(run(f"inspect m.onnx --device {device} --json").stdout)
    assert [tensor["name"] for tensor in report["inputs"] + report["outputs"]] == list("bazd")
    assert report["kernels"]
    assert "from 1 to 9" in run(f"inspect m.onnx --device {device} --shape a=1:2:9 --shape b=1:2:9").stdout


def test_doctor_says_what_is_missing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    components: list[dict[str, Any]] = json.loads(run("doctor --json").stdout)["components"]
    assert (components[0]["name"], components[0]["found"], components[1]["found"]) == ("cpu", True, False)
    assert components[1]["detail"] in run("doctor").stdout


def test_the_self_test_tries_every_family_of_tactics(device: str) -> None:
    report = json.loads(run(f"doctor --self-test --device {device} --seconds 0 --json").stdout)["self_test"]
    assert (report["passed"], report["failures"]) == (True, [])
    assert {"MatMul", "Conv", "Attention", "TopK"} < {family["kind"] for family in report["families"]}
    assert all(family["tried"] or family["family"].startswith("cu") for family in report["families"])
    assert "--self-test" in run("doctor --seconds 1", status=2).stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Usage"),
        ("frobnicate", 2, "frobnicate"),
        ("build m.onnx", 2, "--output is required"),
        ("build m.onnx -o e --fast", 2, "--fast"),
        ("build m.onnx -o e --device tpu", 2, "not a device"),
        ("build m.onnx -o e --precision int4", 2, "not a precision"),
        ("build m.onnx -o e --shape x", 2, "NAME=SHAPE"),
        ("build m.onnx -o e --shape x=1x", 2, "not a shape"),
        ("build m.onnx -o e --shape x=1x4 --shape x=2x4", 2, "twice"),
        ("build m.onnx -o e --shape q=1x4 --device cpu", 1, "'q'"),
        ("build missing.onnx -o e --device cpu", 1, "missing.onnx"),
        ("build m.onnx -o missing/e", 1, "missing/e"),
        ("build m.onnx -o ./m.onnx", 1, "would destroy"),
        ("run m.engine --precision fp16 --output-dir out", 2, "built already"),
        ("run m.engine --device cpu --output-dir out", 1, "input 'x' is missing"),
        ("run m.engine --device cpu --input x.npy --output-dir out", 2, "NAME=FILE"),
        ("run m.engine --device cpu --input q=x.npy --output-dir out", 1, "no input 'q'"),
        ("run m.engine --device cpu --input x=y.npy --output-dir .", 1, "would destroy"),
        ("bench m.engine --device cpu --shape q=1x4", 1, "no input 'q'"),
        ("bench m.engine --device cpu --shape x=1x4 --input x=x.npy", 2, "different shapes"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(line: str, status: int, message: str) -> None:
    tiercel.build("m.onnx", device="cpu").save("m.engine")
    np.save("y.npy", rows(3))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line, status)
    assert (message in result.stderr, result.stdout) == (True, ""), result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_version_and_help() -> None:
    assert run("--version").stdout == f"tiercel {tiercel.__version__}\n"
    assert "--shape" in run("build --help").stdout


def test_a_terminal_gets_a_progress_bar_that_is_taken_away() -> None:
    screen, terminal = pty.openpty()
    command = [PROGRAM, "build", "m.onnx", "-o", "m.engine", "--device", "cpu"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=terminal, timeout=300)
    os.close(terminal)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    assert b"reading" in shown
    assert shown.endswith(b"\r\x1b[K")


QUICK = "--duration=0 --warmUp=0 --iterations=3"


def test_trtexec_builds_saves_loads_and_exports() -> None:
    rows(3).tofile("x.bin")
    built = run(
        "trtexec --onnx=m.onnx --saveEngine=e --minShapes=x:1x4 --optShapes='x':2x4 --maxShapes=x:8x4 --buildOnly"
    )
    assert (built.stdout.splitlines()[-1], built.stderr) == ("&&&& PASSED tiercel trtexec", "")
    engine = tiercel.load("e")
    assert (engine.precision, engine.inputs[0].profile) == ("tf32", ((1, 4), (2, 4), (8, 4)))

    exports = "--exportOutput=o.json --exportTimes=t.json --exportProfile=p.json --dumpOutput --dumpProfile"
    result = run(
        f"trtexec --loadEngine=e --shapes=x:3x4 --loadInputs=x:x.bin {QUICK} --infStreams=2 --percentile=75 {exports}"
    )
    assert all(text in result.stdout for text in ("Throughput: ", "percentile(75%) = ", "y: (3x8)", "MatMul"))
    outputs, times, profile = (json.loads(Path(f"{name}.json").read_text()) for name in "otp")
    assert outputs == [{"name": "y", "dimensions": "3x8", "values": dense_answer(rows(3)).ravel().tolist()}]
    assert (len(times), len(profile)) == (6, 1 + len(engine.describe()["kernels"]))


def test_trtexec_fixes_open_dimensions_and_warns_of_what_it_ignores() -> None:
    result = run(
        f"trtexec --onnx=m.onnx --saveEngine=e --noTF32 --workspace=4096 --explicitBatch --noDataTransfers {QUICK}"
    )
    assert ["--workspace has no effect" in line or "fixed at 1x4" in line for line in result.stderr.splitlines()] == [
        True
    ] * 2
    engine = tiercel.load("e")
    assert (engine.precision, engine.inputs[0].shape) == ("fp32", (1, 4))


def test_trtexec_takes_a_quoted_name_with_a_colon() -> None:
    proto = onnx.load("m.onnx")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "in,put:0"
    onnx.save(proto, "m.onnx")
    assert "Output y: float32 5x8" in run("trtexec --onnx=m.onnx --shapes='in,put:0':5x4 --skipInference").stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "--onnx=FILE"),
        ("--onnx=m.onnx --stripWeights", 2, "--stripWeights is not supported"),
        ("--onnx=m.onnx --fp16 --stronglyTyped", 2, "excludes"),
        ("--onnx=m.onnx --maxShapes=x:8x4", 2, "needs --optShapes"),
        ("--onnx=m.onnx --shapes=8x4", 2, "name:value"),
        ("--onnx=m.onnx --iterations=many", 2, "takes a number"),
        ("--onnx=m.onnx --saveEngine=m.onnx", 1, "would destroy"),
        ("--onnx=m.onnx --loadInputs=x:x.npy", 1, "takes 16 raw bytes"),
        ("--loadEngine=m.onnx", 1, "not a Tiercel engine"),
    ],
)
def test_trtexec_explains_mistakes(flags: str, status: int, message: str) -> None:
    result = run(f"trtexec {flags}", status)
    assert message in result.stderr
    assert ("&&&& FAILED" in result.stdout) == (status == 1)


def test_run_takes_an_archive_of_inputs() -> None:
    np.savez_compressed("in.npz", x=rows(3).astype(np.float64))
    run("run m.onnx --device cpu --inputs in.npz --output-dir out")
    assert_array_equal(np.load("out/y.npy"), dense_answer(rows(3)), strict=True)
    assert "both give 'x'" in run("run m.onnx --inputs in.npz --input x=x.npy --output-dir out", 2).stderr


@pytest.mark.parametrize(
    ("metadata", "pixel"),
    [
        ({"Image.BitmapPixelFormat": "Bgr8", "image.nominalpixelrange": "NominalRange_0_255"}, [0, 51, 255]),
        ({"Image.BitmapPixelFormat": "Rgb8", "Image.NominalPixelRange": "Normalized_1_1"}, [1, -0.6, -1]),
        ({"tiercel.preprocess.x": "scale=2", "tiercel.preprocess": "imagenet"}, [510, 102, 0]),
        ({"author": "Ultralytics", "task": "detect"}, [114 / 255] * 3),
        ({"author": "Ultralytics", "task": "classify"}, None),
        ({"Image.BitmapPixelFormat": "Rgb8"}, None),
    ],
)
def test_an_images_preprocessing_is_never_guessed(metadata: dict[str, str], pixel: list[float] | None) -> None:
    proto = parse("(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Identity(x) }")
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, "m.onnx")
    Image.new("RGB", (16, 8), (255, 51, 0)).save("x.png")
    line = "run m.onnx --device cpu --input x=x.png --output-dir out"
    if pixel is None:
        assert "--preprocess x=imagenet" in run(line, 2).stderr
    else:
        assert "metadata gives --preprocess" in run(line).stderr
        assert np.load("out/y.npy")[0, :, 0, 0] == pytest.approx(pixel, abs=1e-4)
    run(f"{line} --preprocess x=rgb")
    assert np.load("out/y.npy")[0, :, 0, 0] == pytest.approx([1, 0.2, 0], abs=1e-4)
