"""Sharing memory, streams, graphs and CUDA contexts with other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import SUM_OVER_AXES, context_of, dense, dense_answer, fails, rows, run_script

import tiercel


class Foreign:
    """Another library's tensor, which speaks only DLPack."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self) -> Any:
        return self.tensor.__dlpack__()


@pytest.fixture
def torch(device: str) -> Any:
    module = pytest.importorskip("torch")
    if device == "cuda" and not module.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return module


@pytest.mark.parametrize("library", [Foreign, OldForeign])
def test_dlpack_is_bound_without_a_copy(device: str, library: type[Foreign]) -> None:
    context, y = context_of(dense(), device), tiercel.Tensor((2, 8), device=device)
    context.bind("x", library(tiercel.Tensor.from_numpy(rows(2), device)))
    context.bind("y", library(y))
    context.enqueue().wait()
    assert_array_equal(y.numpy(), dense_answer(rows(2)))


def test_dlpack_is_checked() -> None:
    context = context_of(dense(), "cpu")
    with fails("invalid_argument", "'x'.*not contiguous"):
        context.bind("x", Foreign(np.asfortranarray(rows(2))))
    with fails("invalid_argument", "'x'.*no such element type"):
        context.bind("x", Foreign(rows(2).astype(np.complex64)))
    with fails("invalid_argument", "read-only|readonly"):
        context.bind("y", Foreign(np.frombuffer(bytes(64), np.float32).reshape(2, 8)))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_run_takes_its_place_in_pytorchs_stream(torch: Any, own_stream: bool) -> None:
    context = context_of(dense(), "cuda")
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        source, x, y = torch.from_numpy(rows(2)).cuda(), torch.zeros(2, 4).cuda(), torch.zeros(2, 8).cuda()
        context.bind("x", x)
        context.bind("y", y)
        torch.cuda._sleep(50_000_000)
        x.copy_(source)
        context.enqueue(stream=torch.cuda.current_stream().cuda_stream)
        assert_array_equal((y + 1).cpu().numpy(), dense_answer(rows(2)) + 1)
    assert torch.from_dlpack(context.output("y")).data_ptr() == y.data_ptr()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("warmed_up", [True, False])
def test_a_run_can_be_captured_into_the_callers_graph(torch: Any, warmed_up: bool) -> None:
    context, x, y = context_of(dense(), "cuda"), torch.zeros(2, 4).cuda(), torch.zeros(2, 8).cuda()
    context.bind("x", x)
    context.bind("y", y)
    if warmed_up:
        context.enqueue()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        done = context.enqueue(stream=torch.cuda.current_stream().cuda_stream)
        doubled = 2 * y
    with fails("invalid_argument", "captured"):
        done.wait()
    for seed in range(3):
        x.copy_(torch.from_numpy(rows(2, seed)))
        graph.replay()
        assert_array_equal(doubled.cpu().numpy(), 2 * dense_answer(rows(2, seed)))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_run_that_must_wait_refuses_capture(torch: Any) -> None:
    context, x = context_of(SUM_OVER_AXES, "cuda"), torch.ones(2, 3, 4).cuda()
    context.bind("x", x)
    context.bind("axes", torch.tensor([1]).cuda())
    context.enqueue().wait()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with fails("unsupported", "cannot be captured"):
            context.enqueue(stream=torch.cuda.current_stream().cuda_stream)


@pytest.mark.gpu
@pytest.mark.driver_error
def test_the_current_cuda_context_is_used_left_alone_and_may_end_first() -> None:
    result = run_script("""
        import ctypes, threading
        cuda = ctypes.CDLL("libcuda.so.1")

        def current():
            handle = ctypes.c_void_p()
            assert cuda.cuCtxGetCurrent(ctypes.byref(handle)) == 0
            return handle.value

        def check(context):
            assert (context.infer({"x": samples.rows(2)})["y"] == samples.dense_answer(samples.rows(2))).all()

        on_primary = samples.context_of(samples.dense(), "cuda")
        check(on_primary)
        assert current() is None

        own, owner = ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda.cuCtxCreate_v2(ctypes.byref(own), 0, 0) == 0
        context, x = samples.context_of(samples.dense(), "cuda"), tiercel.Tensor((2, 4), device="cuda")
        assert cuda.cuPointerGetAttribute(ctypes.byref(owner), 1, ctypes.c_uint64(x.address)) == 0
        assert owner.value == own.value
        check(context)
        check(on_primary)
        thread = threading.Thread(target=check, args=(context,))
        thread.start()
        thread.join()
        context.bind("x", x)
        context.enqueue().wait()
        assert current() == own.value

        assert cuda.cuCtxDestroy_v2(own) == 0
        del context, x
        check(on_primary)
    """)
    assert (result.returncode, result.stderr) == (0, "")
