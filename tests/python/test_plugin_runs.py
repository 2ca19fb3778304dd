"""Plugins during a run: in place, sizes from data, workspace, and faults."""

from __future__ import annotations

import asyncio
import traceback
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plugin_samples import FORMS, Desc, define_add, network_of, on_host, ramp
from samples import WEIGHTS, fails, model, rows, run_script

import tiercel
import tiercel.plugin as trtp

Form = tuple[str, bool]
each_form = pytest.mark.parametrize("form", FORMS)


def context_for(network: tiercel.Network | bytes, form: Form, **options: Any) -> tiercel.Context:
    """By way of the engine's file."""
    return tiercel.load(tiercel.build(network, device=form[0], **options).serialize(), device=form[0]).create_context()


@each_form
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_plugin_between_operators(form: Form, precision: str) -> None:
    define_add()
    network = tiercel.Network()
    product = network.add("MatMul", network.add_input("x", np.float32, [-1, 4]), WEIGHTS)
    added = network.add_plugin(trtp.op.test.add(network.add("Transpose", product), amount=3), aot=form[1])
    constant = network.add_plugin(trtp.op.test.add(ramp(8, 1), amount=1), aot=form[1])
    network.mark_output(network.add("Relu", network.add("Add", added, constant)), "y")
    context = context_for(network, form, precision=precision)
    for count in (5, 0, 300, 1):
        expected = np.maximum((rows(count) @ WEIGHTS).T + 4 + ramp(8, 1), 0)
        assert_array_equal(context.infer({"x": rows(count)})["y"], expected, strict=True)


def in_place_network(aot: bool | tuple[bool, bool], outputs: str) -> tiercel.Network:
    """x += 2, then += 4. Of its tensors `old`, `between`, `y` and `other`, those that are named are outputs."""
    define_add(in_place=True)
    first, second = aot if isinstance(aot, tuple) else (aot, aot)
    network = tiercel.Network()
    x = network.add_input("x", np.float32, [-1])
    between = network.add_plugin(trtp.op.test.add(x, amount=2), aot=first)
    tensors = {"between": between, "y": network.add_plugin(trtp.op.test.add(between, amount=4), aot=second)}
    tensors |= {"old": network.add("Neg", x), "other": network.add("Shape", x)}
    for name in outputs.split():
        network.mark_output(tensors[name], name)
    return network


def check_in_place(context: tiercel.Context, device: str) -> None:
    x = ramp(1000)
    expected = {"old": -x, "between": x + 2, "y": x + 6, "other": [1000]}
    for name, found in context.infer({"x": x}).items():
        assert_array_equal(found, expected[name])
    assert_array_equal(x, ramp(1000) + 6)
    memory = tiercel.Tensor.from_numpy(ramp(1001), device)
    # The second starts at an address that a GPU's kernels cannot use.
    for skipped in (0, 1):
        bound = tiercel.Tensor.from_address(memory.address + 4 * skipped, [1000], np.float32, device, owner=memory)
        before = bound.numpy()
        context.bind("x", bound)
        context.enqueue()
        context.enqueue().wait()
        assert_array_equal(bound.numpy(), before + 12)


@each_form
@pytest.mark.parametrize("outputs", ["y", "other", "y old", "old between", "between y"])
def test_in_place_plugins_change_the_input_and_no_other_reader(form: Form, outputs: str) -> None:
    check_in_place(context_for(in_place_network(form[1], outputs), form), form[0])


@pytest.mark.gpu
@pytest.mark.parametrize("aot", [(True, False), (False, True)])
def test_aot_and_jit_plugins_work_in_place_together(aot: tuple[bool, bool]) -> None:
    check_in_place(context_for(in_place_network(aot, "other"), ("cuda", True)), "cuda")


def test_a_plugin_works_in_the_callers_own_memory() -> None:
    addresses = []

    @trtp.register("test::look")
    def describe(x: Desc) -> Desc:
        return x.aliased()

    trtp.impl("test::look")(lambda x, outputs, stream: addresses.extend([x.data_ptr, outputs[0].data_ptr]))
    context, x = context_for(network_of("look"), ("cpu", False)), ramp(4)
    context.infer({"x": x})
    assert addresses == [x.ctypes.data] * 2
    x.flags.writeable = False
    with fails("invalid_argument", "changes input 'x' in place, but its tensor is read-only"):
        context.infer({"x": x})


@each_form
def test_in_place_on_constants_and_inside_a_loop(form: Form) -> None:
    define_add(in_place=True)
    add = f"test.add<amount = 1, aot = {form[1]:d}>"
    nodes = f"d = Identity(c)  t = {add}(x)  v = {add}(s)  u = Add(t, v)"
    body = f"(int64 i, bool c, float[3] s) => (bool d, float[3] u) {{ {nodes} }}"
    graph = f'(int64 n, float[3] x) => (float[3] y) {{ s0 = {add}(w)  y = Loop<body = b {body}>(n, "", s0) }}'
    context, x = context_for(model(graph, w=ramp(3)), form), ramp(3)
    for steps in (0, 3, 3):
        assert_array_equal(context.infer({"n": steps, "x": x})["y"], ramp(3) + 1 + steps * (ramp(3) + 2))


def define_head() -> None:
    """Gives the first `n` columns of each row, where `n` is the matrix's first element."""

    @trtp.register("test::head")
    def describe(x: Desc) -> tuple[Desc, Desc]:
        count = trtp.size_tensor(1, x.shape_expr[1])
        return trtp.from_shape_expr([x.shape_expr[0], count.expr()], x.dtype), count

    @trtp.impl("test::head")
    def run(x, outputs, stream):
        with pytest.raises(ValueError, match="does not fit"):
            outputs[0].aliased([x.numel() + 1])
        with on_host(stream, [x], outputs) as (source, result, count):
            count[...] = source[0, 0]
            kept = source[:, : max(int(count), 0)]
            result.reshape(-1)[: kept.size] = kept.reshape(-1)

    @trtp.aot_impl("test::head")
    def kernel(x, outputs):
        source = """__global__ void head(const float* x, int columns, float* y, int* count) {
          const int n = *count = x[0], row = blockIdx.z, column = threadIdx.y;
          if (n <= columns && column < n) y[row * n + column] = x[row * columns + column];
        }"""
        height, width = x.shape_expr
        return "head", source, trtp.KernelLaunchParams(grid_z=height, block_y=width), [width]


@each_form
@pytest.mark.parametrize("shapes", [None, {"x": (3, 5)}, {"x": ((1, 1), (2, 2), (8, 8))}])
def test_a_size_from_data_is_checked_against_its_bound(form: Form, shapes: Any) -> None:
    define_head()
    network = network_of("head", (-1, -1), aot=form[1])
    network.mark_output(network.add("ReduceSum", "y", [1], keepdims=0), "sums")
    context, x = context_for(network, form, shapes=shapes), ramp(3, 5)
    for count in (2, 6, 0, -1, 5):
        x[0, 0] = count
        if not 0 <= count <= 5:
            with fails("invalid_argument", "the plugin 'test::head' (gives )?a size"):
                context.infer({"x": x})
            continue
        outputs = context.infer({"x": x})
        assert_array_equal(outputs["y"], x[:, :count], strict=True)
        assert_array_equal(outputs["sums"], x[:, :count].sum(1))


@each_form
def test_a_plugin_gets_workspace(form: Form) -> None:
    @trtp.register("test::flip")
    def describe(x: Desc) -> Desc:
        return x.like()

    trtp.workspace("test::flip")(lambda x, outputs: 4 * x.shape_expr.numel())

    @trtp.impl("test::flip")
    def run(x, outputs, stream, workspace):
        with on_host(stream, [x], (*outputs, workspace)) as (source, result, scratch):
            scratch.view(np.float32)[:] = source
            result[:] = scratch.view(np.float32)[::-1]

    @trtp.aot_impl("test::flip")
    def kernel(x, outputs):
        source = """__global__ void flip(const float* x, float* y, float* scratch) {
          extern __shared__ float nearby[];
          scratch[threadIdx.x] = x[threadIdx.x];
          __syncthreads();
          nearby[blockDim.x * 20 + threadIdx.x] = scratch[blockDim.x - 1 - threadIdx.x];
          y[threadIdx.x] = nearby[blockDim.x * 20 + threadIdx.x];
        }"""
        return "flip", source, trtp.KernelLaunchParams(block_x=x.shape_expr[0], shared_mem=84 * x.shape_expr[0]), None

    context = context_for(network_of("flip", aot=form[1]), form)
    for count in (3, 700):
        assert_array_equal(context.infer({"x": ramp(count)})["y"], ramp(count)[::-1])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64, np.bool_, ml_dtypes.float8_e4m3fn])
def test_tensors_on_the_cpu_are_numpy_views_for_the_length_of_the_call(dtype: type) -> None:
    kept = []

    @trtp.register("test::copy")
    def describe(x: Desc) -> Desc:
        return x.like()

    @trtp.impl("test::copy")
    def run(x, outputs, stream):
        assert (x.dtype, x.shape, x.strides, x.ndim, x.numel()) == (np.dtype(dtype), (2, 3), (3, 1), 2, 6)
        assert not np.asarray(x).flags.writeable
        assert not hasattr(x, "__cuda_array_interface__")
        np.asarray(outputs[0].aliased([6]))[:] = np.asarray(x).reshape(-1)
        if dtype is np.float32:
            assert np.from_dlpack(outputs[0]).ctypes.data == outputs[0].data_ptr
        kept.append(x)

    x = ramp(2, 3).astype(dtype)
    assert_array_equal(
        context_for(network_of("copy", (2, 3), dtype), ("cpu", False)).infer({"x": x})["y"], x, strict=True
    )
    with pytest.raises(RuntimeError, match="only until its impl returns"):
        np.asarray(kept[0])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_gpu_library_works_on_the_runs_stream(name: str) -> None:
    library = pytest.importorskip(name)
    streams = []

    @trtp.register("test::double")
    def describe(x: Desc) -> Desc:
        return x.like()

    @trtp.impl("test::double")
    def run(x, outputs, stream):
        streams.append(stream)
        external = library.cuda.ExternalStream(stream)
        with library.cuda.stream(external) if name == "torch" else external:
            source = library.as_tensor(x, device="cuda") if name == "torch" else library.asarray(x)
            library.add(source, source, out=library.from_dlpack(outputs[0]))

    network = tiercel.Network()
    negated = network.add("Neg", network.add_input("x", np.float32, [1 << 22]))
    network.mark_output(network.add("Neg", network.add_plugin(trtp.op.test.double(negated))), "y")
    context, stream = context_for(network, ("cuda", False)), tiercel.Stream("cuda")
    context.bind("x", tiercel.Tensor.from_numpy(ramp(1 << 22), "cuda"))
    context.enqueue(stream=stream)
    assert_array_equal(context.output("y").numpy(), 2 * ramp(1 << 22))
    assert streams == [stream.handle]


def test_an_exception_reaches_the_caller_and_the_context_goes_on(device: str) -> None:
    @trtp.register("test::inverse")
    def describe(x: Desc) -> Desc:
        return x.like()

    @trtp.impl("test::inverse")
    def take_the_inverse(x, outputs, stream):
        with on_host(stream, [x], outputs) as (source, result):
            result[0] = 1 / float(source[0])

    engine = tiercel.build(network_of("inverse"), device=device)
    context, pool, zero = engine.create_context(), tiercel.ContextPool(engine), np.zeros(1, np.float32)
    context.bind("x", tiercel.Tensor.from_numpy(zero, device))

    async def by_pool() -> None:
        await pool.infer({"x": zero})

    for attempt in (
        lambda: context.infer({"x": zero}),
        lambda: context.enqueue().wait(),
        lambda: asyncio.run(by_pool()),
    ):
        with pytest.raises(tiercel.Error, match=r"'test::inverse' failed in its impl: ZeroDivisionError") as caught:
            attempt()
        assert "in take_the_inverse" in str(caught.value)
        assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "take_the_inverse"
        assert context.infer({"x": [4]})["y"] == 0.25


@pytest.mark.gpu
def test_a_fault_on_the_gpu_reaches_every_way_of_waiting() -> None:
    # A fault ends the CUDA context, so this has a process of its own.
    result = run_script("""
        import asyncio, queue
        from plugin_samples import Desc, add_kernel, network_of, ramp, trtp

        @trtp.register("test::p")
        def describe(x: Desc) -> Desc:
            return x.like()

        @trtp.aot_impl("test::p")
        def kernel(x, outputs):
            name, code, launch, arguments = add_kernel(x, 1)
            return name, code.replace("if (", "if (x[0] == -7777) __trap(); if ("), launch, arguments

        engine = tiercel.build(network_of("p"), device="cuda")
        context, pool, stream = engine.create_context(), tiercel.ContextPool(engine), tiercel.Stream("cuda")
        assert context.infer({"x": [1]})["y"] == pool.submit({"x": [1]}).get()["y"] == 2
        context.bind("x", tiercel.Tensor.from_numpy(ramp(3) - 7777, "cuda"))
        done, failures = context.enqueue(stream), queue.Queue()

        async def await_it():
            await done

        done.then(failures.put)
        assert failures.get().code == tiercel.ErrorCode.device
        later = [lambda: context.infer({"x": [1]}), lambda: pool.submit({"x": [1]}).get()]
        for wait in [done.wait, done.ready, stream.synchronize, lambda: asyncio.run(await_it()), *later]:
            with samples.fails("device", "launch failure|illegal instruction"):
                wait()
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_neither_threads_nor_exit_deadlock(device: str) -> None:
    result = run_script(
        """
        import threading, time
        from plugin_samples import define_add, network_of, ramp
        define_add()
        engine = tiercel.build(network_of("add", aot=False, amount=1), device=sys.argv[1])
        pool = tiercel.ContextPool(engine, contexts=2)

        def work(runs):
            context = engine.create_context()
            context.bind("x", tiercel.Tensor.from_numpy(ramp(3), engine.device))
            for _ in range(runs):
                context.enqueue()
                assert context.infer({"x": ramp(3)})["y"].sum() == pool.submit({"x": ramp(3)}).get()["y"].sum() == 6

        threads = [threading.Thread(target=work, args=(30,)) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        threading.excepthook = lambda _: None
        for _ in range(3):
            threading.Thread(target=work, args=(10**9,), daemon=True).start()
        time.sleep(0.05)
        # Those threads are still running, and these are still queued when the interpreter ends.
        context = engine.create_context()
        context.bind("x", tiercel.Tensor.from_numpy(ramp(3), engine.device))
        pending = [(context.enqueue(), pool.try_submit({"x": ramp(3)})) for _ in range(500)]
        print("done")
        """,
        device,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


@each_form
def test_a_plugin_updates_a_state_in_place(form: Form) -> None:
    define_add(in_place=True)
    network = network_of("add", (2,), aot=form[1], amount=2)
    network.mark_output(network.add("Neg", "y"), "z")
    context = context_for(network, form, state={"x": "y"})
    assert [context.infer({})["z"][0] for _ in range(3)] == [-2, -4, -6]


@each_form
def test_a_plugin_in_a_branch_and_in_a_model_that_is_compiled_at_first_use(form: Form) -> None:
    define_add()
    add = f"test.add<amount = 1, aot = {form[1]:d}>"
    branches = f"then_branch = a () => (float p) {{ p = {add}(t) }}, else_branch = b () => (float q) {{ q = Neg(t) }}"
    nodes = f"t = ReduceSum<keepdims = 0>(x, axes)  y = If<{branches}>(c)"
    context = context_for(model(f"(bool c, float[2, 3] x, int64[1] axes) => (float[N] y) {{ {nodes} }}"), form)
    for axis, taken in [(0, True), (1, True), (1, False)]:
        sums = ramp(2, 3).sum(axis)
        assert_array_equal(
            context.infer({"c": taken, "x": ramp(2, 3), "axes": [axis]})["y"], sums + 1 if taken else -sums
        )


def test_plugins_with_no_input_and_with_one_input_twice() -> None:
    @trtp.register("test::count")
    def describe(n: int) -> Desc:
        return Desc([n], np.int64)

    @trtp.register("test::accumulate")
    def describe_sum(total: Desc, part: Desc) -> Desc:
        return total.aliased()

    trtp.impl("test::count")(lambda n, outputs, stream: np.copyto(np.asarray(outputs[0]), np.arange(n)))

    @trtp.impl("test::accumulate")
    def run(total, part, outputs, stream):
        for _ in range(2):
            np.asarray(total)[:] += np.asarray(part)

    network = tiercel.Network()
    numbers = network.add_plugin(trtp.op.test.count(n=3))
    network.mark_output(network.add_plugin(trtp.op.test.accumulate(numbers, numbers)), "y")
    assert_array_equal(context_for(network, ("cpu", False)).infer({})["y"], [0, 3, 6])


def test_an_engine_with_a_jit_plugin_is_verified_and_profiled(device: str) -> None:
    engine, x = tiercel.build(in_place_network(False, "y old"), device=device), ramp(5)
    assert tiercel.verify(engine, {"x": x})["agrees"]
    assert tiercel.profile(engine, {"x": x})["kernels"]
