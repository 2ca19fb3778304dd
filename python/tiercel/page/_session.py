"""What the page shows: one open file, and the objects in it."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercel import _native
from tiercel._errors import Error, invalid
from tiercel.vision import Prompt, Segment, Tracker, VideoFrame, VideoReader, read_picture, write_picture


def runs_of(mask: NDArray[np.bool_]) -> list[int]:
    """The positions, row by row, at which a mask turns on and off."""
    edges: list[int] = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False)).tolist()
    return edges


class Session:
    """Each method gives what the page then shows. It has one user at a time."""

    def __init__(self, tracker: Tracker, scratch: Path) -> None:
        self.tracker, self.scratch = tracker, scratch
        self.path: Path | None = None
        self.frames: Iterator[VideoFrame] = iter(())
        self.view: dict[str, Any] = {}

    def open(self, path: Path, name: str) -> dict[str, Any]:
        """A file that cannot be read leaves the open one as it is."""
        if _native.is_picture_file(path):
            frames: Iterator[VideoFrame] = iter([VideoFrame(read_picture(path), 0)])
            count, is_video = 1, False
        else:
            frames = reader = VideoReader(path, device=self.tracker.device)
            count, is_video = reader.frame_count, True
        self.tracker.reset()
        self.path, self.frames = path, frames
        self.view = {"name": name, "frames": count, "frame": -1, "ended": not is_video}
        return self.next()

    def restart(self) -> dict[str, Any]:
        if self.path is None:
            raise invalid("open an image or a video first")
        return self.open(self.path, self.view["name"])

    def current(self) -> dict[str, Any]:
        return self.view

    def next(self) -> dict[str, Any]:
        try:
            frame = next(self.frames)
        except StopIteration:
            self.view["ended"] = True
            return self.view
        except Error as error:
            self.view |= {"ended": True, "problem": str(error).replace(str(self.path), self.view["name"])}
            return self.view
        segments = self.tracker.step(frame)
        write_picture(self.scratch / "frame.jpg", frame.pixels)
        image = "data:image/jpeg;base64," + base64.b64encode((self.scratch / "frame.jpg").read_bytes()).decode()
        self.view |= {"frame": self.view["frame"] + 1, "seconds": frame.seconds, "image": image, "prompts": {}}
        return self._show(segments)

    def prompt(self, number: int, points: Any = (), background: Any = (), box: Any = None) -> dict[str, Any]:
        segments = self.tracker.correct({number: Prompt(points, background, box)})
        self.view["prompts"][number] = {"points": points, "background": background, "box": box}
        return self._show(segments)

    def remove(self, number: int) -> dict[str, Any]:
        self.tracker.remove(number)
        self.view["prompts"].pop(number, None)
        self.view["objects"].pop(number)
        return self.view

    def _show(self, segments: dict[int, Segment]) -> dict[str, Any]:
        self.view["objects"] = {
            number: {"visible": segment.visible, "runs": runs_of(segment.mask)} for number, segment in segments.items()
        }
        return self.view
