"""Pictures, a plain resize and the command, for the tests of what lies around a model."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from samples import Array

import tiercel

PROGRAM = Path(tiercel.__file__).parent / "bin" / "tiercel"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def resized(picture: Array, height: int, width: int, antialias: bool = False) -> Array:
    """Bilinear, with half-pixel centres, over the first two axes."""
    result = picture.astype(np.float64)
    for count in (height, width):
        scale = len(result) / count
        distances = abs((np.arange(count)[:, None] + 0.5) * scale - 0.5 - np.arange(len(result)))
        weights = (1 - distances / (max(scale, 1) if antialias else 1)).clip(0)
        result = np.tensordot(weights / weights.sum(1, keepdims=True), result, 1).swapaxes(0, 1)
    return result


def resized_bytes(picture: Array, height: int, width: int) -> Array:
    """The same with antialiasing, in PyTorch's arithmetic for bytes: across and then down, in fixed point."""
    result = picture.astype(np.float64)
    for count in (width, height):
        result = result.swapaxes(0, 1)
        weights = resized(np.eye(len(result)), count, len(result), antialias=True)
        unit = max(2**bits for bits in (14, 15, 16) if round(weights.max() * 2**bits) < 2**15)
        result = np.floor(np.tensordot(np.floor(weights * unit + 0.5) / unit, result, 1) + 0.5)
    return result


def command(*words: object, status: int = 0, stdin: bytes = b"") -> tuple[str, str]:
    result = subprocess.run([PROGRAM, *map(str, words)], check=False, capture_output=True, input=stdin, timeout=300)
    assert result.returncode == status, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def corpus_file(name: str) -> Path:
    if "CORPUS" not in os.environ:
        pytest.skip("needs trained models, in the folder that CORPUS names")
    return Path(os.environ["CORPUS"], name)
