"""Optimisation profiles. An engine covers them all at once, and keeps the list in its metadata."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import SupportsIndex, TypeAlias

import tiercel
from tiercel.compat.tensorrt._types import Dims, Scoped

Shape: TypeAlias = Iterable[SupportsIndex]
Profiles: TypeAlias = Sequence[dict[str, tiercel.Profile]]

_METADATA_KEY = "tiercel.tensorrt.profiles"


class IOptimizationProfile(Scoped):
    __slots__ = ("_shapes", "_values", "extra_memory_target")

    def __init__(self) -> None:
        self._shapes: dict[str, tiercel.Profile] = {}
        self._values: dict[str, list[list[int]]] = {}
        self.extra_memory_target = 0.0

    def set_shape(self, input: str, min: Shape, opt: Shape, max: Shape) -> None:
        self._shapes[input] = tiercel.Profile(*(tuple(Dims(shape)) for shape in (min, opt, max)))

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes.get(input, ())]

    def set_shape_input(self, input: str, min: Shape, opt: Shape, max: Shape) -> None:
        """An engine takes any values for such an input, so these limit nothing."""
        self._values[input] = [list(Dims(values)) for values in (min, opt, max)]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return self._values.get(input, [])


def note_profiles(network: tiercel.Network, profiles: Profiles) -> None:
    if len(profiles) > 1:
        network.set_metadata(_METADATA_KEY, json.dumps(profiles))


def profiles_of(engine: tiercel.Engine) -> Profiles:
    if _METADATA_KEY not in engine.metadata:
        return [{info.name: info.profile for info in engine.inputs if info.profile}]
    stored = json.loads(engine.metadata[_METADATA_KEY])
    return [{name: tiercel.Profile(*map(tuple, shapes)) for name, shapes in profile.items()} for profile in stored]
