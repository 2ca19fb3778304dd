"""The stand-ins for TensorRT and pycuda."""

from __future__ import annotations

import gc
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import POSITIVES, SUM_OVER_AXES, WEIGHTS, dense, dense_answer, identity, model, rows, run_script

import tiercel
from tiercel.compat import _device
from tiercel.compat import tensorrt as trt
from tiercel.compat.pycuda import driver as cuda

SCRIPTS = Path(__file__).parent / "scripts"
ENCODER = model(
    """(float[1, 3, 8, 8] image) => (float[1, 4, 6, 6] fine, float[1, 4, 1, 1] coarse) {
        fine = Conv(image, kernel)  coarse = GlobalMaxPool(fine) }""",
    kernel=np.arange(108, dtype=np.float32).reshape(4, 3, 3, 3) % 3 - 1,
)
DECODER = model(
    """(float[1, 4, 6, 6] fine, float[1, 4, 1, 1] coarse, float[B, 1, P, 1] points) => (float[B, 4, 6, 6] masks) {
        centred = Sub(fine, coarse)  weight = GlobalMaxPool(points)  masks = Mul(centred, weight) }"""
)
MATCHER = model(
    """(float[N, 4] a, float[M, 4] b) => (float[N, M] scores, int64[N] partner) {
        scores = Gemm<transB = 1>(a, b)  partner = ArgMax<axis = 1, keepdims = 0>(scores) }"""
)


class Recorder(trt.ILogger):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def log(self, severity: Any, msg: str) -> None:
        self.lines.append(f"{severity.name} {msg}")

    def take(self) -> str:
        text, self.lines = "\n".join(self.lines), []
        return text


@pytest.fixture
def log() -> Recorder:
    return Recorder()


@pytest.fixture
def selected(device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """Makes `device` the one that the stand-ins use, here and in child processes."""
    monkeypatch.chdir(tmp_path)
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    _device.selection.stack.append(tiercel.find_device(device))
    yield device
    _device.selection.stack.pop()


def by_builder(source: bytes, log: Recorder, fp16: bool = False, **profiles: Any) -> Any:
    builder = trt.Builder(log)
    with builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)) as network:
        assert trt.OnnxParser(network, log).parse(source)
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        if fp16:
            config.set_flag(trt.BuilderFlag.FP16)
        for name, (least, typical, most) in profiles.items():
            profile.set_shape(name, min=least, opt=typical, max=most)
        config.add_optimization_profile(profile)
        return builder.build_serialized_network(network, config)


def engine_of(source: bytes, log: Recorder, **profiles: Any) -> Any:
    return trt.Runtime(log).deserialize_cuda_engine(by_builder(source, log, **profiles))


def save_engine(way: str, name: str, source: bytes, **profiles: Any) -> None:
    if way == "builder":
        Path(name).write_bytes(by_builder(source, Recorder(), True, **profiles))
        return
    Path("m.onnx").write_bytes(source)
    command = [sys.executable, "-m", "tiercel", "trtexec", "--onnx=m.onnx", f"--saveEngine={name}", "--fp16"]
    for which, flag in enumerate(("--minShapes", "--optShapes", "--maxShapes")):
        command += [f"{flag}={key}:{'x'.join(map(str, shapes[which]))}" for key, shapes in profiles.items()]
    subprocess.run([*command, "--duration=0", "--warmUp=0"], check=True, capture_output=True)


def run_unchanged(script: str, *arguments: str, flags: tuple[str, ...] = ()) -> Any:
    command = [sys.executable, "-m", "tiercel.compat", *flags, str(SCRIPTS / script), *arguments, "outputs.npz"]
    result = subprocess.run(command, check=False, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    return np.load("outputs.npz")


def upload(array: Any) -> Any:
    memory = cuda.mem_alloc_like(array)
    cuda.memcpy_htod(memory, array)
    return memory


def download(memory: Any, shape: Any) -> Any:
    array = np.empty(shape, np.float32)
    cuda.memcpy_dtoh(array, memory)
    return array


@pytest.mark.parametrize("way", ["trtexec", "builder"])
def test_a_script_that_works_by_name(selected: str, way: str) -> None:
    save_engine(way, "encoder", ENCODER)
    save_engine(way, "decoder", DECODER, **({} if way == "trtexec" else {"points": [(1, 1, 1, 1)] * 3}))
    image, points = rows(48).reshape(1, 3, 8, 8), np.full((1, 1, 1, 1), 2, np.float32)
    np.savez("inputs.npz", image=image, points=points)
    got = run_unchanged("by_name.py", "encoder", "decoder", "inputs.npz")
    encoder, decoder = (tiercel.load(name, device=selected).create_context() for name in ("encoder", "decoder"))
    assert got["masks"].any()
    assert_array_equal(got["masks"], decoder.infer(encoder.infer({"image": image}) | {"points": points})["masks"])


@pytest.mark.parametrize("way", ["trtexec", "builder"])
def test_a_script_that_works_by_index(selected: str, way: str) -> None:
    profile = [(1, 4), (8, 4), (16, 4)]
    save_engine(way, "matcher", MATCHER, a=profile, b=profile)
    a, b = rows(16), rows(5, 1)
    np.savez("inputs.npz", a=a, b=b)
    got = run_unchanged("by_index.py", "matcher", "inputs.npz", flags=("--tensorrt", "8"))
    for count in (3, 16, 1):
        assert_array_equal(got[f"scores{count}"], a[:count] @ b.T)
        assert_array_equal(got[f"partner{count}"], (a[:count] @ b.T).argmax(1))


def test_only_version_8_has_num_bindings() -> None:
    script = """
        import pytest, tiercel.compat
        tiercel.compat.install()
        import tensorrt as trt
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(tiercel.build(samples.dense()).serialize())
        assert trt.__version__.startswith("10.") and not hasattr(engine, "num_bindings")
        with pytest.raises(AttributeError, match="--tensorrt 8.*version=8"):
            engine.num_bindings
        with samples.fails("invalid_argument", "8 or 10"):
            tiercel.compat.install(version=9)
        tiercel.compat.install(version=8)
        assert trt.__version__.startswith("8.6") and engine.num_bindings == 2
    """
    result = run_script(script)
    assert result.returncode == 0, result.stderr


def test_nothing_is_shadowed_unasked_and_a_real_pycuda_stays(tmp_path: Path) -> None:
    (tmp_path / "pycuda.py").write_text("REAL = True")
    script = """
        import tiercel.compat
        assert "tensorrt" not in sys.modules and "pycuda" not in sys.modules
        sys.path.insert(0, sys.argv[1])
        tiercel.compat.install()
        import pycuda, tensorrt
        assert pycuda.REAL and tensorrt.Runtime
    """
    result = run_script(script, tmp_path)
    assert result.returncode == 0, result.stderr


def test_types_and_dims() -> None:
    assert [(int(kind), kind.itemsize) for kind in trt.DataType] == list(enumerate([4, 2, 1, 4, 1, 1, 1, 2, 8]))
    assert (trt.nptype(trt.float16), trt.nptype(trt.bool), str(trt.int64)) == (np.float16, np.bool_, "DataType.INT64")
    dims = trt.Dims([1, 3, 5])
    assert (dims == (1, 3, 5), dims == [1, 3, 5], dims != (1, 3, 5), dims != (1, 3)) == (True, True, False, True)
    assert (np.empty(dims).shape, np.prod(dims), trt.volume(dims), dims[1:], str(dims)) == (
        (1, 3, 5),
        15,
        15,
        (3, 5),
        "(1, 3, 5)",
    )


def test_the_default_logger_keeps_to_its_severity(capsys: pytest.CaptureFixture[str]) -> None:
    logger = trt.Logger(trt.Logger.WARNING)
    logger.log(trt.Logger.INFO, "unseen")
    logger.log(trt.Logger.ERROR, "seen")
    assert capsys.readouterr() == ("", "[TRT] [E] seen\n")


def test_an_engine_describes_itself_both_ways(selected: str, log: Recorder) -> None:
    engine = engine_of(MATCHER, log, a=[(1, 4), (2, 4), (9, 4)], b=[(5, 4)] * 3)
    assert (list(engine), engine[3], engine["b"], engine.num_io_tensors) == (
        ["a", "b", "scores", "partner"],
        "partner",
        1,
        4,
    )
    assert [engine.get_binding_shape(index) for index in range(4)] == [(-1, 4), (5, 4), (-1, 5), (-1,)]
    assert engine.get_tensor_profile_shape("a", 0) == engine.get_profile_shape(0, 0) == [(1, 4), (2, 4), (9, 4)]
    assert (engine.get_binding_dtype("partner"), engine.binding_is_input("b")) == (trt.int64, True)
    context = engine.create_execution_context()
    assert (context.infer_shapes(), context.get_tensor_shape("scores")) == (["a"], (-1, 5))
    assert context.get_max_output_size("scores") == 9 * 5 * 4
    assert context.set_input_shape("a", trt.Dims([3, 4]))
    assert (context.infer_shapes(), context.get_binding_shape(2), context.get_max_output_size("scores")) == (
        [],
        (3, 5),
        60,
    )
    assert log.take() == ""


def test_failures_are_logged_and_misuse_raises(selected: str, log: Recorder) -> None:
    runtime = trt.Runtime(log)
    assert runtime.deserialize_cuda_engine(b"ftrt" + bytes(100)) is None
    assert "tiercel build MODEL.onnx" in log.take()
    assert runtime.deserialize_cuda_engine(tiercel.build(identity(onnx.TensorProto.DOUBLE)).serialize()) is None
    assert "float64" in log.take()

    engine = engine_of(dense("N"), log, x=[(1, 4), (2, 4), (4, 4)])
    context, x, y = engine.create_execution_context(), upload(rows(4)), cuda.mem_alloc(2 * 8 * 4)
    for call, sentinel, message in [
        (lambda: engine.get_binding_index("q"), -1, "no tensor 'q'"),
        (lambda: engine.get_tensor_mode("q"), trt.TensorIOMode.NONE, "no tensor 'q'"),
        (lambda: context.set_tensor_address("q", x), False, "no tensor 'q'"),
        (lambda: context.set_input_shape("x", (5, 4)), False, "[1, 4] to [4, 4]"),
        (lambda: context.set_binding_shape(1, (2, 8)), False, "no input 'y'"),
        (lambda: context.execute_async_v3(0), False, "'x' has no shape"),
        (lambda: context.set_input_shape("x", (4, 4)) and context.execute_async_v3(0), False, "'x' has no address"),
        (lambda: context.execute_v2([x]), False, "2 bindings"),
        (lambda: context.execute_v2([x, y]), False, "'y' needs 128 bytes"),
    ]:
        assert call() == sentinel
        assert message in log.take()
    for wrong, kind in [
        (lambda: engine.get_tensor_name(2), IndexError),
        (lambda: engine.get_tensor_shape(0), TypeError),
        (lambda: context.set_tensor_address("x", 1.5), TypeError),
        (lambda: runtime.deserialize_cuda_engine("a path"), TypeError),
        (lambda: trt.Runtime(None), TypeError),
    ]:
        with pytest.raises(kind):
            wrong()

    assert context.set_input_shape("x", (2, 4))
    assert context.execute_v2([x, y])
    assert_array_equal(download(y, (2, 8)), dense_answer(rows(4)[:2]))


def test_an_allocator_gets_an_output_whose_size_depends_on_data(selected: str, log: Recorder) -> None:
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
            self.memory = cuda.mem_alloc(size)
            return int(self.memory)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shape = shape

    context, allocator = engine_of(POSITIVES, log, x=[(4,)] * 3).create_execution_context(), Allocator()
    stream, x = cuda.Stream(), cuda.mem_alloc(16)
    assert context.get_tensor_shape("y") == (-1,)
    assert context.set_output_allocator("y", allocator)
    assert context.set_tensor_address("x", x)
    for values, expected in (([1, -1, 2, 3], [2, 4, 6]), ([0, 0, 0, 0], [])):
        cuda.memcpy_htod_async(x, np.array(values, np.float32), stream)
        assert context.execute_async_v3(stream.handle)
        assert download(allocator.memory, allocator.shape).tolist() == expected
        assert context.get_max_output_size("y") == 16


def test_an_engine_that_is_compiled_at_first_use(selected: str, log: Recorder) -> None:
    context, x = engine_of(SUM_OVER_AXES, log).create_execution_context(), rows(6).reshape(2, 3, 4)
    y = cuda.mem_alloc(x.nbytes)
    for axis in (0, 2):
        memory = [upload(x), upload(np.array([axis])), y]
        assert context.execute_v2(memory)
        assert_array_equal(download(y, context.get_binding_shape(2)), x.sum(axis))


def test_the_builder_reports_what_it_cannot_do(selected: str, log: Recorder) -> None:
    builder = trt.Builder(log)
    network, config = builder.create_network(), builder.create_builder_config()
    parser = trt.OnnxParser(network, log)
    assert not parser.parse(model("(float[2] x) => (float[2] y) { y = Frobnicate(x) }"))
    assert (parser.num_errors, "Frobnicate" in str(parser.get_error(0))) == (1, True)
    assert builder.build_serialized_network(network, config) is None
    assert "network is empty" in log.take()

    Path("m.onnx").write_bytes(dense("N"))
    assert parser.parse_from_file("m.onnx")
    x = network.get_input(0)
    assert (network.num_inputs, x.name, x.shape, x.dtype, network.get_output(0).name) == (
        1,
        "x",
        (-1, 4),
        trt.float32,
        "y",
    )
    x.shape = (3, 4)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
    config.set_flag(trt.BuilderFlag.INT8)
    assert builder.build_engine(network, config).get_tensor_shape("y") == (3, len(WEIGHTS.T))
    assert log.take().splitlines() == [
        "WARNING a memory limit has no effect: Tiercel plans its own memory",
        "WARNING BuilderFlag.INT8 has no effect without an int8_calibrator or QuantizeLinear nodes",
    ]
    with pytest.raises(AttributeError):
        config.no_such_option = object()
    with pytest.raises(AttributeError, match="from ONNX models and plugins"):
        network.add_convolution_nd()


def test_copies_keep_cudas_promises(selected: str) -> None:
    stream, values = cuda.Stream(), rows(1 << 16)
    memory, source, result = cuda.mem_alloc(np.int64(values.nbytes)), values.copy(), np.empty_like(values)
    start = cuda.Event().record(stream)
    cuda.memcpy_htod_async(memory, source, stream)
    source[...] = 0
    cuda.memcpy_dtoh_async(result, memory, stream)
    assert_array_equal(result, values)
    assert start.time_till(cuda.Event().record(stream).synchronize()) >= 0

    pinned = cuda.pagelocked_zeros(values.shape, np.float32)
    cuda.memcpy_htod_async(memory, pinned, stream)
    assert not download(int(memory) + 16, 4).any()
    with pytest.raises(cuda.LogicError, match="allocation ends"):
        cuda.memcpy_dtoh(result, int(memory) + 16)
    with pytest.raises(ValueError, match="contiguous"):
        cuda.memcpy_htod(memory, values[::2])


def test_an_allocation_is_freed_on_collection(selected: str) -> None:
    memory = cuda.mem_alloc(64)
    address = int(memory)
    assert _device.allocation_at(address + 63) is not None
    del memory
    gc.collect()
    assert _device.allocation_at(address) is None
