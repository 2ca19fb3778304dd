"""What callers rely on: reusable buffers, Ctrl-C, order between streams, captured graphs and warnings that show."""

from __future__ import annotations

import asyncio
import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plugin_samples import network_of
from samples import context_of, dense, dense_answer, fails, held_stream, model, rows, run_script

import tiercel
import tiercel.plugin as trtp

PLUS_ONE = model("(float[N] x) => (float[N] y) { y = Add(x, one) }", one=np.float32(1))
ENDLESS = model(
    """(float[8] x, int64 n) => (float[8] y) {
        y = Loop<body = step (int64 i, bool c, float[8] a) => (bool d, float[8] b) {
            d = Identity(c)  b = Sin(a) }>(n, yes, x) }""",
    yes=np.array(True),
)
ENDLESS_INPUTS = {"x": np.ones(8, "f4"), "n": np.array(2**60)}


@pytest.mark.parametrize("on_device", [False, True])
def test_a_pool_takes_its_inputs_before_it_returns(device, on_device):
    pool = tiercel.ContextPool(tiercel.build(PLUS_ONE, device=device), contexts=1)
    frame, futures = tiercel.Tensor([1 << 16], device=device if on_device else "cpu"), []
    for number in range(40):
        tiercel.copy(frame, np.full(1 << 16, number, "f4"))
        futures.append((pool.submit if number % 2 else pool.try_submit)({"x": frame}))
    assert [set(future.get()["y"]) for future in futures] == [{number + 1} for number in range(40)]


def test_so_does_its_coroutine_when_the_queue_is_full(device):
    pool = tiercel.ContextPool(tiercel.build(PLUS_ONE, device=device), contexts=1, queue_limit=1)

    async def film():
        frame, answers = np.empty(1 << 16, "f4"), []
        for number in range(40):
            frame[:] = number
            answers.append(pool.infer({"x": frame}))
        return await asyncio.gather(*answers)

    assert [answer["y"][0] for answer in asyncio.run(film())] == list(range(1, 41))


def interrupt(call):
    """The call never ends by itself, so it needs no timing: a lost signal is a test that hangs."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts out ignoring it.
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        call()


def test_ctrl_c_ends_a_long_loop_and_the_context_goes_on():
    result = run_script("""
        import test_callers as here
        context = samples.context_of(here.ENDLESS, "auto")
        here.interrupt(lambda: context.infer(here.ENDLESS_INPUTS))
        print(context.infer({**here.ENDLESS_INPUTS, "n": 0})["y"][0])
    """)
    assert result.stdout == "1.0\n", result.stderr


def test_ctrl_c_ends_a_wait_and_cancel_ends_the_loop():
    result = run_script("""
        import test_callers as here
        future = tiercel.ContextPool(tiercel.build(here.ENDLESS)).submit(here.ENDLESS_INPUTS)
        here.interrupt(future.get)
        future.cancel()
        with samples.fails("cancelled", "cancelled"):
            future.get()
    """)
    assert result.returncode == 0, result.stderr


def test_ctrl_c_ends_a_build_inside_one_large_fold():
    result = run_script("""
        import numpy as np, test_callers as here
        source = samples.model(
            "(float[1] x) => (float[?] y) { r = Range(zero, count, one)  s = Sinh(r)  t = Erf(s)  y = Mul(t, x) }",
            zero=np.float32(0), count=np.float32(6e7), one=np.float32(1))
        phases = []
        here.interrupt(lambda: tiercel.build(source, device="cpu", progress=lambda phase, *_: phases.append(phase)))
        print(set(phases))
    """)
    assert result.stdout == "{'reading'}\n", result.stderr


def test_warnings_reach_stderr_with_no_set_up():
    result = run_script('tiercel.build(samples.dense(), device="cpu", precision="fp16")')
    assert "the CPU computes in fp32" in result.stderr


def test_a_host_tensor_is_exported_once_its_run_has_ended():
    context, y = context_of(dense(), "cpu"), tiercel.Tensor.from_numpy(np.zeros((2, 8), "f4"))
    context.bind("x", rows(2))
    context.bind("y", y)
    with ThreadPoolExecutor(1) as thread:
        with held_stream() as stream:
            context.enqueue(stream)
            exported = thread.submit(lambda: np.from_dlpack(y).copy())
            with pytest.raises(TimeoutError):
                exported.result(0.1)
        assert_array_equal(exported.result(), dense_answer(rows(2)))


def test_a_plugin_tactic_that_does_nothing_cannot_win(caplog):
    @trtp.register("test::twice")
    def describe(x: trtp.TensorDesc) -> trtp.TensorDesc:
        return x.like()

    trtp.autotune("test::twice")(lambda x, outputs: [trtp.AutoTuneCombination("FP32, FP32", tactics=[1, 2])])

    @trtp.impl("test::twice")
    def run(x, outputs, stream, tactic):
        if tactic == 2:
            np.from_dlpack(outputs[0])[:] = 2 * np.from_dlpack(x)

    context = tiercel.build(network_of("twice", (1 << 18,)), device="cpu", cache_directory="").create_context()
    assert_array_equal(context.infer({"x": np.ones(1 << 18, "f4")})["y"], 2)
    assert "its results differ" in caplog.text


@pytest.mark.gpu
class TestWithPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @staticmethod
    def late_fives(torch):
        x = torch.zeros(4096, device="cuda")
        torch.cuda.synchronize()
        torch.cuda._sleep(100_000_000)
        return x.fill_(5)

    @pytest.mark.parametrize("door", ["infer", "pool", "copy", "stream"])
    def test_a_side_stream_has_written_before_tiercel_reads(self, torch, door):
        engine, stream = tiercel.build(PLUS_ONE, device="cuda"), tiercel.Stream("cuda")
        context, pool, seen = engine.create_context(), tiercel.ContextPool(engine), tiercel.Tensor([4096], pinned=True)
        read = {
            "infer": lambda x: context.infer({"x": x})["y"] - 1,
            "pool": lambda x: pool.submit({"x": x}).get()["y"] - 1,
            "copy": lambda x: tiercel.copy(seen, x) or seen.numpy(),
            "stream": lambda x: stream.copy(seen, x).wait() or seen.numpy(),
        }[door]
        with torch.cuda.stream(torch.cuda.Stream()):
            read(self.late_fives(torch) * 0)
            assert_array_equal(read(self.late_fives(torch)), 5)

    def test_the_consumers_stream_waits_for_a_run(self, torch):
        context, y = context_of(PLUS_ONE, "cuda"), tiercel.Tensor.from_numpy(np.zeros(4096, "f4"), "cuda")
        context.bind("y", y)
        context.bind("x", torch.zeros(4096, device="cuda"))
        context.enqueue().wait()
        with torch.cuda.stream(torch.cuda.Stream()):
            context.bind("x", self.late_fives(torch))
            context.enqueue(torch.cuda.current_stream().cuda_stream)
        with torch.cuda.stream(torch.cuda.Stream()):
            assert_array_equal(torch.from_dlpack(y).cpu(), 6)

    def test_a_captured_graph_outlives_growth_and_its_context(self, torch):
        weights = np.random.default_rng(0).standard_normal((64, 64), "f4")
        source = model(
            "(float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, w) }", w=weights
        )
        context, graph = context_of(source, "cuda"), torch.cuda.CUDAGraph()
        x, y = torch.ones(8, 64, device="cuda"), torch.zeros(8, 64, device="cuda")
        with torch.cuda.graph(graph):
            context.bind("x", x)
            context.bind("y", y)
            context.enqueue(torch.cuda.current_stream().cuda_stream)
        context.infer({"x": np.ones((200_000, 64), "f4")})
        del context
        gc.collect()
        others = [tiercel.Tensor.from_numpy(np.full(1 << 10, np.nan, "f4"), "cuda") for _ in range(64)]
        graph.replay()
        assert_allclose(y.cpu(), np.maximum(np.ones((8, 64)) @ weights, 0) @ weights, rtol=1e-4, atol=1e-3)
        assert all(np.isnan(other.numpy()).all() for other in others)

    def test_a_fault_in_a_replay_reaches_the_next_call(self, torch):
        source = model("(int64[1] i) => (float[1] y) { y = Gather(table, i) }", table=np.ones(4, "f4"))
        context, graph, index = context_of(source, "cuda"), torch.cuda.CUDAGraph(), torch.full([1], 9, device="cuda")
        with torch.cuda.graph(graph):
            context.bind("i", index)
            context.enqueue(torch.cuda.current_stream().cuda_stream)
        graph.replay()
        torch.cuda.synchronize()
        with fails("invalid_argument", "an earlier run failed"):
            context.enqueue()

    @pytest.mark.parametrize("door", ["build_async", "a shape that recurs"])
    def test_the_program_may_wait_for_the_whole_gpu_while_libraries_are_tuned(self, torch, door, monkeypatch, caplog):
        monkeypatch.setenv("TIERCEL_SKIP_TACTICS", "wgmma,mma,thin,halo,simt,stem")
        caplog.set_level("INFO", "tiercel")
        random = np.random.default_rng(0)
        filters, w, x = (random.standard_normal(s, "f4") / 8 for s in ((64, 64, 3, 3), (64, 64), (4, 64, 64, 64)))
        source = model(
            """(float[N, 64, 64, 64] x) => (float[N, 64, 64, 64] y) {
                c = Conv<pads = [1, 1, 1, 1]>(x, filters)  s = Softmax(c)
                p = MatMul(s, w)  y = Softmax<axis = 1>(p) }""",
            filters=filters,
            w=w,
        )
        options, deadline = {"device": "cuda", "precision": "tf32", "cache_directory": ""}, time.monotonic() + 240

        def wait_for_the_gpu_until(is_done):
            while not is_done():
                assert time.monotonic() < deadline
                for _ in range(100):
                    torch.cuda.synchronize()

        if door == "build_async":
            building = tiercel.build_async(source, shapes={"x": x.shape}, **options)
            wait_for_the_gpu_until(building.ready)
            context = building.get().create_context()
        else:
            engine = tiercel.build(source, **options)
            context = engine.create_context()
            for _ in range(32):
                context.infer({"x": x})
            wait_for_the_gpu_until(lambda: engine.describe()["tuned_shapes"])
        assert all(words in caplog.text for words in ("us  cuDNN", "us  cuBLASLt", "the graph took"))
        assert not [record for record in caplog.records if "failed" in record.message]
        assert_allclose(context.infer({"x": x})["y"], context_of(source, "cpu").infer({"x": x})["y"], rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("operation", ["y = Conv<pads = [1, 1, 1, 1]>(x, filters)", "y = MatMul(x, w)"])
def test_threads_share_an_engine_that_calls_a_library(operation, monkeypatch):
    monkeypatch.setenv("TIERCEL_SKIP_TACTICS", "wgmma,mma,thin,halo,simt")
    random = np.random.default_rng(0)
    source = model(
        f"(float[2, 64, 64, 64] x) => (float[2, 64, 64, 64] y) {{ {operation} }}",
        filters=random.standard_normal((64, 64, 3, 3), "f4"),
        w=random.standard_normal((64, 64), "f4"),
    )
    engine, x = tiercel.build(source, device="cuda", precision="tf32"), random.standard_normal((2, 64, 64, 64), "f4")
    wanted = engine.create_context().infer({"x": x})["y"]
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(lambda _: engine.create_context().infer({"x": x})["y"], range(40)):
            assert_array_equal(found, wanted)
