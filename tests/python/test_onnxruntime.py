"""The stand-in for ONNX Runtime, beside the real one."""

import concurrent.futures
import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest
from numpy.testing import assert_array_equal
from samples import POSITIVES, SUM_AND_DIFFERENCE, WEIGHTS, dense, dense_answer, dense_proto, model, parse, rows

import tiercel
from tiercel.compat import onnxruntime as ort

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


@pytest.fixture
def providers(device):
    return [CPU] if device == "cpu" else [(CUDA, {"device_id": 0}), CPU]


def described():
    proto = parse(
        """(float[batch, 4] x, int64[?] pick, bool flag, float[4, 8] w)
            => (float[batch, 8] y, float[?, ?] some, bool no) {
            p = MatMul(x, w)  y = Relu(p)  some = Gather(y, pick)  no = Not(flag) }""",
        w=WEIGHTS,
    )
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "maker", "org", "text", 3
    onnx.helper.set_model_props(proto, {"names": "['é']"})
    return proto.SerializeToString()


FEED = {"x": rows(3), "pick": np.array([2, 0]), "flag": np.array(True)}


def assert_same(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_a_session_describes_itself_as_the_real_one_does(providers, device):
    ours, theirs = ort.InferenceSession(described(), providers=providers), real.InferenceSession(described())
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert list(map(str, getattr(ours, side)())) == list(map(str, getattr(theirs, side)()))
    for field in (name for name in dir(real.ModelMetadata) if name[0] != "_"):
        assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)
    assert ours.get_providers() == ([CPU] if device == "cpu" else [CUDA, CPU])
    assert ours._device.startswith(device)


def test_runs_give_the_real_ones_results(providers, tmp_path):
    (tmp_path / "m.onnx").write_bytes(described())
    ours, theirs = ort.InferenceSession(tmp_path / "m.onnx", providers=providers), real.InferenceSession(described())
    for names, feed in [
        (None, FEED),
        ([], FEED | {"x": np.asfortranarray(rows(7))}),
        (["no", "y"], FEED | {"x": rows(3).tolist(), "pick": [1]}),
        (None, FEED | {"w": -WEIGHTS}),
        (None, FEED),
    ]:
        assert_same(ours.run(names, feed), theirs.run(names, feed))
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    assert_same([value.numpy() for value in ours.run_with_ort_values(None, values)], theirs.run(None, FEED))


def test_mistakes_raise_what_the_real_one_raises(tmp_path):
    def raised(runtime, act):
        with pytest.raises(Exception) as caught:
            act(runtime, runtime.InferenceSession(described(), providers=[CPU]))
        return caught.type.__name__

    def terminated(runtime, session):
        options = runtime.RunOptions()
        options.terminate = True
        session.run(None, FEED, options)

    for act in [
        lambda _, session: session.run(None, {"x": rows(1)}),
        lambda _, session: session.run(None, FEED | {"other": rows(1)}),
        lambda _, session: session.run(["other"], FEED),
        lambda _, session: session.run(None, FEED | {"x": rows(3).astype(np.float64)}),
        lambda _, session: session.run(None, FEED | {"x": rows(3).T}),
        lambda _, session: session.run(None, FEED | {"pick": np.array([9])}),
        lambda runtime, _: runtime.InferenceSession(str(tmp_path / "missing.onnx")),
        lambda runtime, _: runtime.InferenceSession(b"\x08\xff\xff"),
        lambda runtime, _: runtime.InferenceSession(dense_proto()),
        lambda runtime, _: setattr(runtime.SessionOptions(), "no_such_option", 1),
        terminated,
    ]:
        assert raised(ort, act) == raised(real, act)
    with pytest.raises(AttributeError, match="real onnxruntime"):
        _ = ort.SparseTensor


def test_many_threads_share_a_session(providers):
    session = ort.InferenceSession(dense("N"), providers=providers)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda seed: session.run(None, {"x": rows(1 + seed % 5, seed)})[0], range(200))
        assert_same(results, [dense_answer(rows(1 + seed % 5, seed)) for seed in range(200)])


def test_run_async_calls_back_with_results_or_an_error(providers):
    session, calls = ort.InferenceSession(dense(), providers=providers), queue.Queue()
    session.run_async(None, {"x": rows(2)}, lambda *call: calls.put(call), "mine")
    results, data, error = calls.get(timeout=60)
    assert (data, error) == ("mine", "")
    assert_same(results, [dense_answer(rows(2))])
    session.run_async(None, {"x": rows(3)}, lambda *call: calls.put(call), None)
    assert "shape" in calls.get(timeout=60)[2]


def test_io_binding(providers, device):
    session, (a, b) = ort.InferenceSession(SUM_AND_DIFFERENCE, providers=providers), rows(2)
    binding, given = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(a.copy(), device, 0)
    target = ort.OrtValue.ortvalue_from_shape_and_type([4], np.float32, device)
    binding.bind_input("a", given.device_name(), 0, np.float32, given.shape(), given.data_ptr())
    binding.bind_cpu_input("b", b)
    binding.bind_output("d", device)
    binding.bind_ortvalue_output("z", target)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()
    assert [(x.device_name(), x.data_type()) for x in first] == [(device, "tensor(float)")] * 2
    assert first[1].data_ptr() == target.data_ptr()
    assert_same(binding.copy_outputs_to_cpu(), [a - b, a + b])

    given.update_inplace(2 * a)
    host = np.zeros(4, np.float32)
    binding.clear_binding_outputs()
    binding.bind_output("d", "cpu", 0, onnx.TensorProto.FLOAT, host.shape, host.ctypes.data)
    session.run_with_iobinding(binding)
    assert_same([host, target.numpy(), first[0].numpy()], [2 * a - b, a + b, a - b])
    with pytest.raises(ort.InvalidArgument, match="no output 'q'"):
        binding.bind_output("q")


def test_a_bound_output_whose_size_depends_on_data(providers):
    session = ort.InferenceSession(POSITIVES, providers=providers)
    binding = session.io_binding()
    binding.bind_output("y")
    for x in rows(3):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [2 * x[x > 0]])


def test_session_options(tmp_path):
    results = []
    for runtime in (ort, real):
        options, weights = runtime.SessionOptions(), runtime.OrtValue.ortvalue_from_numpy(-WEIGHTS)
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.intra_op_num_threads, options.enable_profiling = 1, True
        options.profile_file_prefix = str(tmp_path / runtime.__name__)
        options.optimized_model_filepath = str(tmp_path / f"{runtime.__name__}.onnx")
        options.add_free_dimension_override_by_name("N", 3)
        options.add_initializer("w", weights)
        session = runtime.InferenceSession(dense("N"), options, [CPU])
        y = session.run(None, {"x": rows(3)})[0]
        assert json.loads(Path(session.end_profiling()).read_text())
        assert onnx.load(options.optimized_model_filepath).graph.node
        results.append((y.tolist(), session.get_inputs()[0].shape, session.get_outputs()[0].shape))
    assert results[0] == results[1]


def test_a_provider_that_is_missing_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        assert ort.InferenceSession(dense(), providers=["CoreMLExecutionProvider", CPU]).get_providers() == [CPU]


def test_tensorrts_options_and_its_engine_cache(device, tmp_path, monkeypatch):
    if device == "cpu":  # The same path, with the CPU in the GPU's place.
        place = ort._providers.place_on_gpu
        monkeypatch.setattr(ort._providers, "_why_no_gpu", lambda: None)
        monkeypatch.setattr(
            ort._providers, "place_on_gpu", lambda x: type(p := place(x))(**vars(p) | {"device": "cpu"})
        )
    options = {"trt_fp16_enable": True, "trt_engine_cache_enable": "True", "trt_engine_cache_path": tmp_path / "cache"}
    for which, first, second in (("min", 1, 5), ("opt", 2, 6), ("max", 4, 9)):
        options[f"trt_profile_{which}_shapes"] = f"x:{first}x4,x:{second}x4"
    path = tmp_path / "m.onnx"

    def answer(weights):
        proto = parse("(float[N, 4] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=weights)
        (tmp_path / "m.data").unlink(missing_ok=True)
        onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
        session = ort.InferenceSession(path, providers=[TENSORRT, CUDA], provider_options=[options, {}])
        assert_same(session.run(None, {"x": rows(9)}), [rows(9) @ weights])

    answer(WEIGHTS)
    (cached,) = (tmp_path / "cache").iterdir()
    engine = tiercel.load(cached, device=device)
    assert (engine.precision, engine.inputs[0].profile) == ("fp16", ((1, 4), (2, 4), (9, 4)))
    with monkeypatch.context() as patch:
        patch.delattr(tiercel, "build")
        answer(WEIGHTS)
    cached.write_bytes(b"damaged")
    answer(WEIGHTS)
    answer(-WEIGHTS)
    assert len(list(cached.parent.iterdir())) == 2


def test_an_operator_that_is_missing_is_named():
    with pytest.raises(ort.NotImplemented, match="Frobnicate"):
        ort.InferenceSession(model("(float[2] x) => (float[2] y) { y = Frobnicate(x) }"))


@pytest.mark.parametrize("target", [["script.py"], ["-m", "script"]])
def test_the_launcher_swaps_it_in(target, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, onnxruntime\n"
        "from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument\n"
        "print(onnxruntime.InferenceSession.__module__, InvalidArgument is onnxruntime.InvalidArgument, sys.argv[1:],\n"
        "      __name__, 'tensorrt' in sys.modules)"
    )
    command = [sys.executable, "-m", "tiercel.compat", "--onnxruntime", *target, "-m", "--flag", "1"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert printed == "tiercel.compat.onnxruntime._session True ['-m', '--flag', '1'] __main__ False\n"
