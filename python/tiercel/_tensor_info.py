from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np

from tiercel import _native
from tiercel._arrays import DTYPES


class Profile(NamedTuple):
    """The range of shapes that an input may have, and the one to tune for."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """One of an engine's inputs or outputs."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """-1 where dynamic."""
    profile: Profile | None
    is_input: bool
    has_rank: bool
    """False where even the number of axes is known only at run time. `shape` is empty then."""


class EngineLike(Protocol):
    """What a context needs of the `Engine` that makes it."""

    _native: _native.Engine

    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...


def describe_tensor(info: _native.TensorInfo) -> TensorInfo:
    limits = info.profile
    profile = None if limits is None else Profile(tuple(limits.min), tuple(limits.opt), tuple(limits.max))
    return TensorInfo(info.name, DTYPES[info.dtype], tuple(info.shape), profile, info.is_input, info.has_rank)
