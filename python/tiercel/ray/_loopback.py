"""Keeps a Ray that is meant for one machine off the network. Whoever reaches one of its ports can run code."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from typing import Any

import tiercel


def is_loopback(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def confine_grpc() -> None:
    """Serve gives each replica a gRPC port on every interface, even where the whole cluster is on loopback."""
    import grpc.aio  # noqa: PLC0415 - It comes with Ray.

    def confined(listen: Any) -> Any:
        def add_port(server: Any, address: str, *credentials: Any) -> Any:
            return listen(server, f"127.0.0.1:{address.rpartition(':')[2]}", *credentials)

        return add_port

    for server in grpc.aio.Server.__subclasses__():
        server.add_insecure_port = confined(server.add_insecure_port)
        server.add_secure_port = confined(server.add_secure_port)


def own_listeners(with_children: bool) -> list[tuple[str, int]]:
    """The addresses at which this process accepts connections."""
    import psutil  # noqa: PLC0415 - It comes with Ray.

    listeners = []
    for process in [psutil.Process(), *(psutil.Process().children(recursive=True) if with_children else [])]:
        try:
            sockets = process.net_connections("tcp")
        except psutil.NoSuchProcess:
            continue
        listeners += [(found.laddr.ip, found.laddr.port) for found in sockets if found.status == psutil.CONN_LISTEN]
    return listeners


def require_loopback(listeners: Iterable[tuple[str, int]], public_port: int | None = None) -> None:
    for host, port in listeners:
        if port != public_port and not is_loopback(host):
            raise tiercel.Error(
                tiercel.ErrorCode.unavailable,
                f"this release of Ray cannot be kept on loopback: it listens at {host}, port {port}; "
                "install another, or join a cluster that you have secured with --address",
            )
