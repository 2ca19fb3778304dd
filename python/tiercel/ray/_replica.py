"""The deployment: it answers the Open Inference Protocol's requests for every model."""

from __future__ import annotations

import re
import zlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import ray
from ray import serve
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

import tiercel
from tiercel.ray._engines import Source, open_engine
from tiercel.ray._loopback import confine_grpc, is_loopback, own_listeners, require_loopback
from tiercel.ray._protocol import HEADER_LENGTH, OUT_OF_MEMORY, Refusal, parse_length, read_request, write_response
from tiercel.ray._served_model import ServedModel, Tensors

Infer: TypeAlias = Callable[[Tensors], Awaitable[Tensors | Refusal]]

_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(ready|config|infer))?")
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


class Replica:
    def __init__(
        self,
        models: dict[str, Source],
        device: str,
        options: dict[str, Any],
        max_batch: int,
        batch_wait: float,
        independent_rows: bool,
        max_request_bytes: int,
        max_requests: int,
    ) -> None:
        self._is_local = is_loopback(ray.util.get_node_ip_address())
        if self._is_local:
            confine_grpc()
        self._models = {
            name: ServedModel(name, open_engine(source, device, options), max_batch, independent_rows)
            for name, source in models.items()
        }
        self._infer = {name: _queue_for(model, max_batch, batch_wait) for name, model in self._models.items()}
        self._max_request_bytes = max_request_bytes
        self._vacancies = max_requests

    def check_health(self) -> None:
        """Serve calls this before it sends the first request, and ends a replica that fails it."""
        if self._is_local:
            require_loopback(own_listeners(with_children=False))

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except Refusal as refusal:
            return JSONResponse({"error": str(refusal)}, refusal.status)
        except MemoryError:
            return JSONResponse({"error": OUT_OF_MEMORY[0]}, OUT_OF_MEMORY[1])
        except ClientDisconnect:
            return JSONResponse({"error": "the request ended early"}, 400)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")).rstrip("/")
        if found := _MODEL_PATH.fullmatch(path):
            return await self._answer_for_model(request, *found.groups())
        if path == "/v2/repository/index":
            _require_method(request, "POST")
            return JSONResponse([{"name": name, "version": "1", "state": "READY"} for name in self._models])
        if path not in ("/v2", "/v2/health/live", "/v2/health/ready"):
            raise Refusal("there is nothing at this path; the protocol's paths begin with /v2", 404)
        _require_method(request, "GET")
        if path != "/v2":
            return JSONResponse({path.rsplit("/", 1)[1]: True})
        extensions = ["binary_tensor_data", "model_configuration"]
        return JSONResponse({"name": "tiercel", "version": tiercel.__version__, "extensions": extensions})

    async def _answer_for_model(self, request: Request, name: str, version: str | None, action: str | None) -> Response:
        if name not in self._models:
            raise Refusal(f"there is no model {name!r}; the models are {', '.join(map(repr, self._models))}", 404)
        if version not in (None, "1"):
            raise Refusal(f"model '{name}' has only version 1", 404)
        model = self._models[name]
        _require_method(request, "POST" if action == "infer" else "GET")
        if action == "ready":
            return JSONResponse({"name": name, "ready": True})
        if action != "infer":
            return JSONResponse(model.config() if action else model.metadata)

        if self._vacancies == 0:
            raise Refusal("the server's queue is full; try again later", 503)
        self._vacancies -= 1
        try:
            return await self._run(request, model)
        finally:
            self._vacancies += 1

    async def _run(self, request: Request, model: ServedModel) -> Response:
        body = await self._read_body(request)
        asked = read_request(body, request.headers.get(HEADER_LENGTH), model.engine, model.has_batch_axis)
        outputs = await self._infer[model.name](asked.inputs)
        if isinstance(outputs, Refusal):
            raise outputs
        header, blobs = write_response(model.name, asked, outputs)
        if not blobs:
            return Response(header, media_type="application/json")
        return Response(b"".join([header, *blobs]), 200, {HEADER_LENGTH: str(len(header))}, "application/octet-stream")

    async def _read_body(self, request: Request) -> bytes:
        self._check_size(parse_length(request.headers.get("content-length", "0"), "Content-Length"))
        chunks, size = [], 0
        async for chunk in request.stream():
            self._check_size(size := size + len(chunk))
            chunks.append(chunk)
        body = b"".join(chunks)
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return body
        if encoding not in _WINDOW_BITS:
            raise Refusal("the Content-Encoding must be gzip or deflate", 415)
        unpacker = zlib.decompressobj(_WINDOW_BITS[encoding])
        try:
            body = unpacker.decompress(body, self._max_request_bytes + 1)
        except zlib.error as problem:
            raise Refusal(f"the body is not {encoding}: {problem}") from None
        self._check_size(len(body))
        if not unpacker.eof:
            raise Refusal(f"the {encoding} body is cut short")
        return body

    def _check_size(self, size: int) -> None:
        if size > self._max_request_bytes:
            raise Refusal(f"the request is larger than this server's limit of {self._max_request_bytes} bytes", 413)


def _require_method(request: Request, method: str) -> None:
    if request.method != method:
        raise Refusal(f"this path takes {method}, not {request.method}", 405)


def _queue_for(model: ServedModel, max_batch: int, batch_wait: float) -> Infer:
    async def run_batch(requests: list[Tensors]) -> list[Tensors | Refusal]:
        return await model.run(requests)

    async def run_one(request: Tensors) -> Tensors | Refusal:
        return (await model.run([request]))[0]

    if max_batch == 1:
        return run_one
    batched: Infer = serve.batch(max_batch_size=max_batch, batch_wait_timeout_s=batch_wait)(run_batch)
    return batched
