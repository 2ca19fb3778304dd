"""ONNX Runtime's exceptions, which scripts catch by name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tiercel import Error, ErrorCode


class Fail(Exception):
    pass


class InvalidArgument(Exception):
    pass


class NoSuchFile(Exception):
    pass


class InvalidProtobuf(Exception):
    pass


class InvalidGraph(Exception):
    pass


class Unimplemented(Exception):
    """ONNX Runtime calls it NotImplemented."""


class RuntimeException(Exception):
    pass


class EPFail(Exception):
    pass


_KINDS: dict[ErrorCode, type[Exception]] = {
    ErrorCode.invalid_argument: InvalidArgument,
    ErrorCode.invalid_model: InvalidGraph,
    ErrorCode.unsupported: Unimplemented,
    ErrorCode.io: NoSuchFile,
    ErrorCode.out_of_memory: RuntimeException,
}


def translate(error: Error) -> Exception:
    return _KINDS.get(error.code, Fail)(str(error))


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise translate(error) from error
