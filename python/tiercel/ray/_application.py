from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping
from typing import Any

import tiercel
from tiercel._errors import invalid
from tiercel.ray._engines import Source


def application(
    models: Mapping[str, Source],
    *,
    replicas: int = 1,
    cpus: float = 1,
    gpus: float = 0,
    max_batch: int = 1,
    batch_wait: float = 0.002,
    independent_rows: bool = False,
    max_request_bytes: int = 64 << 20,
    max_queued: int = 128,
    **options: Any,
) -> Any:
    """A Ray Serve application, for `ray.serve.run`, that speaks the Open Inference Protocol over HTTP.

    Args:
        models: By the name that clients use, an engine or an ONNX model, as bytes or as a path that every node has.
        replicas: How many processes serve. Each holds every model.
        cpus: What Ray sets aside for each replica. An engine on the CPU uses that many threads.
        gpus: The same, and it may be a fraction. With none, the engines run on the CPU.
        max_batch: The most rows to join into one run, along the first axis.
        batch_wait: How many seconds a request may wait for others.
        independent_rows: Your word that rows do not affect each other. Without it, requests are joined only where a
            model's graph proves that.
        max_request_bytes: A larger request is refused, packed or unpacked.
        max_queued: How many requests may wait in each replica. More are refused with the status 503.
        options: For `tiercel.build` or `tiercel.load`.
    """
    if not models:
        raise invalid("there are no models to serve")
    for name in models:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise invalid(f"{name!r} cannot be part of a URL; name the model with letters, digits, '.', '-' and '_'")
    if min(replicas, max_batch, max_request_bytes, max_queued) < 1 or min(cpus, gpus, batch_wait) < 0:
        raise invalid("replicas, max_batch, max_request_bytes and max_queued must be at least 1, and nothing negative")
    require_ray()
    from ray import serve  # noqa: PLC0415 - Ray is optional, and reads its settings when it is imported.

    from tiercel.ray._replica import Replica  # noqa: PLC0415

    sources = {
        name: source if isinstance(source, bytes) else os.path.abspath(source) for name, source in models.items()
    }
    max_requests = max_batch * len(models) + max_queued
    deployment = serve.deployment(
        name="tiercel",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        # The replica refuses in the protocol's words, and answers health checks when full. Serve's own limit is for a
        # flood that comes faster than it can refuse.
        max_ongoing_requests=2 * max_requests,
        max_queued_requests=2 * max_requests * replicas,
        logging_config={"enable_access_log": False},
    )(Replica)
    device = options.pop("device", "cuda" if gpus else "cpu")
    return deployment.bind(
        sources, device, options, max_batch, batch_wait, independent_rows, max_request_bytes, max_requests
    )


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise tiercel.Error(tiercel.ErrorCode.unavailable, "Ray is not installed; run: pip install 'tiercel[ray]'")
