"""The server and the predictor on a Ray cluster of two nodes, on loopback. `make test-ray` runs these."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import gzip
import http.client
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import dense, dense_answer, model, rows

import tiercel
from tiercel.ray import Predictor, application
from tiercel.ray._local import local_ray

MISSING = [name for name in ("ray", "tritonclient", "psutil") if importlib.util.find_spec(name) is None]
pytestmark = [pytest.mark.ray, pytest.mark.skipif(bool(MISSING), reason=f"needs {MISSING}")]

LIMIT = 1 << 16
COUNT_ROWS = "(float[N] x) => (float[N] y) { total = ReduceSum(x)  y = Mul(x, total) }"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(holds: Callable[[], object], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.25)


@pytest.fixture(scope="module")
def ray() -> Iterator[Any]:
    sizes = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 200 << 20}
    with local_ray(**sizes):
        ray = importlib.import_module("ray")
        cluster = importlib.import_module("ray.cluster_utils").Cluster()
        cluster.head_node = ray._private.worker.global_worker.node
        second = cluster.add_node(wait=False, **sizes)
        try:
            wait_until(lambda: ray.cluster_resources()["CPU"] == 4)
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            yield ray
        finally:
            second.kill_all_processes(check_alive=False, allow_graceful=True)


@pytest.fixture(scope="class")
def port(ray: Any, tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    serve = importlib.import_module("ray.serve")
    engine = tmp_path_factory.mktemp("engines") / "dense.engine"
    tiercel.build(dense("N"), device="cpu", shapes={"x": ((1, 4), (4, 4), (32, 4))}).save(engine)
    port = free_port()
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    models = {"dense": engine, "count": model(COUNT_ROWS)}
    serve.run(
        application(
            models, replicas=2, cpus=2, max_batch=8, batch_wait=0.1, independent_rows=True, max_request_bytes=LIMIT
        )
    )
    yield port
    serve.shutdown()


@pytest.fixture
def triton() -> Any:
    return importlib.import_module("tritonclient.http")


def infer(triton: Any, port: int, x: Any, binary: bool = True, name: str = "dense", **options: Any) -> Any:
    with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
        tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary)
        return client.infer(name, [tensor], outputs=[triton.InferRequestedOutput("y", binary)], **options).as_numpy("y")


def post(port: int, body: bytes, headers: dict[str, str] | None = None, name: str = "dense") -> tuple[int, Any]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST", f"/v2/models/{name}/infer", body, headers or {})
        response = connection.getresponse()
        text = response.read()
        return response.status, json.loads(text) if text.startswith(b"{") else text
    finally:
        connection.close()


def request_for(x: Any) -> bytes:
    return json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}]}).encode()


class TestServer:
    def test_health_and_metadata(self, triton: Any, port: int) -> None:
        with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
            assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("dense")) == (True,) * 3
            assert not client.is_model_ready("other")
            assert not client.is_model_ready("dense", "2")
            assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
            assert client.get_model_metadata("dense", "1")["inputs"] == [
                {"name": "x", "datatype": "FP32", "shape": [-1, 4]}
            ]
            config = client.get_model_config("dense")
            assert (config["max_batch_size"], config["output"][0]["dims"]) == (8, [8])
            assert [entry["name"] for entry in client.get_model_repository_index()] == ["dense", "count"]

    @pytest.mark.parametrize("binary", [True, False])
    @pytest.mark.parametrize("packing", [None, "gzip", "deflate"])
    def test_tritons_client_gets_right_answers(self, triton: Any, port: int, binary: bool, packing: str | None) -> None:
        found = infer(triton, port, rows(20), binary, request_compression_algorithm=packing, request_id="a")
        assert_array_equal(found, dense_answer(rows(20)), strict=True)

    def test_requests_are_batched(self, port: int) -> None:
        with concurrent.futures.ThreadPoolExecutor(16) as threads:
            answers = list(threads.map(lambda _: post(port, request_for(np.ones(1)), name="count"), range(32)))
        assert 1 < max(answer["outputs"][0]["data"][0] for _, answer in answers) <= 8

    def test_bad_requests_get_a_reason_and_fail_no_others(self, triton: Any, port: int) -> None:
        bad = [
            (b"{", {}, 400, "not JSON"),
            (request_for(np.ones((1, 5))), {}, 400, "input 'x'"),
            (request_for(rows(33)), {}, 400, "outside the engine's range"),
            (bytes(LIMIT + 1), {}, 413, "limit of 65536 bytes"),
            (gzip.compress(bytes(100 * LIMIT)), {"Content-Encoding": "gzip"}, 413, "limit of 65536 bytes"),
        ]
        with concurrent.futures.ThreadPoolExecutor(20) as threads:
            good = [threads.submit(post, port, request_for(rows(1, seed))) for seed in range(10)]
            refused = [threads.submit(post, port, body, headers) for body, headers, _, _ in bad * 2]
        for seed, future in enumerate(good):
            assert future.result()[1]["outputs"][0]["data"] == dense_answer(rows(1, seed))[0].tolist()
        for (_, _, status, reason), future in zip(bad * 2, refused, strict=True):
            assert future.result()[0] == status
            assert reason in future.result()[1]["error"]
        with pytest.raises(triton.InferenceServerException, match="there is no model 'other'"):
            infer(triton, port, rows(1), name="other")

    def test_it_serves_again_after_its_replicas_are_killed(self, ray: Any, triton: Any, port: int) -> None:
        def replicas() -> dict[int, str]:
            actors = ray._private.state.actors().values()
            alive = [
                actor for actor in actors if "ServeReplica" in actor["ActorClassName"] and actor["State"] == "ALIVE"
            ]
            return {actor["Pid"]: actor["Address"]["NodeID"] for actor in alive}

        first = replicas()
        assert len(set(first.values())) == 2
        for pid in first:
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: pid not in replicas() and len(replicas()) == 2)
            wait_until(lambda: post(port, request_for(rows(1)))[0] == 200)
            assert_array_equal(infer(triton, port, rows(5)), dense_answer(rows(5)))
        assert not replicas().keys() & first.keys()


def test_overload_is_refused_with_503(ray: Any) -> None:
    serve, port = importlib.import_module("ray.serve"), free_port()
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(application({"dense": dense("N")}, max_queued=4))
        with concurrent.futures.ThreadPoolExecutor(5) as threads, contextlib.ExitStack() as stack:
            # Requests whose bodies never end keep their places.
            for _ in range(8):
                stalled = stack.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)))
                stalled.request("POST", "/v2/models/dense/infer", b"{", {"Content-Length": "2"})
            wait_until(lambda: post(port, b"{}")[0] == 503)
            answers = list(threads.map(lambda _: post(port, request_for(rows(1))), range(3)))
            assert answers == [(503, {"error": "the server's queue is full; try again later"})] * 3
        wait_until(lambda: post(port, request_for(rows(4)))[0] == 200)
    finally:
        serve.shutdown()


def test_a_job_gives_every_row_once_although_a_worker_is_killed(ray: Any, tmp_path: Path) -> None:
    data = importlib.import_module("ray.data")
    killed = tmp_path / "killed"

    class Doomed(Predictor):
        def __call__(self, batch: Any) -> Any:
            result = super().__call__(batch)
            if 5100 in batch["id"] and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result | {"node": np.full(len(batch["id"]), ray.get_runtime_context().get_node_id())}

    x = rows(10_000)
    engine = tiercel.build(dense("N"), device="cpu", shapes={"x": ((1, 4), (64, 4), (64, 4))}).serialize()
    source = data.from_items([{"id": number, "x": row} for number, row in enumerate(x)], override_num_blocks=40)
    pool = data.ActorPoolStrategy(size=2)
    found = source.map_batches(
        Doomed, fn_constructor_args=(engine,), batch_size=100, compute=pool, num_cpus=2
    ).take_all()
    assert killed.exists()
    assert collections.Counter(row["id"] for row in found) == collections.Counter(range(10_000))
    assert_array_equal([row["y"] for row in found], dense_answer(x)[[row["id"] for row in found]])
    assert len({row["node"] for row in found}) == 2


def test_the_command_serves_on_loopback_until_it_is_stopped(triton: Any, tmp_path: Path) -> None:
    (tmp_path / "dense.onnx").write_bytes(dense("N"))
    port = free_port()
    command = [sys.executable, "-m", "tiercel.ray", "dense.onnx", "--port", str(port), "--max-batch", "4"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert f"serving dense at http://127.0.0.1:{port}\n" in server.stdout
            assert_array_equal(infer(triton, port, rows(3)), dense_answer(rows(3)))
            processes = importlib.import_module("psutil").Process(server.pid).children(recursive=True)
            sockets = [found for process in processes for found in process.net_connections()]
            hosts = {found.laddr.ip for found in sockets} | {found.raddr.ip for found in sockets if found.raddr}
            assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1"}
        finally:
            server.terminate()
        assert server.wait(120) == 0
