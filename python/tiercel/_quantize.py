from __future__ import annotations

import os
import pathlib
import pickle
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from tiercel import _native
from tiercel._arrays import Array
from tiercel._calibration import Calibration, Sample, to_tensors
from tiercel._engine import Model, Progress, Shapes, _build_options
from tiercel._errors import invalid
from tiercel._formats import Preprocess, choice, set_adapters
from tiercel._network import Network
from tiercel._sources import Path, to_path
from tiercel._tensor import Tensor

_RANGES = ("mse", "minmax", "percentile", "entropy")
_ROLE = "samples"


def quantize(
    model: Model,
    samples: Calibration,
    *,
    precision: str = "int8",
    output: Path | None = None,
    ranges: str | None = None,
    percentile: float | None = None,
    smoothing: float | None = None,
    tolerance: float | None = None,
    fp32_nodes: Iterable[str] = (),
    shapes: Shapes | None = None,
    preprocess: Mapping[str, Preprocess] | None = None,
    threads: int = 0,
    progress: Progress | None = None,
) -> bytes:
    """Gives the model as ONNX with QuantizeLinear and DequantizeLinear in front of each layer that has weights.

    It runs on the CPU. The result's metadata has a report under "tiercel.quantize", as JSON.

    Args:
        samples: Typical inputs, as a dict, an .npz file or several of those. They are read one at a time. What an
            iterator yields goes through a temporary file, since each sample is needed twice.
        precision: "int8", or "fp8" for E4M3.
        output: A file to write the result to as well.
        ranges: "mse" (the default for int8), "minmax" (for fp8), "percentile" or "entropy".
        percentile: For that method. The default is 99.99.
        smoothing: From 0 to 1: how much of an outlying channel's size moves into the weights of a MatMul or a Gemm.
            The default is 0.5 for int8, and 0 for fp8.
        tolerance: The relative error allowed in the outputs, for which layers stay in floats. The default is 0.1, and
            `math.inf` quantises every layer.
        fp32_nodes: Layers that stay in floats in any case, as names or patterns with "*".
        shapes: As in `build`.
        preprocess: As in `build`, so that the samples can be pictures. The result keeps the model's own inputs.
        threads: Zero is one for each processor that the process may use.
        progress: Called with a phase, the steps done and their total. An exception from it ends the work.
    """
    options = _build_options("cpu", precision, shapes, None, threads, None, progress)
    options.fp32_nodes = [fp32_nodes] if isinstance(fp32_nodes, str) else list(fp32_nodes)
    options.tolerance = tolerance
    set_adapters(options, None, preprocess, None)
    method = None if ranges is None else choice(ranges, _RANGES, "a range method")
    network = model if isinstance(model, Network) else Network(model)
    path = None if output is None else pathlib.Path(to_path(output))
    if isinstance(samples, (Mapping, str, os.PathLike)):
        samples = [samples]
    if not isinstance(samples, Iterable):
        raise invalid(f"{_ROLE} are a dict by name, an .npz file or several of those, not a {type(samples).__name__}")

    def run(given: Sequence[Sample] | _Spool) -> bytes:
        def read(number: int) -> dict[str, _native.Tensor]:
            return to_tensors(given[number], _ROLE)

        return _native.quantize(network._native, len(given), read, options, method, percentile, smoothing, path)

    if isinstance(samples, Sequence):
        return run(samples)
    with tempfile.TemporaryFile() as file:
        return run(_Spool(samples, file))


class _Spool:
    """What an iterator yielded, in a file."""

    def __init__(self, samples: Iterable[Sample], file: IO[bytes]) -> None:
        self._file = file
        self._starts: list[int] = []
        for sample in samples:
            self._starts.append(file.tell())
            if isinstance(sample, (str, os.PathLike)):
                pickle.dump(os.fspath(sample), file)
            else:
                pickle.dump({name: _on_host(tensor) for name, tensor in to_tensors(sample, _ROLE).items()}, file)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> Sample:
        self._file.seek(self._starts[number])
        sample: Sample = pickle.load(self._file)
        return sample


def _on_host(tensor: _native.Tensor) -> Array:
    return Tensor._adopt(tensor).numpy()
