"""Paths and bytes, as the library takes them."""

from __future__ import annotations

import os
from typing import Protocol, TypeAlias

import numpy as np

from tiercel import _native
from tiercel._errors import invalid
from tiercel._tensor import borrow_array

Path: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "Path | bytes | bytearray | memoryview"


class ModelProto(Protocol):
    """The onnx package's, which need not be installed."""

    def SerializeToString(self) -> bytes: ...


def to_path(path: Path) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise invalid(f"the path {text!r} holds a null character")
    return text


def to_source(source: Source | ModelProto) -> str | _native.Tensor:
    if isinstance(source, (str, os.PathLike)):
        return to_path(source)
    try:
        data = source.SerializeToString() if hasattr(source, "SerializeToString") else source
        return borrow_array(np.frombuffer(data, np.uint8))
    except TypeError:
        is_module = hasattr(source, "state_dict")
        hint = "; for a PyTorch module, call tiercel.torch.compile(module, example_inputs)" if is_module else ""
        raise invalid(f"a model or an engine is a path or bytes, not a {type(source).__name__}{hint}") from None
