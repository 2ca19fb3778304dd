"""A run on bound memory that ends as `infer` does: waited for, and repeated where fp16 had to be repaired."""

from __future__ import annotations

from tiercel._context import Context
from tiercel._errors import Error, ErrorCode


def run_and_wait(context: Context, stream: int | None = None) -> None:
    while True:
        done = context.enqueue(stream)  # It raises where an overflow cannot be repaired.
        try:
            return done.wait()
        except Error as error:
            if error.code != ErrorCode.overflow:
                raise
        finally:
            done._native.settle()  # After Ctrl-C, the caller may free what is bound.
