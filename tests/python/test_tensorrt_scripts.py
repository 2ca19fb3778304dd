"""What real TensorRT scripts do beyond building and running."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import WEIGHTS, command_output, dense, dense_answer, model, rows
from test_compat import ENCODER, download, engine_of, log, selected, upload  # noqa: F401

import tiercel
from tiercel.compat import tensorrt as trt
from tiercel.compat.pycuda import driver as cuda

# ruff: noqa: F811


def parsed(source, log):
    builder = trt.Builder(log)
    network = builder.create_network()
    parser = trt.OnnxParser(network, log)
    parser.set_flag(trt.OnnxParserFlag.NATIVE_INSTANCENORM)
    assert parser.parse(source)
    return builder, network, builder.create_builder_config()


def built(builder, network, config):
    return trt.Runtime(builder.logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))


def infer(engine, x):
    return engine._engine.create_context().infer({engine[0]: x})[engine[1]]


@pytest.mark.parametrize(
    ("base", "ranges"),
    [
        (trt.IInt8EntropyCalibrator2, "entropy"),
        (trt.IInt8MinMaxCalibrator, "minmax"),
        (trt.IInt8LegacyCalibrator, "percentile"),
    ],
)
def test_a_calibrator_quantises_the_model(selected, log, base, ranges):
    batches = np.random.default_rng(0).uniform(-1, 1, (3, 512, 4)).astype(np.float32)
    batches[0] *= 2

    class Calibrator(base):
        def __init__(self):
            base.__init__(self)
            self.left, self.memory = list(batches), cuda.mem_alloc(batches[0].nbytes)

        def get_batch(self, names):
            assert names == ["x"]
            if not self.left:
                return None
            cuda.memcpy_htod(self.memory, self.left.pop(0))
            return [int(self.memory)]

    builder, network, config = parsed(dense(512), log)
    config.int8_calibrator = Calibrator()
    assert_array_equal(infer(built(builder, network, config), rows(512)), dense_answer(rows(512)))
    assert "int8_calibrator has no effect without BuilderFlag.INT8" in log.take()

    config.set_flag(trt.BuilderFlag.INT8)
    engine = built(builder, network, config)
    report = json.loads(engine._engine.metadata["tiercel.quantize"])
    assert (report["ranges"], report["samples"], report["quantized"]) == (ranges, 3, 1)
    assert 1e-3 < np.abs(infer(engine, batches[0]) - dense_answer(batches[0])).mean() < 0.02

    assert "tiercel.quantize" not in built(builder, network, config)._engine.metadata
    assert "gave no batch" in log.take()


def test_trtexec_quantises(selected):
    Path("m.onnx").write_bytes(dense(64))
    np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32).tofile("x.bin")
    start = ("trtexec", "--onnx=m.onnx", "--skipInference")
    printed = command_output(*start, "--fp8")
    assert "only for timing" in printed
    assert "in fp8" in printed
    assert "floats are used" in command_output(*start, "--int8", "--saveEngine=e")
    assert tiercel.load("e", device=selected).precision == "tf32"
    command_output(*start, "--int8", "--fp16", "--saveEngine=e", "--loadInputs=x:x.bin")
    assert tiercel.load("e", device=selected).precision == "int8"
    assert "in fp16" in command_output(*start, "--best")
    assert "excludes" in command_output(*start, "--int8", "--fp8", status=2)


def test_an_inputs_static_shape_can_be_changed(selected, log):
    builder, network, config = parsed(dense(64), log)
    network.get_input(0).shape = trt.Dims2(1, 4)
    assert network.get_output(0).shape == built(builder, network, config).get_tensor_shape("y") == (1, 8)
    network.get_input(0).shape = (-1, 4)
    profile = builder.create_optimization_profile()
    profile.set_shape("x", (1, 4), (2, 4), (5, 4))
    config.add_optimization_profile(profile)
    assert_array_equal(infer(built(builder, network, config), rows(5)), dense_answer(rows(5)))


def test_types_and_layers_precisions_can_be_set(selected, log):
    builder, network, config = parsed(dense(), log)
    assert [(x.name, x.type, x.num_inputs, x.get_output(0).shape, x.precision_is_set) for x in network] == [
        ("p", trt.LayerType.MATRIX_MULTIPLY, 2, (2, 8), False),
        ("y", trt.LayerType.ACTIVATION, 1, (2, 8), False),
    ]
    assert network[0].get_input(0) is network.get_input(0)
    config.set_flag(trt.BuilderFlag.FP16)
    network.get_input(0).dtype = network.get_output(0).dtype = trt.float16
    network.get_layer(0).precision = trt.float32
    network.get_layer(1).set_output_type(0, trt.float32)
    engine = built(builder, network, config)
    assert [engine.get_tensor_dtype(name) for name in engine] == [trt.float16] * 2
    assert {pin["node"][0] for pin in engine._engine.describe()["kept_in_fp32"]} == {"p", "y"}
    assert_array_equal(infer(engine, rows(2)), dense_answer(rows(2)).astype(np.float16), strict=True)
    network.get_input(0).dtype = trt.int8
    assert builder.build_engine(network, config) is None
    assert "would need a scale" in log.take()


def test_several_profiles_outlive_serialisation(selected, log, monkeypatch):
    builder, network, config = parsed(dense("N"), log)
    ranges = [[(1, 4), (2, 4), (3, 4)], [(4, 4), (8, 4), (9, 4)]]
    for index, shapes in enumerate(ranges):
        profile = builder.create_optimization_profile()
        profile.set_shape("x", *shapes)
        assert config.add_optimization_profile(profile) == index
    engine = built(builder, network, config)
    assert [engine.get_tensor_profile_shape("x", i) for i in range(engine.num_optimization_profiles)] == ranges
    monkeypatch.setattr(trt, "__version__", "8.6.1")
    assert (engine.num_bindings, engine.get_binding_name(2), engine["y [profile 1]"]) == (4, "x [profile 1]", 3)

    context, x, y = engine.create_execution_context(), upload(rows(9)), cuda.mem_alloc(9 * 8 * 4)
    assert context.set_optimization_profile_async(1, 0)
    assert context.set_binding_shape(2, (9, 4))
    assert context.execute_v2([0, 0, x, y])
    assert_array_equal(download(y, context.get_binding_shape(3)), dense_answer(rows(9)))
    with pytest.raises(IndexError):
        context.set_optimization_profile_async(2, 0)
    assert log.take() == ""


def test_timing_caches_monitors_profilers_and_the_inspector(selected, log):
    events = []

    class Monitor(trt.IProgressMonitor):
        goes_on = True

        def phase_start(self, phase_name, parent_phase, num_steps):
            events.append(phase_name)

        def step_complete(self, phase_name, step):
            return self.goes_on

        def phase_finish(self, phase_name):
            events.remove(phase_name)

    class Profiler(trt.IProfiler):
        def report_layer_time(self, layer_name, ms):
            events.append((layer_name, ms > 0))

    builder, network, config = parsed(dense(), log)
    assert config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
    config.progress_monitor = Monitor()
    engine = built(builder, network, config)
    with config.get_timing_cache().serialize() as data:
        assert config.create_timing_cache(data).combine(config.get_timing_cache(), False)
    Monitor.goes_on = False
    assert (builder.build_engine(network, config), events) == (None, [])
    assert "progress monitor" in log.take()

    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    assert (len(layers["Layers"]), layers["Bindings"]) == (engine.num_layers, ["x", "y"])
    context, x, y = engine.create_execution_context(), upload(rows(2)), cuda.mem_alloc(64)
    assert context.profiler is None
    context.profiler = Profiler()
    assert context.execute_v2([x, y])
    assert events == [(layer["Name"], True) for layer in layers["Layers"]] != []
    assert_array_equal(download(y, (2, 8)), dense_answer(rows(2)))


def test_the_refitter(selected, log):
    engine = engine_of(dense(), log)
    refitter = trt.Refitter(engine, log)
    assert (refitter.get_all_weights(), refitter.get_weights_prototype("w").size) == (["w"], 32)
    assert not refitter.set_named_weights("v", WEIGHTS)
    assert not refitter.set_named_weights("w", WEIGHTS[0])
    assert "has 32 elements" in log.take()

    on_device = upload((2 * WEIGHTS).astype(np.float16))
    Path("other.onnx").write_bytes(
        model("(float[2, 4] x) => (float[2, 8] y) { p = MatMul(x, w)  y = Relu(p) }", w=4 * WEIGHTS)
    )
    for factor, stage in [
        (3, lambda: refitter.set_named_weights("w", trt.Weights(3 * WEIGHTS.ravel()))),
        (
            2,
            lambda: refitter.set_named_weights(
                "w", trt.Weights(trt.float16, int(on_device), 32), trt.TensorLocation.DEVICE
            ),
        ),
        (5, lambda: refitter.set_weights("w", trt.WeightsRole.CONSTANT, 5 * WEIGHTS)),
        (4, lambda: trt.OnnxParserRefitter(refitter, log).refit_from_file("other.onnx")),
    ]:
        assert stage()
        assert (refitter.get_missing_weights(), refitter.refit_cuda_engine()) == ([], True)
        assert_array_equal(infer(engine, rows(2)), factor * dense_answer(rows(2)))
    assert trt.Refitter(engine_of(ENCODER, log), log).get_all() == (["fine"], [trt.WeightsRole.KERNEL])


def test_a_missing_name_says_what_to_use(selected, log):
    context = engine_of(dense(), log).create_execution_context()
    for touch, advice in [
        (lambda: trt.IPluginV3, "tensorrt.plugin"),
        (lambda: trt.ElementWiseOperation, "tiercel.Network"),
        (lambda: trt.Builder(log).build_cuda_engine, "build_serialized_network"),
        (lambda: context.execute_async, "execute_async_v3"),
        (lambda: setattr(context, "gpu_allocator", None), "docs/tensorrt.md"),
        (lambda: cuda.managed_empty, "real pycuda"),
    ]:
        with pytest.raises(AttributeError, match=advice):
            touch()


def test_pycudas_common_calls(selected):
    device = cuda.Context.get_current().get_device() if selected == "cuda" else cuda.Device(0)
    free, total = cuda.mem_get_info()
    assert 0 < free <= total
    if selected == "cuda":
        assert (device.total_memory(), device.compute_capability() >= (7, 5)) == (total, True)
    memory = cuda.to_device(np.arange(4, dtype=np.uint32))
    cuda.memset_d8(memory, 1, 4)
    cuda.memset_d32_async(int(memory) + 8, 7, 1, cuda.Stream())
    assert cuda.from_device(memory, 4, np.uint32).tolist() == [0x01010101, 1, 7, 3]


def test_trtexec_takes_formats_and_passes_over_idle_flags(selected):
    Path("m.onnx").write_bytes(dense("N"))
    start = ("trtexec", "--onnx=m.onnx", "--shapes=x:2x4", "--duration=0", "--warmUp=0")
    printed = command_output(
        *start,
        *("--saveEngine=e", "--fp16", "--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw+hwc8", "--refit"),
        *(
            "--layerPrecisions=p:fp32",
            "--precisionConstraints=obey",
            "--exportLayerInfo=layers.json",
            "--dumpLayerInfo",
        ),
        *("--avgRuns=10", "--tacticSources=+CUDNN", "--sparsity=enable", "--threads", "--separateProfileRun"),
    )
    assert all(f"--{flag} has no effect" in printed for flag in ("avgRuns", "tacticSources", "sparsity", "threads"))
    assert json.loads(Path("layers.json").read_text())["Bindings"] == ["x", "y"]
    engine = tiercel.load("e", device=selected)
    assert [info.dtype for info in engine.inputs + engine.outputs] == [np.float16] * 2
    assert [pin["node"] for pin in engine.describe()["kept_in_fp32"]] == ["p"]
    assert_array_equal(engine.create_context().infer({"x": rows(2)})["y"], dense_answer(rows(2)))
    for flag, message in [
        ("--inputIOFormats=fp16:hwc8", "row-major"),
        ("--inputIOFormats=fp16", "such as fp16:chw"),
        ("--outputIOFormats=fp16:chw,fp32:chw", "2 entries for 1 tensors"),
        ("--inputIOFormats=int8:chw", "would need a scale"),
    ]:
        assert message in command_output(*start, flag, status=2)
