from __future__ import annotations

import collections
import enum
import traceback


class ErrorCode(enum.Enum):
    """What kind of failure an `Error` is. The order is that of `tiercel::ErrorCode`."""

    invalid_argument = "invalid_argument"
    invalid_model = "invalid_model"
    invalid_engine = "invalid_engine"
    unsupported = "unsupported"
    unavailable = "unavailable"
    io = "io"
    busy = "busy"
    out_of_memory = "out_of_memory"
    device = "device"
    cancelled = "cancelled"
    internal = "internal"
    overflow = "overflow"


class Error(Exception):
    """Every failure. The message names the file, node or tensor, the cause and the remedy."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


_recent_causes: collections.deque[tuple[str, BaseException]] = collections.deque(maxlen=8)
"""A plugin's exception crosses the library as text, by which it is found again on the other side."""


def report_callback(exception: BaseException) -> bytes:
    """The text for an exception that one of a plugin's functions raised."""
    lines = traceback.format_exception(exception)
    summary = traceback.format_exception_only(exception)[-1]
    report = (summary + "".join(lines)).rstrip().replace("\0", "").encode(errors="backslashreplace")
    traceback.clear_frames(exception.__traceback__)  # Their variables may point into the engine's memory.
    _recent_causes.appendleft((report.decode(), exception))
    return report


def from_native(code: int, message: str) -> Error:
    error = Error(list(ErrorCode)[code], message)
    error.__cause__ = next((cause for report, cause in list(_recent_causes) if report in message), None)
    return error


def invalid(message: str) -> Error:
    return Error(ErrorCode.invalid_argument, message)
