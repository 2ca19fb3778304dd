"""Serves the page on loopback, to whoever has the token."""

from __future__ import annotations

import argparse
import contextlib
import json
import secrets
import signal
import sys
import tempfile
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tiercel._errors import Error
from tiercel.page._session import Session
from tiercel.vision import Tracker

_MOST_UPLOAD_BYTES = 4 << 30
_MOST_JSON_BYTES = 1 << 20
_CALLS = ("current", "next", "prompt", "remove", "restart")
# The page loads nothing, and talks only to this server.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
    "frame-ancestors 'none'"
)


class _Server(ThreadingHTTPServer):
    session: Session

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.token = secrets.token_urlsafe(24)
        self.lock = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        if (request := self._admit()) is None:
            return
        if request[0] == "":
            self._send(HTTPStatus.OK, Path(__file__).resolve().with_name("page.html").read_bytes(), "text/html")
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "there is only the one page")

    def do_POST(self) -> None:
        if (request := self._admit()) is None:
            return
        call, query = request
        length = self.headers.get("Content-Length", "0")
        most = _MOST_UPLOAD_BYTES if call == "open" else _MOST_JSON_BYTES
        if call != "open" and call not in _CALLS:
            return self._refuse(HTTPStatus.NOT_FOUND, "there is no such call")
        if not length.isdecimal() or int(length) > most:
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the limit is {most >> 20} MiB")
        try:
            with self.server.lock:
                if call == "open":
                    view = self._open(int(length), query.get("name", "the file"))
                else:
                    view = getattr(self.server.session, call)(**json.loads(self.rfile.read(int(length)) or "{}"))
                answer = json.dumps(view)
        except (Error, OSError, TypeError, ValueError) as problem:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(problem))
        self._send(HTTPStatus.OK, answer.encode(), "application/json")

    def _admit(self) -> tuple[str, dict[str, str]] | None:
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        # Another site may point a name of its own at loopback. The port is free, so that a tunnel works.
        is_local = self.headers.get("Host", "").partition(":")[0] in {"127.0.0.1", "localhost"}
        if is_local and secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode()):
            return address.path.removeprefix("/"), query
        self._refuse(HTTPStatus.FORBIDDEN, "open the whole address that `tiercel page` printed, with its token")
        return None

    def _open(self, length: int, name: str) -> dict[str, Any]:
        """The name is only shown. The upload goes under one of the server's own."""
        session = self.server.session
        earlier, upload = session.path, session.scratch / secrets.token_hex(8)
        try:
            with upload.open("wb") as file:
                while length > 0:
                    if not (piece := self.rfile.read(min(length, 1 << 20))):
                        raise ValueError("the upload was cut short")
                    length -= file.write(piece)
            return session.open(upload, name)
        except Error as problem:
            raise ValueError(str(problem).replace(str(upload), name)) from None
        finally:
            for path in (earlier, upload):
                if path and path != session.path and path.parent == session.scratch:
                    path.unlink(missing_ok=True)

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, message.encode(errors="replace"), "text/plain")

    def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        with contextlib.suppress(ConnectionError):  # The tab was closed.
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """A log would hold the token."""


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tiercel page", description="Serve a page on which to segment and track by clicking"
    )
    parser.add_argument("file", nargs="?", type=Path, help="an image or a video to open at once")
    parser.add_argument(
        "--model", required=True, metavar="DIR", help="what `python -m tiercel.export sam2 --video` wrote"
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (any that is free)")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    parser.add_argument("--precision", default="fp32", help="fp32 (the default), tf32, fp16 or bf16")
    parser.add_argument("--threads", type=int, default=0, metavar="N", help="for the CPU (the default is all)")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    flags = _parse(arguments)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # So that the uploads are deleted.
    try:
        with _Server(flags.port) as server, tempfile.TemporaryDirectory(prefix="tiercel-page-") as scratch:
            print("Building the models...", file=sys.stderr)
            tracker = Tracker(flags.model, device=flags.device, precision=flags.precision, threads=flags.threads)
            server.session = Session(tracker, Path(scratch))
            if flags.file:
                server.session.open(flags.file, flags.file.name)
            print(f"http://127.0.0.1:{server.server_port}/?token={server.token}", flush=True)
            print("Open that address in a browser. Ctrl-C ends it.", file=sys.stderr)
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_forever()
            server.lock.acquire()  # No call is at work, or will be.
    except KeyboardInterrupt:
        return 130
    except (Error, OSError, OverflowError) as problem:
        print(f"tiercel: error: {problem}", file=sys.stderr)
        return 1
    return 0
