"""New weights for an engine."""

import gc
import logging
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import SUM_OVER_AXES, WEIGHTS, dense, dense_answer, dense_proto, fails, model, parse, rows

import tiercel

NETWORK = """(float[N, 8, 12, 12] x) => (float[N, 16] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, kernel)  n = BatchNormalization(c, scale, shift, mean, variance)  r = Relu(n)
    p = GlobalAveragePool(r)  f = Flatten(p)  y = Gemm(f, matrix, bias) }"""
SHAPES = {"kernel": (32, 8, 3, 3), "matrix": (32, 16), "bias": (16,)}
SHAPES |= dict.fromkeys(("scale", "shift", "mean", "variance"), (32,))
PICTURES = np.random.default_rng(9).normal(size=(2, 8, 12, 12)).astype(np.float32)


def weights(seed):
    random = np.random.default_rng(seed)
    return {
        name: random.uniform(0.1 if name == "variance" else -1, 1, shape).astype("f4") for name, shape in SHAPES.items()
    }


def answer(source):
    return tiercel.build(source, device="cpu").create_context().infer({"x": PICTURES})["y"]


def assert_answers(context, source):
    assert_allclose(context.infer({"x": PICTURES})["y"], answer(source), rtol=1e-4, atol=1e-4)


def tactics(engine):
    return [(kernel["tactic"], kernel["tuned_microseconds"]) for kernel in engine.describe()["kernels"]]


def test_arrays_reach_folded_weights_old_contexts_and_saved_files(device, tmp_path):
    engine = tiercel.build(model(NETWORK, **weights(0)), device=device)
    context, pool, before = engine.create_context(), tiercel.ContextPool(engine), tactics(engine)
    assert {info.name: info.shape for info in engine.weights} == SHAPES
    assert_answers(context, model(NETWORK, **weights(0)))

    some = {"variance": weights(1)["variance"], "matrix": np.asfortranarray(weights(1)["matrix"], np.float64)}
    engine.refit(some | {"bias": tiercel.Tensor.from_numpy(weights(1)["bias"], device)})
    expected = model(NETWORK, **weights(0) | {name: weights(1)[name] for name in ("variance", "matrix", "bias")})
    some["variance"][...] = 0
    assert_answers(context, expected)
    assert_allclose(pool.submit({"x": PICTURES}).get()["y"], answer(expected), rtol=1e-4, atol=1e-4)
    assert tactics(engine) == before
    engine.save(tmp_path / "engine")
    for place in (device, "cpu"):
        assert_answers(tiercel.load(tmp_path / "engine", device=place).create_context(), expected)


@pytest.mark.parametrize("form", ["path", "bytes", "proto"])
def test_another_model_gives_all_its_weights(device, form, tmp_path):
    built = tiercel.build(model(NETWORK, **weights(0)), device=device)
    engine = tiercel.load(built.serialize(), device=device, cache_directory="" if form == "path" else None)
    other = parse(NETWORK, **weights(2))
    other.graph.node[0].output[0] = other.graph.node[1].input[0] = "renamed"
    onnx.save(other, tmp_path / "other.onnx")
    engine.refit({"path": tmp_path / "other.onnx", "bytes": other.SerializeToString(), "proto": other}[form])
    assert_answers(engine.create_context(), other)
    assert tactics(engine) == tactics(built)


def test_weights_that_an_exporter_shared_may_part(device):
    graph = "(float[2, 4] x) => (float[2, 4] y) {{ {} p = Mul(x, a)  y = Add(p, b) }}"
    engine = tiercel.build(model(graph.format("b = Identity(a)"), a=np.ones(4, "f4")), device=device)
    engine.refit(model(graph.format(""), a=rows(1)[0], b=rows(1, 1)[0]))
    assert_array_equal(engine.create_context().infer({"x": rows(2)})["y"], rows(2) * rows(1) + rows(1, 1))


def test_external_data_stays_external_and_the_old_is_dropped(tmp_path):
    onnx.save(dense_proto(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    engine = tiercel.build(tmp_path / "m.onnx", device="cpu")
    for factor in (2, 3):
        engine.refit({"w": WEIGHTS * factor})
    engine.save(tmp_path / "engine")
    (tmp_path / "out").mkdir()
    files = tiercel.extract(tmp_path / "engine", tmp_path / "out" / "m.onnx")
    assert len(files) == 2
    assert_array_equal(onnx.numpy_helper.to_array(onnx.load(files[0]).graph.initializer[0]), WEIGHTS * 3)
    engine.refit(tmp_path / "m.onnx")
    assert_array_equal(engine.create_context().infer({"x": rows(2)})["y"], dense_answer(rows(2)))


def test_a_refused_refit_changes_nothing(device, tmp_path):
    engine = tiercel.build(dense(), device=device)
    before, graph = engine.serialize(), "(float[2, 4] x) => (float[2, 8] y) {{ p = MatMul(x, w)  y = {}(p) }}"
    for given, code, message in [
        ({"w": -WEIGHTS, "v": WEIGHTS}, "invalid_argument", "no initializer 'v'"),
        ({"w": WEIGHTS.T}, "invalid_argument", r"'w' must have the shape \[4, 8\], not \[8, 4\]"),
        ({"w": WEIGHTS.astype(np.int32)}, "invalid_argument", "'w' must have the type float32"),
        (model(graph.format("Tanh"), w=WEIGHTS), "invalid_argument", "node Tanh 'y'"),
        (model(graph.format("Relu"), w=WEIGHTS[:, :4]), "invalid_argument", "node MatMul 'p'"),
        (dense(3), "invalid_argument", "shapes of the engine's inputs"),
        (dense()[:-30], "invalid_model", "truncated"),
        (tmp_path / "missing.onnx", "io", "missing.onnx"),
    ]:
        with fails(code, message):
            engine.refit(given)
    assert engine.serialize() == before
    assert_array_equal(engine.create_context().infer({"x": rows(2)})["y"], dense_answer(rows(2)))


def test_a_constant_may_not_change_an_outputs_shape():
    engine = tiercel.build(model("(float[2, 4] x) => (float[A, B] y) { y = Reshape(x, s) }", s=np.array([4, 2])))
    with fails("invalid_argument", "shapes of the engine's inputs or outputs"):
        engine.refit({"s": np.array([1, 8])})


def test_a_node_that_is_kept_in_fp32_must_keep_its_name():
    engine = tiercel.build(dense(), device="cpu", precision="fp16", fp32_nodes=["p"])
    other = dense_proto()
    other.graph.node[0].name = "product"
    with fails("invalid_argument", "keeps the node 'p' in fp32"):
        engine.refit(other)


def test_weights_that_change_the_plan(device):
    graph = "(float[2, 4] x) => (float[2, 4] y) { p = Mul(x, a)  y = Add(p, b) }"
    engine = tiercel.build(model(graph, a=np.float32(1), b=np.zeros(4, "f4")), device=device)
    context, x = engine.create_context(), tiercel.Tensor.from_numpy(rows(2), device)
    context.bind("x", x)
    context.enqueue().wait()
    engine.refit({"a": 3.0, "b": rows(1)[0]})
    context.enqueue()
    assert_array_equal(context.output("y").numpy(), 3 * rows(2) + rows(1))


def test_a_model_that_is_compiled_at_first_use(device):
    proto = onnx.load_from_string(SUM_OVER_AXES)
    proto.graph.node[0].input[0] = "scaled"
    proto.graph.node.insert(0, onnx.helper.make_node("Mul", ["x", "w"], ["scaled"]))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(rows(1)[0], "w"))
    engine, feed = tiercel.build(proto, device=device), {"x": rows(6).reshape(2, 3, 4), "axes": [1]}
    context = engine.create_context()
    context.infer(feed)
    engine.refit({"w": rows(1, 5)[0]})
    assert_array_equal(context.infer(feed)["y"], (feed["x"] * rows(1, 5)).sum(1))


def test_a_run_never_sees_a_mixture(device):
    steps = "".join(f" m{i} = MatMul(h{i}, w{i})  h{i + 1} = Relu(m{i})" for i in range(6))

    def scaled(factor):
        return {f"w{i}": np.eye(256, dtype="f4") * factor for i in range(6)}

    engine = tiercel.build(model(f"(float[64, 256] h0) => (float[64, 256] h6) {{{steps}}}", **scaled(2)), device=device)
    x, seen, stop = np.ones((64, 256), "f4"), set(), threading.Event()

    def infer():
        context = engine.create_context()
        while not stop.is_set():
            seen.update(np.unique(context.infer({"h0": x})["h6"]))

    def queue_ahead():
        given, results = (
            tiercel.Tensor.from_numpy(x, device),
            [tiercel.Tensor(x.shape, device=device) for _ in range(16)],
        )
        while not stop.is_set():
            context = engine.create_context()
            context.bind("h0", given)
            for result in results:
                context.bind("h6", result)
                done = context.enqueue()
            del context
            done.wait()
            seen.update(np.unique([result.numpy() for result in results]))

    threads = [threading.Thread(target=work) for work in (infer, queue_ahead)]
    for thread in threads:
        thread.start()
    try:
        for factor in (3, 2) * 6 + (3,):
            engine.refit(scaled(factor))
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert seen == {2**6, 3**6}
    assert_array_equal(engine.create_context().infer({"h0": x})["h6"], 3**6)


def test_old_weights_are_freed():
    def resident():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    big = np.ones((4, 1 << 22), "f4")
    engine = tiercel.build(model("(float[4, 1] x) => (float[4, M] y) { y = Add(x, w) }", w=big), device="cpu")
    engine.refit({"w": big})
    before = resident()
    for _ in range(4):
        engine.refit({"w": big})
    assert resident() - before < 2 * big.nbytes


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gpus_plan_is_kept_and_equals_a_fresh_builds(architecture, precision, caplog):
    options = {"architecture": architecture, "precision": precision, "shapes": {"x": PICTURES.shape}}
    engine = tiercel.build(model(NETWORK, **weights(0)), **options)
    with caplog.at_level(logging.INFO, "tiercel"):
        engine.refit(weights(1))
    assert "changed the engine's plan" not in caplog.text
    assert engine.serialize() == tiercel.build(tiercel.Network(model(NETWORK, **weights(1))), **options).serialize()


def test_a_gpus_plan_follows_the_old_tactics_and_says_when_it_changes(architecture, monkeypatch, caplog):
    graph = "(float[256, 64] x) => (float[256, 64] y) { p = MatMul(x, w)  r = Relu(p)  y = Add(r, a) }"
    source = model(graph, w=np.ones((64, 64), "f4"), a=np.float32(2))
    usual = tactics(tiercel.build(source, architecture=architecture, precision="fp16"))
    with monkeypatch.context() as patch:
        patch.setenv("TIERCEL_SKIP_TACTICS", "wgmma")
        engine = tiercel.build(source, architecture=architecture, precision="fp16")
    chosen = tactics(engine)
    with caplog.at_level(logging.INFO, "tiercel"):
        engine.refit({"a": 5.0})
    assert tactics(engine) == chosen != usual
    assert "changed the engine's plan" in caplog.text


def test_a_networks_ports_can_be_declared_anew():
    network = tiercel.Network(dense(64))
    network.set_shape("x", (-1, 4))
    network.make_input("w")
    network.set_type("x", np.float16)
    network.set_type("y", np.int32)
    network.set_metadata("key", "old")
    network.set_metadata("key", "new")
    onnx.checker.check_model(network.serialize(), full_check=True)
    engine = tiercel.build(network)
    assert [(x.name, x.dtype, x.shape) for x in engine.inputs + engine.outputs] == [
        ("x", np.float16, (-1, 4)),
        ("w", np.float32, (4, 8)),
        ("y", np.int32, (-1, 8)),
    ]
    assert engine.metadata == {"key": "new"}
    assert_array_equal(engine.create_context().infer({"x": rows(3), "w": WEIGHTS})["y"], dense_answer(rows(3)))
    for edit, message in [
        (lambda: network.set_shape("y", (1,)), "not an input"),
        (lambda: network.set_type("p", np.float16), "neither an input nor an output"),
        (lambda: network.make_input("x"), "no initializer 'x'"),
    ]:
        with fails("invalid_argument", message):
            edit()
