"""Tensors, copies, streams and events."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import fails, held_stream, rows

import tiercel
from tiercel import Stream, Tensor


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, np.int64, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_an_array_makes_the_round_trip(device: str, dtype: type, shape: tuple[int, ...]) -> None:
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    tensor = Tensor.from_numpy(array, device)
    assert (tensor.shape, tensor.dtype, tensor.nbytes) == (shape, array.dtype, array.nbytes)
    back = tensor.to(device).numpy()
    assert (back.shape, back.dtype, back.tobytes()) == (shape, array.dtype, array.tobytes())


def test_numpy_shares_a_host_tensor_and_keeps_it_alive() -> None:
    tensor = Tensor.from_numpy(rows(3))
    shared, exported, copied = np.asarray(tensor), np.from_dlpack(tensor), tensor.numpy()
    del tensor
    shared += 1
    assert_array_equal(exported, rows(3) + 1)
    assert_array_equal(copied, rows(3))


@pytest.mark.driver_error
def test_impossible_tensors_are_refused(device: str) -> None:
    with fails("invalid_argument", "negative"):
        Tensor((2, -3), device=device)
    with fails("invalid_argument", "too large"):
        Tensor((2**40, 2**40), device=device)
    with fails("invalid_argument", "no element type"):
        Tensor((2,), np.complex64, device)
    with fails("out_of_memory", "no room"):
        Tensor((2**55,), device=device)
    assert Tensor((2,), device=device).nbytes == 8


def test_a_copy_needs_one_type_and_shape(device: str) -> None:
    with fails("invalid_argument", r"cannot copy float32 \[3, 4\] into float32 \[2, 4\]"):
        tiercel.copy(Tensor((2, 4), device=device), rows(3))
    with fails("invalid_argument", "into int32"):
        Stream(device).copy(Tensor((3, 4), np.int32, device), rows(3))
    with fails("invalid_argument", "read-only"):
        tiercel.copy(np.frombuffer(bytes(4), np.float32), Tensor((1,), device=device))


def test_copies_keep_their_order_across_streams(device: str) -> None:
    first, second, values = Stream(device), Stream(device), rows(1 << 18)
    source, result = (Tensor(values.shape, device=device, pinned=True) for _ in range(2))
    middle = Tensor(values.shape, device=device)
    np.asarray(source)[...] = values
    start = first.record()
    second.wait_for(first.copy(middle, source))
    second.copy(result, middle)
    assert second.record().milliseconds_since(start) >= 0
    assert_array_equal(np.asarray(result), values)


def test_a_stream_can_be_known_by_its_handle() -> None:
    target = np.zeros((2, 4), np.float32)
    with held_stream() as stream:
        done = Stream("cpu", handle=stream.handle).copy(target, rows(2))
        assert not done.ready()
    stream.synchronize()
    assert_array_equal(target, rows(2))


@pytest.mark.gpu
def test_the_host_does_not_reach_into_a_gpu() -> None:
    tensor = Tensor((2, 4), device="cuda")
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(tensor)
    with fails("invalid_argument", "stream of the CPU"):
        Stream("cpu").copy(tensor, rows(2))
    with fails("invalid_argument", "different devices"):
        Stream("cuda").record().milliseconds_since(Stream("cpu").record())
