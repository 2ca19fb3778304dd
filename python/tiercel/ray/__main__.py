"""Serves engines over the Open Inference Protocol, until it is interrupted."""

from __future__ import annotations

import argparse
import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import tiercel
from tiercel._errors import invalid
from tiercel.ray._application import application, require_ray
from tiercel.ray._local import local_ray
from tiercel.ray._loopback import own_listeners, require_loopback


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tiercel.ray", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="[NAME=]FILE", help="an engine or an ONNX model; the name defaults to the file's")
    add("--host", default="127.0.0.1", help="where to listen (%(default)s); the server has no authentication")
    add("--port", type=int, default=8000, help="(%(default)s)")
    add("--address", help="a running Ray cluster to join; the default starts one on loopback")
    add("--replicas", type=int, default=1, help="(%(default)s)")
    add("--cpus", type=float, default=1, help="for each replica (%(default)s)")
    add("--gpus", type=float, help="for each replica; the default shares out the cluster's")
    add("--max-batch", type=int, default=1, metavar="ROWS", help="join requests along their first axis, up to this")
    add("--batch-wait", type=float, default=0.002, metavar="SECONDS", help="how long a request waits (%(default)s)")
    add("--independent-rows", action="store_true", help="your word that rows do not affect each other")
    add("--max-queued", type=int, default=128, metavar="N", help="in each replica; more get 503 (%(default)s)")
    add("--max-request-bytes", type=int, default=64 << 20, metavar="N", help="(%(default)s)")
    return parser.parse_args()


def name_models(flags: list[str], are_local: bool) -> dict[str, str]:
    models: dict[str, str] = {}
    for flag in flags:
        name, _, file = flag.partition("=") if "=" in flag and not Path(flag).exists() else (Path(flag).stem, "", flag)
        if name in models:
            raise invalid(f"two models are named '{name}'; write NAME=FILE")
        if are_local and not Path(file).is_file():
            raise tiercel.Error(tiercel.ErrorCode.io, f"cannot read '{file}': there is no such file")
        models[name] = file
    return models


@contextlib.contextmanager
def joined_ray(address: str) -> Iterator[None]:
    require_ray()
    import ray  # noqa: PLC0415

    with ray.init(address, logging_level=logging.WARNING):
        yield


def serve_until_stopped(arguments: argparse.Namespace, models: dict[str, str]) -> None:
    import ray  # noqa: PLC0415
    from ray import serve  # noqa: PLC0415

    resources = ray.cluster_resources()
    gpus = arguments.gpus
    if gpus is None:
        sharing = -(-arguments.replicas // int(resources["GPU"])) if resources.get("GPU") else 0
        gpus = 1000 // sharing / 1000 if sharing > 0 else 0
    for kind, each in (("CPU", arguments.cpus), ("GPU", gpus)):
        # Ray would wait for ever for more, which a cluster of one machine never gets.
        if arguments.address is None and each * arguments.replicas > resources.get(kind, 0):
            raise invalid(
                f"the replicas need {each * arguments.replicas:g} {kind}s, and Ray has {resources.get(kind, 0):g}"
            )
    settings = {
        key: getattr(arguments, key)
        for key in (
            "replicas",
            "cpus",
            "max_batch",
            "batch_wait",
            "independent_rows",
            "max_request_bytes",
            "max_queued",
        )
    }
    app = application(models, gpus=gpus, **settings)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    try:
        serve.run(app, name="tiercel")
        if arguments.address is None:
            require_loopback(own_listeners(with_children=True), arguments.port)
        print(f"serving {', '.join(models)} at http://{arguments.host}:{arguments.port}", flush=True)
        threading.Event().wait()
    finally:
        if arguments.address is not None:
            serve.delete("tiercel")


def main() -> int:
    arguments = parse_arguments()
    try:
        models = name_models(arguments.models, arguments.address is None)
        with joined_ray(arguments.address) if arguments.address else local_ray(logging_level=logging.WARNING):
            serve_until_stopped(arguments, models)
    except KeyboardInterrupt:
        pass
    except (tiercel.Error, RuntimeError, ConnectionError) as error:
        print(f"tiercel: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
