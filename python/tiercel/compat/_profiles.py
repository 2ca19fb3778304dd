"""How several of TensorRT's optimisation profiles become the shapes of one engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import tiercel
from tiercel._errors import invalid


def merge_profiles(profiles: Iterable[Mapping[str, tiercel.Profile]]) -> dict[str, tiercel.Profile]:
    """Each input's range covers all of its profiles, and has the first one's opt."""
    merged: dict[str, tiercel.Profile] = {}
    for profile in profiles:
        for name, new in profile.items():
            old = merged.get(name, new)
            if len({len(shape) for shape in (*old, *new)}) > 1:
                raise invalid(f"the profiles of input '{name}' must all have one rank")
            merged[name] = old._replace(min=tuple(map(min, old.min, new.min)), max=tuple(map(max, old.max, new.max)))
    return merged


def later_opts(profiles: Sequence[Mapping[str, tiercel.Profile]]) -> dict[str, list[tuple[int, ...]]]:
    """The further shapes to tune for: each input's opt in every profile but the first."""
    merged = merge_profiles(profiles)
    return {name: [profile.get(name, whole).opt for profile in profiles[1:]] for name, whole in merged.items()}
