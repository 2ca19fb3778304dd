"""Ties the library to the interpreter's logging and to its end."""

import atexit
import logging

from tiercel import _native

logger = logging.getLogger("tiercel")


def start() -> None:
    # With no handler anywhere, logging writes warnings to stderr.
    _native.set_log_handler(_log)
    atexit.register(_native.close_interpreter)


def _log(is_warning: bool, message: str) -> None:
    logger.log(logging.WARNING if is_warning else logging.INFO, "%s", message)
