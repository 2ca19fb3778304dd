"""The server's reading of requests and its joining of them, which need no Ray."""

from __future__ import annotations

import asyncio
import json
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import dense, dense_answer, fails, identity, model, rows

import tiercel
from tiercel.ray._loopback import require_loopback
from tiercel.ray._protocol import Refusal, read_request, write_response
from tiercel.ray._served_model import ServedModel

X = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4.5]}
BINARY_X = {"name": "x", "datatype": "FP32", "shape": [1, 4], "parameters": {"binary_data_size": 16}}


@pytest.fixture(scope="module")
def engine() -> tiercel.Engine:
    return tiercel.build(dense("N"), device="cpu", shapes={"x": ((1, 4), (2, 4), (6, 4))})


@pytest.mark.parametrize(
    ("element", "datatype", "data"),
    [
        ("bool", "BOOL", [True, False]),
        ("uint64", "UINT64", [1, 2**64 - 1]),
        ("int8", "INT8", [-128, 127]),
        ("float16", "FP16", [0.5, -2.0]),
        ("bfloat16", "BF16", [0.5, -2.0]),
    ],
)
def test_json_makes_the_round_trip(element: str, datatype: str, data: list[Any]) -> None:
    engine = tiercel.build(identity(onnx.TensorProto.DataType.Value(element.upper())), device="cpu")
    tensor = {"datatype": datatype, "shape": [2], "data": data}
    request = read_request(json.dumps({"id": "7", "inputs": [{"name": "x", **tensor}]}).encode(), None, engine)
    header, blobs = write_response("m", request, engine.create_context().infer(request.inputs))
    assert json.loads(header) == {
        "id": "7",
        "model_name": "m",
        "model_version": "1",
        "outputs": [{"name": "y", **tensor}],
    }
    assert not blobs


@pytest.mark.parametrize(
    ("header", "binary", "reason"),
    [
        ([], b"", "must be a JSON object"),
        ({}, b"", "needs 'inputs' as a list"),
        ({"inputs": []}, b"", "input 'x' is missing"),
        ({"inputs": [X, X]}, b"", "named twice"),
        ({"inputs": [X | {"name": "z"}]}, b"", "no input 'z'"),
        ({"inputs": [X | {"datatype": "FP64"}]}, b"", "datatype FP32"),
        ({"inputs": [X | {"shape": [-1, 4]}]}, b"", "list of sizes"),
        ({"inputs": [X | {"shape": [2**40, 2**40]}]}, b"", "has 4 values"),
        ({"inputs": [X | {"shape": [0, 2**40], "data": []}]}, b"", "too large"),
        ({"inputs": [X | {"data": [1, "2", None, [4]]}]}, b"", "must be numbers"),
        ({"inputs": [X | {"data": [1, 2, 3, 1e300]}]}, b"", "does not fit"),
        ({"inputs": [X | {"data": [1, 2, 3, 10**400]}]}, b"", "must have the type"),
        ({"inputs": [BINARY_X]}, bytes(15), "ends inside input 'x'"),
        ({"inputs": [BINARY_X]}, bytes(17), "1 bytes more"),
        ({"inputs": [BINARY_X | {"shape": [2, 4]}]}, bytes(16), "needs 32"),
        ({"inputs": [X], "outputs": [{"name": "z"}]}, b"", "no output 'z'"),
        ({"inputs": [X], "outputs": [{"name": "y", "parameters": {"classification": 1}}]}, b"", "not supported"),
        ({"inputs": [X], "parameters": {"sequence_id": 4}}, b"", "not supported"),
        ({"inputs": [X | {"parameters": {"shared_memory_region": "a"}}]}, b"", "not supported"),
    ],
)
def test_a_malformed_request_gets_a_reason(engine: tiercel.Engine, header: Any, binary: bytes, reason: str) -> None:
    text = json.dumps(header).encode()
    with pytest.raises(Refusal, match=reason) as caught:
        read_request(text + binary, str(len(text)), engine)
    assert 400 <= caught.value.status < 500


@pytest.mark.parametrize(("body", "length"), [(b"[" * 100_000, None), (b"\xff", None), (b"{}", "3"), (b"{}", "-1")])
def test_a_body_that_is_not_json_is_refused(engine: tiercel.Engine, body: bytes, length: str | None) -> None:
    with pytest.raises(Refusal, match=r"not JSON|Header-Content-Length"):
        read_request(body, length, engine)


def test_bad_requests_fail_no_others_in_their_batch(engine: tiercel.Engine) -> None:
    given = [rows(2, 0), np.zeros((1, 5), np.float32), rows(3, 1), rows(7), rows(2, 2), np.zeros((1, 5), np.float32)]
    results = asyncio.run(ServedModel("m", engine, 16).run([{"x": x} for x in given]))
    assert [getattr(result, "status", 200) for result in results] == [200, 400, 200, 400, 200, 400]
    for number in (0, 2, 4):
        assert_array_equal(results[number]["y"], dense_answer(given[number]))


def test_requests_share_a_run() -> None:
    graph = "(float[N] x) => (float[N] y) { total = ReduceSum(x)  y = Add(x, total) }"
    served = ServedModel("m", tiercel.build(model(graph), device="cpu"), 3, independent_rows=True)
    results = asyncio.run(served.run([{"x": np.ones(1, np.float32)}] * 5))
    assert [result["y"][0] - 1 for result in results] == [3, 3, 3, 2, 2]


def test_an_engine_with_fixed_rows_cannot_batch() -> None:
    with fails("invalid_argument", "dynamic first axis"):
        ServedModel("m", tiercel.build(dense(), device="cpu"), 8)


def test_parameters_that_leave_the_answer_alone_are_accepted(engine: tiercel.Engine) -> None:
    header = {
        "parameters": {"priority": 2, "timeout": 1000, "sequence_id": 0, "mine": "x"},
        "inputs": [X | {"parameters": {"content_type": "np"}}],
        "outputs": [{"name": "y", "parameters": {"classification": 0}}],
    }
    request = read_request(json.dumps(header).encode(), None, engine)
    assert (request.inputs["x"].tolist(), request.outputs) == ([X["data"]], {"y": False})


def test_numbers_that_json_lacks_travel_as_strings() -> None:
    engine = tiercel.build(identity(onnx.TensorProto.FLOAT), device="cpu")
    data = ["NaN", "Infinity", "-Infinity", 1.5]
    request = read_request(json.dumps({"inputs": [X | {"shape": [4], "data": data}]}).encode(), None, engine)
    assert_array_equal(request.inputs["x"], [np.nan, np.inf, -np.inf, 1.5])
    assert json.loads(write_response("m", request, {"y": request.inputs["x"]})[0])["outputs"][0]["data"] == data


def test_a_raw_binary_request(engine: tiercel.Engine) -> None:
    request = read_request(rows(3).tobytes(), "0", engine)
    assert (request.inputs["x"].tolist(), request.outputs) == (rows(3).tolist(), {"y": True})
    with pytest.raises(Refusal, match="has 17 bytes"):
        read_request(bytes(17), "0", engine)
    with pytest.raises(Refusal, match="needs 16"):
        read_request(rows(3).tobytes(), "0", engine, has_batch_axis=True)
    with pytest.raises(Refusal, match="several open sizes"):
        read_request(bytes(16), "0", tiercel.build(model("(float[N, M] x) => (float[N, M] y) { y = Neg(x) }")))


def test_running_out_of_memory_is_a_refusal(engine: tiercel.Engine) -> None:
    vast = np.broadcast_to(np.float32(0), (2**46, 4))
    (result,) = asyncio.run(ServedModel("m", engine, 1).run([{"x": vast}]))
    assert result.status == 413


def test_a_port_beyond_loopback_is_refused() -> None:
    require_loopback([("127.0.0.1", 1), ("::1", 2), ("::ffff:127.0.0.1", 3), ("0.0.0.0", 8000)], public_port=8000)
    with fails("unavailable", "cannot be kept on loopback.*port 4"):
        require_loopback([("127.0.0.1", 1), ("::", 4)], public_port=8000)
