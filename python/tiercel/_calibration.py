"""The options of a build that keep parts of a model in fp32."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tiercel import _native
from tiercel._errors import invalid
from tiercel._tensor import DEFAULT_STREAM, borrow, borrow_array

Sample: TypeAlias = "Mapping[str, Any] | str | os.PathLike[str]"
Calibration: TypeAlias = "Sample | Iterable[Sample]"


def set_pins(
    options: _native.BuildOptions, calibrate: Calibration | None, tolerance: float | None, fp32_nodes: Iterable[str]
) -> None:
    options.fp32_nodes = [fp32_nodes] if isinstance(fp32_nodes, str) else list(fp32_nodes)
    options.tolerance = tolerance
    if calibrate is None:
        return
    samples = [calibrate] if isinstance(calibrate, (Mapping, str, os.PathLike)) else list(calibrate)
    if not samples:
        raise invalid("there are no inputs to calibrate on")
    for sample in samples:
        options.add_calibration(to_tensors(sample, "inputs to calibrate on"))


def to_tensors(sample: Sample, role: str) -> dict[str, _native.Tensor]:
    """Arrays by name, each in its own type. `role` says what they are in an error."""
    return {name: _to_tensor(name, value) for name, value in _to_mapping(sample, role).items()}


def _to_mapping(sample: Sample, role: str) -> Mapping[str, Any]:
    if isinstance(sample, Mapping):
        return sample
    if not isinstance(sample, (str, os.PathLike)):
        raise invalid(f"{role} are a dict by name or an .npz file, not a {type(sample).__name__}")
    try:
        with open(sample, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (OSError, ValueError, zipfile.BadZipFile) as problem:
        raise invalid(f"cannot read the arrays '{os.fspath(sample)}': {problem}") from None


def _to_tensor(name: str, value: Any) -> _native.Tensor:
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        return borrow(value, f"the tensor '{name}'", DEFAULT_STREAM)
    array = np.asarray(value)
    return borrow_array(np.asarray(array, array.dtype.newbyteorder("="), order="C"))
