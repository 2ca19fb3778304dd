"""Whole pipelines from an image to a result, which stay on the device in between. Each has one user at a time.

>>> Detector("yolo11n.onnx").detect("photo.jpg").boxes
>>> segmenter = Segmenter("encoder.onnx", "decoder.onnx", precision="fp16")
>>> segmenter.set_picture("photo.jpg")
>>> segmenter.predict(points=[(320, 240)]).mask
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tiercel import _engine, _formats, _native
from tiercel._engine import Engine
from tiercel._errors import Error, invalid
from tiercel._tensor import DEFAULT_STREAM, Tensor, TensorLike, as_array, borrow

__all__ = [
    "Detections",
    "Detector",
    "Features",
    "Matcher",
    "Matches",
    "Picture",
    "Prompt",
    "Segment",
    "Segmenter",
    "Tracker",
    "VideoFrame",
    "VideoReader",
    "VideoWriter",
    "read_picture",
    "write_picture",
]

_Model: TypeAlias = "_engine.Path | Engine"
_PictureLike: TypeAlias = "Picture | VideoFrame | _engine.Path | TensorLike"
_Floats: TypeAlias = NDArray[np.float32]


@dataclasses.dataclass(frozen=True, eq=False)
class Picture:
    """uint8 pixels on the host or the pipeline's device. A path, or bare RGB or grey pixels, will do as well."""

    pixels: TensorLike
    format: str = "rgb"
    """"rgb" or "bgr" [H, W, 3], "grey" [H, W], or "nv12" [H * 3 / 2, W]."""
    encoding: str = "bt601"
    """As in `tiercel.Preprocess`."""


def read_picture(path: _engine.Path) -> NDArray[np.uint8]:
    """Reads a JPEG, PNG, WebP, BMP or TIFF file as RGB [H, W, 3], upright, with white behind what is transparent."""
    return as_array(_native.read_picture(_engine._to_path(path)))


def write_picture(path: _engine.Path, pixels: TensorLike) -> None:
    """Writes uint8 RGB [H, W, 3] or grey [H, W], as PNG or JPEG by the path's extension."""
    _native.write_picture(_engine._to_path(path), _borrow_dense(pixels, "the pixels"))


class VideoFrame(NamedTuple):
    pixels: NDArray[np.uint8]
    """RGB [H, W, 3], upright. No later frame overwrites it."""
    seconds: float
    """From the start of the video."""


class VideoReader:
    """Iterates once over a video file's frames. The `ffmpeg` program decodes the next one while the caller works.

    A video that is damaged or cut short gives the frames that it has, and then raises.
    """

    __slots__ = ("_native",)

    def __init__(self, path: _engine.Path, *, device: str = "cpu") -> None:
        """The frames are pinned for `device`."""
        self._native = _native.VideoReader(_engine._to_path(path), device)

    @property
    def frame_count(self) -> int:
        """What the file says or suggests, or zero."""
        return self._native.frame_count

    def __iter__(self) -> Iterator[VideoFrame]:
        return self

    def __next__(self) -> VideoFrame:
        if (frame := self._native.read()) is None:
            raise StopIteration
        return VideoFrame(as_array(frame[0]), frame[1])


class VideoWriter:
    """Writes an .mp4, .mov or .mkv file through the `ffmpeg` program. Use it in a `with`."""

    __slots__ = ("_native",)

    def __init__(self, path: _engine.Path) -> None:
        self._native = _native.VideoWriter(_engine._to_path(path))

    def write(self, pixels: TensorLike, seconds: float) -> None:
        """Takes uint8 RGB [H, W, 3], all of one size, in the order of their times. An odd side gains a black line."""
        self._native.write(_borrow_dense(pixels, "the pixels"), float(seconds))

    def close(self) -> None:
        """Only now does the file get its name."""
        self._native.close()

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        # The frames so far are kept, and a failure to keep them does not hide an earlier one.
        with contextlib.suppress(*([Error] if failure else [])):
            self.close()


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """With the best first."""

    boxes: _Floats
    """[N, 4]: left, top, right and bottom in the image's pixels."""
    scores: _Floats
    classes: NDArray[np.int32]
    names: list[str]
    """One for each box. A class that has none goes by its number."""

    def __len__(self) -> int:
        return len(self.scores)


class Detector:
    """Finds objects. Preprocessing, the network, decoding and NMS are one engine, built at the first image."""

    __slots__ = ("_native",)

    def __init__(
        self,
        model: _engine.Path,
        *,
        layout: str | None = None,
        preprocess: _formats.Preprocess | None = None,
        size: tuple[int, int] | None = None,
        names: Sequence[str] = (),
        threshold: float | None = None,
        iou: float | None = None,
        max_detections: int = 300,
        device: str = "auto",
        precision: str = "fp32",
        threads: int = 0,
        cache_directory: _engine.Path | None = None,
        progress: _engine.Progress | None = None,
    ) -> None:
        """
        Args:
            model: An ONNX file.
            layout: How its outputs are read, such as "yolov8". The error for one that cannot be told lists the choices.
            preprocess: In the place of the layout's own. The format and the encoding come from each picture.
            size: The network's width and height, where the model leaves them open.
            names: By class, in the place of those in the model's metadata.
            threshold: A box needs a score above it. Each layout has its family's default.
            iou: A box suppresses those of its class that overlap it by more. Likewise.

        The rest are as in `tiercel.build`.
        """
        if not isinstance(model, (str, os.PathLike)):
            raise invalid(
                f"a Detector builds its own engine, so it takes an ONNX file's path, not a {type(model).__name__}"
            )
        if isinstance(names, (str, Mapping)) or not isinstance(preprocess, _formats.Preprocess | None):
            raise invalid("a Detector's names are a list, and its preprocessing is a Preprocess")
        self._native = _native.Detector(
            _engine._to_path(model),
            layout or "",
            None if preprocess is None else _formats.native_preprocess(preprocess),
            None if size is None else _formats.integers(size, 2, "a detector's size"),
            [str(name) for name in names],
            None if threshold is None else float(threshold),
            None if iou is None else float(iou),
            _formats.integers([max_detections], 1, "the most detections")[0],
            _engine.plain_options(device, precision, threads, cache_directory, progress),
        )

    @property
    def device(self) -> str:
        return str(self._native.device)

    @property
    def layout(self) -> str:
        return self._native.layout

    @property
    def names(self) -> list[str]:
        """By class. It is empty where neither the model nor the caller gave any."""
        return self._native.names

    def detect(self, picture: _PictureLike) -> Detections:
        boxes, scores, classes, names = self._native.detect(_to_picture(picture))
        return Detections(
            np.frombuffer(boxes, np.float32).reshape(-1, 4),
            np.frombuffer(scores, np.float32),
            np.frombuffer(classes, np.int32),
            names,
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Segment:
    """No later call overwrites it."""

    mask: Any
    """bool [H, W] at the image's size: an array, or a `tiercel.Tensor` where it was asked for on the device."""
    score: float
    """The model's estimate of the mask's IoU."""
    logits: Tensor
    """At the model's low resolution, on the device."""
    visible: bool = True
    """False, with an empty mask, where a `Tracker` finds its object hidden or gone."""


@dataclasses.dataclass(frozen=True, eq=False)
class Prompt:
    """What to segment. Coordinates are (x, y) in the image's pixels."""

    points: ArrayLike = ()
    """On the object."""
    background: ArrayLike = ()
    """Not on it."""
    box: ArrayLike | None = None
    """Left, top, right and bottom."""
    mask: Segment | TensorLike | None = None
    """An earlier result or its logits, to refine it."""


class Segmenter:
    """Segment Anything 2, over its encoder and its decoder."""

    __slots__ = ("_native",)

    def __init__(
        self,
        encoder: _Model,
        decoder: _Model,
        *,
        device: str = "auto",
        precision: str = "fp32",
        threads: int = 0,
        cache_directory: _engine.Path | None = None,
        progress: _engine.Progress | None = None,
    ) -> None:
        """Each model is an `Engine`, or the path of an engine or an ONNX model. The options are those of `build`."""
        options = _engine.plain_options(device, precision, threads, cache_directory, progress)
        self._native = _native.Segmenter(_to_model(encoder), _to_model(decoder), options)

    @property
    def device(self) -> str:
        return str(self._native.device)

    def set_picture(self, picture: _PictureLike) -> None:
        """Returns once the pixels have been read. The encoder goes on in the background."""
        self._native.set_picture(_to_picture(picture))

    def predict(
        self,
        points: ArrayLike = (),
        background: ArrayLike = (),
        box: ArrayLike | None = None,
        mask: Segment | TensorLike | None = None,
        *,
        on_device: bool = False,
    ) -> Segment:
        """The best mask for one `Prompt`, given by its fields."""
        return self.predict_batch([Prompt(points, background, box, mask)], on_device=on_device)[0]

    def predict_batch(self, prompts: Iterable[Prompt], *, on_device: bool = False) -> list[Segment]:
        """The best mask for each. A decoder with a dynamic batch takes like prompts together."""
        results = self._native.predict([_to_prompt(prompt) for prompt in prompts], bool(on_device))
        return [_to_segment(result, on_device) for result in results]

    def predict_all(
        self,
        points: ArrayLike = (),
        background: ArrayLike = (),
        box: ArrayLike | None = None,
        mask: Segment | TensorLike | None = None,
        *,
        on_device: bool = False,
    ) -> list[Segment]:
        """Every mask that the decoder offers, with the best first: for SAM2 three, such as a whole and two parts."""
        results = self._native.predict_all(_to_prompt(Prompt(points, background, box, mask)), bool(on_device))
        return [_to_segment(result, on_device) for result in results]


class Tracker:
    """Follows objects through a video with Segment Anything 2. Its memory does not grow with the frames."""

    __slots__ = ("_native",)

    def __init__(
        self,
        folder: _engine.Path,
        *,
        device: str = "auto",
        precision: str = "fp32",
        threads: int = 0,
        cache_directory: _engine.Path | None = None,
        progress: _engine.Progress | None = None,
    ) -> None:
        """`folder` holds what `python -m tiercel.export sam2 --video` wrote. The options are those of `build`."""
        options = _engine.plain_options(device, precision, threads, cache_directory, progress)
        self._native = _native.Tracker(_engine._to_path(folder), options)

    @property
    def device(self) -> str:
        return str(self._native.device)

    def step(
        self, frame: _PictureLike, prompts: Mapping[int, Prompt] | None = None, *, on_device: bool = False
    ) -> dict[int, Segment]:
        """Takes the next frame, and gives every object's mask in it, by the numbers that `prompts` gave them.

        A prompt adds an object, or shows a known one anew. One with only background points corrects what was tracked.
        """
        results = self._native.step(_to_picture(frame), _by_object({} if prompts is None else prompts), bool(on_device))
        return {number: _to_segment(result, on_device) for number, result in results.items()}

    def correct(self, prompts: Mapping[int, Prompt], *, on_device: bool = False) -> dict[int, Segment]:
        """Prompts the latest frame again: refines a tracked mask, replaces an earlier prompt, or adds an object."""
        results = self._native.correct(_by_object(prompts), bool(on_device))
        return {number: _to_segment(result, on_device) for number, result in results.items()}

    def remove(self, number: int) -> None:
        self._native.remove(_to_number(number))

    def reset(self) -> None:
        """Forgets all objects, for another video."""
        self._native.reset()


class Features:
    """What `Matcher.extract` found in one image. Its descriptors stay on the device."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Features) -> None:
        self._native = native

    @property
    def keypoints(self) -> _Floats:
        """[N, 2], as (x, y) in the image's pixels. A whole-pipeline model finds none until it matches."""
        return np.frombuffer(self._native.keypoints, np.float32).reshape(-1, 2)

    @property
    def scores(self) -> _Floats:
        return np.frombuffer(self._native.scores, np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Matches:
    """Match `i` joins `first[i]` in one image to `second[i]` in the other, as (x, y) in their own pixels."""

    first: _Floats
    second: _Floats
    scores: _Floats

    def __len__(self) -> int:
        return len(self.scores)


class Matcher:
    """Finds keypoints in two images, and pairs them."""

    __slots__ = ("_native",)

    def __init__(
        self,
        extractor: _Model | None = None,
        matcher: _Model | None = None,
        *,
        pipeline: _Model | None = None,
        longest_side: int = 1024,
        device: str = "auto",
        precision: str = "fp32",
        threads: int = 0,
        cache_directory: _engine.Path | None = None,
        progress: _engine.Progress | None = None,
    ) -> None:
        """Takes an extractor with a matcher, or a whole-pipeline model. With none, it is a classical corner matcher.

        For a model that takes any size, larger pictures are scaled down to `longest_side`. The models and the other
        options are as for `Segmenter`.
        """
        first, second, whole = (None if model is None else _to_model(model) for model in (extractor, matcher, pipeline))
        options = _engine.plain_options(device, precision, threads, cache_directory, progress)
        side = _formats.integers([longest_side], 1, "the longest side")[0]
        self._native = _native.Matcher(first, second, whole, side, options)

    @property
    def device(self) -> str:
        return str(self._native.device)

    def extract(self, picture: _PictureLike) -> Features:
        """Features can be kept, and matched any number of times by the Matcher that made them."""
        return Features(self._native.extract(_to_picture(picture)))

    def match(self, first: Features | _PictureLike, second: Features | _PictureLike) -> Matches:
        sides = (side if isinstance(side, Features) else self.extract(side) for side in (first, second))
        starts, ends, scores = (
            np.frombuffer(part, np.float32) for part in self._native.match(*(s._native for s in sides))
        )
        return Matches(starts.reshape(-1, 2), ends.reshape(-1, 2), scores)


def _to_model(model: _Model) -> str | _native.Engine:
    if isinstance(model, Engine):
        return model._native
    if not isinstance(model, (str, os.PathLike)):
        raise invalid(f"a pipeline's model is a path or an Engine, not a {type(model).__name__}")
    return _engine._to_path(model)


def _borrow_dense(pixels: Any, role: str) -> _native.Tensor:
    # A crop, a view with reversed channels and Pillow's images all come this way.
    if hasattr(pixels, "__array_interface__"):
        pixels = np.ascontiguousarray(pixels)
    return borrow(pixels, role, DEFAULT_STREAM)


def _to_picture(picture: _PictureLike) -> _native.Picture:
    if isinstance(picture, Picture):
        return _native.Picture(
            _borrow_dense(picture.pixels, "the picture"),
            _formats.choice(picture.format, _formats.PIXEL_FORMATS, "a pixel format"),
            _formats.choice(picture.encoding, _formats.ENCODINGS, "an encoding"),
        )
    if isinstance(picture, VideoFrame):
        picture = picture.pixels
    elif isinstance(picture, (str, os.PathLike)):
        picture = read_picture(picture)
    elif hasattr(picture, "getpalette"):  # Pillow's: the numbers of a palette's image are not greys.
        picture = picture.convert("RGB")  # type: ignore[union-attr]
    pixels = _borrow_dense(picture, "the picture")
    return _native.Picture(pixels, _formats.PIXEL_FORMATS.index("grey" if len(pixels.shape) == 2 else "rgb"), 0)


def _to_pairs(values: ArrayLike, role: str, count: int = -1) -> list[list[float]]:
    try:
        array = np.asarray(values, np.float32)
        if array.size == 0 or array.shape[-1] == 2 or array.shape == (2 * count,):
            pairs: list[list[float]] = array.reshape(count, 2).tolist()
            return pairs
    except (TypeError, ValueError, IndexError):
        pass
    raise invalid(f"{role}, not {values!r}")


def _to_segment(result: Any, on_device: bool) -> Segment:
    mask, score, logits, visible = result
    return Segment(Tensor._adopt(mask) if on_device else as_array(mask), score, Tensor._adopt(logits), visible)


def _to_number(number: int) -> int:
    return _formats.integers([number], 1, "an object's number")[0]


def _by_object(prompts: Mapping[int, Prompt]) -> dict[int, _native.Prompt]:
    if not isinstance(prompts, Mapping):
        raise invalid(f"prompts are a dict from objects' numbers to Prompts, not a {type(prompts).__name__}")
    return {_to_number(number): _to_prompt(prompt) for number, prompt in prompts.items()}


def _to_prompt(prompt: Prompt) -> _native.Prompt:
    if not isinstance(prompt, Prompt):
        raise invalid(f"a prompt is a Prompt, not a {type(prompt).__name__}")
    logits = prompt.mask.logits if isinstance(prompt.mask, Segment) else prompt.mask
    return _native.Prompt(
        _to_pairs(prompt.points, "points are (x, y) pairs"),
        _to_pairs(prompt.background, "background points are (x, y) pairs"),
        [] if prompt.box is None else _to_pairs(prompt.box, "a box is (left, top, right, bottom)", 2),
        None if logits is None else _borrow_dense(logits, "the earlier mask"),
    )
