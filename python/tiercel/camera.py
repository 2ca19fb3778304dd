"""The warp that brings NV12 camera frames to a driving model.

>>> warp = Warp(size=(512, 256), history=2)
>>> warp.process({"img": Frame(buffer, 1928, 1208)}, {"img": matrix})["img"]
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tiercel import _engine, _formats, _native
from tiercel._arrays import to_address
from tiercel._errors import invalid
from tiercel._formats import FrameLayout
from tiercel._stream import Stream
from tiercel._tensor import DEFAULT_STREAM, Queued, Tensor, TensorLike, borrow, note_user

__all__ = ["ROAD_MODEL", "WIDE_MODEL", "Frame", "FrameLayout", "Intrinsics", "Warp", "matrix_from_calibration"]


class Intrinsics(NamedTuple):
    """A pinhole camera, in pixels."""

    focal_length: float
    centre_x: float
    centre_y: float


ROAD_MODEL = Intrinsics(910, 256, 47.6)
"""The virtual camera of openpilot's input `img`."""
WIDE_MODEL = Intrinsics(455, 256, 151.8)
"""The virtual camera of its input `big_img`."""


def matrix_from_calibration(
    angles: Sequence[float], camera: Intrinsics, model: Intrinsics = ROAD_MODEL
) -> NDArray[np.float32]:
    """The map from a model's pixel to a camera's, given the camera's roll, pitch and yaw in radians."""
    try:
        numbers = _native.matrix_from_calibration(*(list(map(float, triple)) for triple in (angles, camera, model)))
    except (TypeError, ValueError):
        raise invalid("the angles, the camera and the model are three numbers each") from None
    return np.array(numbers, np.float32).reshape(3, 3)


class Frame:
    """An NV12 frame in the caller's memory, on the host or a GPU. It holds no copy, so it can serve many calls."""

    __slots__ = ("_layout", "_native", "_on_gpu")

    def __init__(
        self,
        buffer: TensorLike | bytes | bytearray | memoryview,
        width: int,
        height: int,
        stride: int | None = None,
        uv_offset: int | None = None,
    ) -> None:
        """The stride and the offset of U and V may be left out where the buffer's size shows that nothing is padded."""
        numbers = _formats.integers(
            (width, height, width if stride is None else stride), 3, "a frame's size and stride"
        )
        numbers += _formats.integers([numbers[2] * numbers[1] if uv_offset is None else uv_offset], 1, "uv_offset")
        tensor = borrow(_as_tensor(buffer), "the frame's buffer")
        size, unpadded = math.prod(tensor.shape), numbers[3] + numbers[2] * (numbers[1] // 2)
        if (stride is None or uv_offset is None) and size > unpadded > 0:
            missing = " and ".join(
                name for name, value in (("stride", stride), ("uv_offset", uv_offset)) if value is None
            )
            raise invalid(
                f"the buffer has {size} bytes, and a {width}x{height} frame with a stride of {numbers[2]} only "
                f"{unpadded}, so it is padded somewhere; pass {missing}, or use Frame.qualcomm"
            )
        self._layout = FrameLayout(*numbers)
        self._native = _native.Frame(tensor, numbers)
        self._on_gpu = buffer if tensor.device.is_cuda else None

    @classmethod
    def qualcomm(cls, buffer: TensorLike | bytes | bytearray | memoryview, width: int, height: int) -> Frame:
        """Padded as Qualcomm's cameras pad."""
        return cls(buffer, *FrameLayout.qualcomm(width, height))

    @property
    def layout(self) -> FrameLayout:
        return self._layout


class _LatestCall(Queued):
    """Whoever reads a result waits for it. It is looked up only then, which costs a call nothing."""

    __slots__ = ("_warp",)

    def __init__(self, warp: _native.Warp) -> None:
        self._warp, self.is_last = warp, False

    @property
    def latest(self) -> _native.Completion:  # type: ignore[override]
        return self._warp.completion


class Warp:
    """Warps and packs NV12 frames of any size, and keeps each camera's history. It has one user at a time."""

    __slots__ = ("_native", "_results")

    def __init__(
        self,
        size: tuple[int, int] = (512, 256),
        history: int = 2,
        device: str = "auto",
        *,
        sampling: str = "nearest",
        fill: tuple[int, int, int] | None = None,
        cameras: int = 2,
        architecture: str | None = None,
        threads: int = 0,
        cache_directory: _engine.Path | None = None,
    ) -> None:
        """
        Args:
            size: The width and height of the warped luma. Both are even.
            history: How many frames each camera keeps.
            sampling: "nearest" or "bilinear".
            fill: Y, U and V outside the frame. Without it, the edge is repeated.
            cameras: The kernel for this many frames in a call is built at once, and saved. Any other is built at
                first use.

        The rest are as in `tiercel.build`.
        """
        how = _formats.native_warp(_formats.CameraWarp(history=history, sampling=sampling, fill=fill))
        options = _engine.plain_options(device, "fp32", threads, cache_directory, None)
        options.architecture = architecture or ""
        count = _formats.integers([cameras], 1, "the number of cameras")[0]
        self._native = _native.Warp(_formats.integers(size, 2, "a warp's size"), how, count, options)
        self._results: dict[str, Tensor] = {}

    @classmethod
    def load(
        cls, path: _engine.Path, device: str = "auto", *, threads: int = 0, cache_directory: _engine.Path | None = None
    ) -> Warp:
        warp = cls.__new__(cls)
        options = _native.LoadOptions(device, threads, cache_directory, None)
        warp._native = _native.Warp.load(_engine._to_path(path), options)
        warp._results = {}
        return warp

    def save(self, path: _engine.Path) -> None:
        """The file is an engine, and holds no history."""
        self._native.save(_engine._to_path(path))

    @property
    def size(self) -> tuple[int, int]:
        width, height = self._native.size
        return width, height

    @property
    def history(self) -> int:
        return self._native.history

    @property
    def device(self) -> str:
        return str(self._native.device)

    def process(
        self, frames: Mapping[str, Frame], matrices: Mapping[str, ArrayLike], stream: int | Stream | None = None
    ) -> dict[str, Tensor]:
        """Gives each camera's oldest frame followed by its newest, as uint8 [1, 12, H / 2, W / 2] on the device.

        The next call overwrites them. A refused call leaves every history as it was. With a `stream` it only queues
        the work, and the frames must stay as they are until the stream has passed it.
        """
        handle = None if stream is None else self._handle_of(stream)
        try:
            for frame in frames.values():
                # Its owner may have queued a write since the last call. Borrowing again makes our stream wait for that.
                if frame._on_gpu is not None:
                    borrow(frame._on_gpu, "the frame's buffer", handle or DEFAULT_STREAM)
            return self._native.process({**frames}, {**matrices}, handle, self._results, self._adopt)
        except (AttributeError, TypeError, ValueError):
            raise invalid("process takes a dict of Frames and a dict of 3x3 matrices, by the cameras' names") from None

    def reset(self) -> None:
        """Sets every history to zeros."""
        self._native.reset()

    def _adopt(self, native: _native.Tensor) -> Tensor:
        result = Tensor._adopt(native)
        note_user(result, _LatestCall(self._native))
        return result

    def _handle_of(self, stream: int | Stream) -> int:
        if not isinstance(stream, Stream):
            return to_address(stream, "a stream's handle")
        if stream.device != self.device:
            raise invalid(f"the stream is on {stream.device}, but the warp is on {self.device}")
        return stream.handle


def _as_tensor(buffer: Any) -> object:
    if hasattr(buffer, "__dlpack__"):
        return buffer
    try:
        return np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise invalid(f"a frame's buffer is contiguous bytes or a tensor, not this {type(buffer).__name__}") from None
