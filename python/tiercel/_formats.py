"""The build options that put something in front of a model's input."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiercel import _native
from tiercel._errors import invalid

PIXEL_FORMATS = ("rgb", "bgr", "grey", "nv12")
ENCODINGS = ("bt601", "bt601_full", "bt709", "bt709_full")
FITS = ("stretch", "letterbox", "top_left")
SAMPLINGS = ("nearest", "bilinear")


@dataclasses.dataclass(frozen=True)
class Preprocess:
    """Makes an input take a uint8 picture. It is resized bilinearly; a channel becomes `(v * scale - mean) / std`.

    The picture has a batch axis in front, unless the model's batch is fixed at 1.
    """

    format: str = "rgb"
    """"rgb" or "bgr" [H, W, 3], "grey" [H, W], or "nv12" [H * 3 / 2, W]."""
    _: dataclasses.KW_ONLY
    encoding: str = "bt601"
    """For NV12: "bt601" or "bt709" in the limited range, or "bt601_full" or "bt709_full"."""
    size: tuple[int, int] | None = None
    """Fixes the image's width and height. Without it, any size will do."""
    fit: str = "stretch"
    """Or "letterbox", which keeps the image's proportions, centres it, and pads the rest, or "top_left"."""
    padding: int = 0
    """The letterbox's grey."""
    model_takes_bgr: bool = False
    scale: float = 1 / 255
    mean: float | Sequence[float] = 0.0
    """One number, or three in the model's order of channels."""
    std: float | Sequence[float] = 1.0
    antialias: bool = False
    """Shrinking then averages all the pixels that a result covers, as Pillow and torchvision do and OpenCV does not."""
    rounds: bool = False
    """Rounds the resized image to whole numbers, as those libraries do with bytes."""


class FrameLayout(NamedTuple):
    """Where an NV12 frame's samples lie: `Y(x, y)` at `y * stride + x`, and the rows of U and V from `uv_offset`."""

    width: int
    height: int
    stride: int
    uv_offset: int

    @classmethod
    def tight(cls, width: int, height: int) -> FrameLayout:
        return cls(*_native.named_layout(False, *integers((width, height), 2, "a frame's size")))

    @classmethod
    def qualcomm(cls, width: int, height: int) -> FrameLayout:
        """As Qualcomm's cameras pad their buffers."""
        return cls(*_native.named_layout(True, *integers((width, height), 2, "a frame's size")))

    @staticmethod
    def qualcomm_bytes(width: int, height: int) -> int:
        """The size of such a buffer."""
        return _native.qualcomm_bytes(*integers((width, height), 2, "a frame's size"))

    @property
    def nbytes(self) -> int:
        """Up to and including the last sample."""
        return _native.layout_bytes(integers(self, 4, "a frame's layout"))


@dataclasses.dataclass(frozen=True)
class CameraWarp:
    """Puts the warp of `tiercel.camera` in front of an input [1, 12, H / 2, W / 2], or [1, 6, ...] for one frame.

    NAME then takes a frame's bytes, and NAME.matrix the float32 [3, 3] map from the model's pixels to the camera's.
    """

    layout: FrameLayout | None = None
    """Without it, the engine also takes NAME.layout: the same four numbers as int32."""
    _: dataclasses.KW_ONLY
    history: int = 2
    sampling: str = "nearest"
    """Or "bilinear"."""
    fill: tuple[int, int, int] | None = None
    """Y, U and V outside the frame. Without it, the edge is repeated."""
    keeps_history: bool = True
    """False leaves the history to the caller, as the input NAME.oldest and the output NAME.newest."""


def choice(name: str, names: Sequence[str], kind: str) -> int:
    if name not in names:
        raise invalid(f"{name!r} is not {kind}; use {', '.join(names)}")
    return names.index(name)


def integers(values: Any, count: int, role: str, bounds: range = range(-(2**31), 2**31)) -> list[int]:
    try:
        numbers = [operator.index(value) for value in values]
    except TypeError:
        numbers = []
    if len(numbers) != count or any(number not in bounds for number in numbers):
        amount = "an integer" if count == 1 else f"{count} integers"
        raise invalid(f"{role} is {amount} from {bounds[0]} to {bounds[-1]}, not {values[0] if count == 1 else values}")
    return numbers


def native_warp(how: CameraWarp) -> _native.CameraWarp:
    return _native.CameraWarp(
        None if how.layout is None else integers(how.layout, 4, "a frame's layout"),
        integers([how.history], 1, "a history")[0],
        choice(how.sampling, SAMPLINGS, "a way of sampling"),
        None if how.fill is None else integers(how.fill, 3, "a fill", range(256)),
        bool(how.keeps_history),
    )


def _by_channel(values: float | Sequence[float], role: str) -> list[float]:
    try:
        return [float(value) for value in np.broadcast_to(np.asarray(values, float), 3)]
    except (TypeError, ValueError):
        raise invalid(f"{role} is one number or three, not {values!r}") from None


def native_preprocess(how: Preprocess) -> _native.Preprocess:
    return _native.Preprocess(
        choice(how.format, PIXEL_FORMATS, "a pixel format"),
        choice(how.encoding, ENCODINGS, "an encoding"),
        None if how.size is None else integers(how.size, 2, "an image's size"),
        choice(how.fit, FITS, "a fit"),
        integers([how.padding], 1, "the padding", range(256))[0],
        bool(how.model_takes_bgr),
        float(how.scale),
        _by_channel(how.mean, "the mean"),
        _by_channel(how.std, "the std"),
        bool(how.antialias),
        bool(how.rounds),
    )


def set_adapters(
    options: _native.BuildOptions,
    state: Mapping[str, str] | None,
    preprocess: Mapping[str, Preprocess] | None,
    warps: Mapping[str, CameraWarp] | None,
) -> None:
    for role, given, kind in (
        ("state", state, str),
        ("preprocess", preprocess, Preprocess),
        ("warps", warps, CameraWarp),
    ):
        by_name = {} if given is None else given
        if not isinstance(by_name, Mapping) or not all(
            isinstance(name, str) and isinstance(value, kind) for name, value in by_name.items()
        ):
            raise invalid(f"{role} is a dict from an input's name to a {kind.__name__}")
    _native.set_adapters(
        options,
        dict(state or {}),
        {name: native_preprocess(how) for name, how in (preprocess or {}).items()},
        {name: native_warp(how) for name, how in (warps or {}).items()},
    )
