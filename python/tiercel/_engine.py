from __future__ import annotations

import functools
import json
import os
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from tiercel import _native
from tiercel._arrays import ShapeLike, to_dims
from tiercel._calibration import Calibration, set_pins
from tiercel._completion import Future
from tiercel._context import Context
from tiercel._errors import invalid
from tiercel._formats import CameraWarp, Preprocess, set_adapters
from tiercel._memory import WorkingMemory
from tiercel._network import Network
from tiercel._sources import ModelProto, Source, to_path, to_source
from tiercel._sources import Path as Path  # noqa: PLC0414
from tiercel._tensor import DEFAULT_STREAM, borrow
from tiercel._tensor_info import Profile, TensorInfo, describe_tensor

_to_path = to_path
Shapes: TypeAlias = Mapping[str, "Sequence[int] | Sequence[ShapeLike]"]
Model: TypeAlias = "Source | ModelProto | Network"
Progress: TypeAlias = Callable[[str, int, int], object]

_PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8", "fp8")


class Engine:
    """A compiled model, from `build` or `load`. Only `refit` changes it, and threads may share it."""

    def __init__(self, native: _native.Engine) -> None:
        self._native = native
        self._inputs = tuple(map(describe_tensor, native.inputs))
        self._outputs = tuple(map(describe_tensor, native.outputs))

    @property
    def inputs(self) -> list[TensorInfo]:
        """In the model's order."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        """In the model's order."""
        return list(self._outputs)

    @property
    def state(self) -> list[TensorInfo]:
        """The inputs whose values a context keeps. They and their outputs are in neither of the other lists."""
        return list(map(describe_tensor, self._native.state))

    @property
    def device(self) -> str:
        return str(self._native.device)

    @property
    def precision(self) -> str:
        """What was asked for when it was built."""
        return self._native.precision

    @property
    def metadata(self) -> dict[str, str]:
        """The ONNX model's own `metadata_props`, such as its class names or its licence."""
        return dict(self._metadata)

    @functools.cached_property
    def _metadata(self) -> dict[str, str]:
        return self._native.metadata()

    @property
    def weights(self) -> list[TensorInfo]:
        """The ONNX model's initializers, which `refit` can replace."""
        return list(map(describe_tensor, self._native.weights()))

    def refit(self, weights: Mapping[str, Any] | Model) -> None:
        """Takes arrays or tensors by initializer name, or all the weights of another model of the same structure.

        It holds for every context, and tunes nothing. A run sees the old weights or the new, never a mixture, and a
        failure changes nothing.
        """
        if isinstance(weights, Mapping):
            self._native.refit({name: _to_weight(name, values) for name, values in weights.items()})
        elif isinstance(weights, (str, os.PathLike)):
            self._native.refit_from_file(to_path(weights))
        else:
            _native.refit(self._native, (weights if isinstance(weights, Network) else Network(weights))._native)
        for cached in ("_metadata", "_dimension_names"):
            vars(self).pop(cached, None)

    @property
    def dimension_names(self) -> dict[str, tuple[str, ...]]:
        """For each input and output, what the model calls its axes, such as "batch". An axis with no name has ""."""
        return dict(self._dimension_names)

    @functools.cached_property
    def _dimension_names(self) -> dict[str, tuple[str, ...]]:
        return {tensor: tuple(names) for tensor, names in self._native.dimension_names().items()}

    @property
    def working_bytes(self) -> int:
        """What a context needs of a `WorkingMemory`, at the largest shapes."""
        return self._native.working_bytes()

    def create_context(self, memory: WorkingMemory | None = None) -> Context:
        """Contexts share the engine's weights, and keep it alive. Without `memory`, each has its own."""
        if memory is not None and not isinstance(memory, WorkingMemory):
            raise invalid(f"a {type(memory).__name__} is not working memory; use WorkingMemory.from_tensor")
        return Context(self, memory)

    def save(self, path: Path) -> None:
        """Replaces the file in one step: a failure leaves the old one whole. A model or its data is never replaced."""
        self._native.save(to_path(path))

    def serialize(self) -> bytes:
        return self._native.serialize()

    def describe(self) -> dict[str, Any]:
        """Its tensors, memory and kernels, as `tiercel inspect --json` prints them."""
        report: dict[str, Any] = json.loads(self._native.describe())
        return report

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in side] for side in (self._inputs, self._outputs))
        return f"<Engine on {self.device} in {self.precision}: {inputs} -> {outputs}>"


def build(
    model: Model,
    *,
    device: str = "auto",
    precision: str = "fp32",
    shapes: Shapes | None = None,
    multiple_of: Mapping[str, ShapeLike] | None = None,
    tune_for: Mapping[str, Sequence[ShapeLike]] | None = None,
    caps: Mapping[str, int] | None = None,
    calibrate: Calibration | None = None,
    tolerance: float | None = None,
    fp32_nodes: Iterable[str] = (),
    state: Mapping[str, str] | None = None,
    preprocess: Mapping[str, Preprocess] | None = None,
    warps: Mapping[str, CameraWarp] | None = None,
    architecture: str | None = None,
    dump: Path | None = None,
    threads: int = 0,
    cache_directory: Path | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Compiles an ONNX model, given as a path, bytes, a `ModelProto` or a `Network`. Only a path brings external data.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:1".
        precision: "fp32", "tf32", "fp16" or "bf16". The CPU computes all floats in fp32. "int8" and "fp8"
            quantise the model first, on either device, and a GPU computes the rest as in fp16.
        shapes: By input name, one shape or a (min, opt, max) profile.
        multiple_of: By input name, such as (1, 1, 32, 32): each dimension of its profile is always a multiple of this.
        tune_for: By input name, further shapes that a GPU runs as a static engine would, like opt. The inputs' first
            shapes go together, then their second ones, and so on.
        caps: The capacity for a size that depends on data, by the name of the node that gives it, or of an output that
            has it. A run that needs more is never cut short: `infer` grows it, and a queued run fails with `overflow`.
        calibrate: For fp16 and bf16: typical inputs, as a dict, an .npz file or several of those. The tensors that
            would overflow on them, or lose the answer, stay in fp32; `describe()["kept_in_fp32"]` lists them.
            For int8 and fp8: the samples to quantise on, which a model needs unless it is quantised already.
        tolerance: The relative error in the outputs that calibration allows. The default is half of `verify`'s,
            or 0.1 in 8 bits.
        fp32_nodes: For 16 and 8 bits: nodes that read, compute and store in fp32, as names or patterns with "*".
        state: From an input's name to the output that becomes its value in the next run. A context keeps it, from
            zeros. One with dynamic dimensions needs `shapes`, and starts at their min.
        preprocess: By input name, how to make that input from a uint8 picture. `shapes` still describes the model's.
        warps: By input name, a camera warp to put in front of it.
        architecture: Such as "sm_90": compiles for a GPU that need not be here. The engine can be saved but not run.
        dump: A folder for the IR after each pass, the schedule and each GPU kernel's source.
        threads: For an engine on the CPU. Zero is one for each processor that the process may use.
        cache_directory: Where compiled kernels and tuning results are kept; "" keeps none.
        progress: Called with a phase, the steps done and their total. An exception from it ends the build.
    """
    options = _build_options(device, precision, shapes, architecture, threads, cache_directory, progress)
    _set_tuning(options, multiple_of, tune_for, caps, dump)
    set_pins(options, calibrate, tolerance, fp32_nodes)
    set_adapters(options, state, preprocess, warps)
    return Engine(_native.build(_to_model(model), options))


def build_async(
    model: Model,
    *,
    device: str = "auto",
    precision: str = "fp32",
    shapes: Shapes | None = None,
    multiple_of: Mapping[str, ShapeLike] | None = None,
    tune_for: Mapping[str, Sequence[ShapeLike]] | None = None,
    caps: Mapping[str, int] | None = None,
    calibrate: Calibration | None = None,
    tolerance: float | None = None,
    fp32_nodes: Iterable[str] = (),
    state: Mapping[str, str] | None = None,
    preprocess: Mapping[str, Preprocess] | None = None,
    warps: Mapping[str, CameraWarp] | None = None,
    architecture: str | None = None,
    dump: Path | None = None,
    threads: int = 0,
    cache_directory: Path | None = None,
    progress: Progress | None = None,
) -> Future[Engine]:
    """`build`, on a thread of its own."""
    options = _build_options(device, precision, shapes, architecture, threads, cache_directory, progress)
    _set_tuning(options, multiple_of, tune_for, caps, dump)
    set_pins(options, calibrate, tolerance, fp32_nodes)
    set_adapters(options, state, preprocess, warps)
    return Future(_native.build_async(_to_model(model), options), Engine)


def load(
    engine: Source,
    *,
    device: str = "auto",
    threads: int = 0,
    cache_directory: Path | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Loads a saved engine. One made for another device or release is compiled again, with a warning in the log.

    An engine holds code: load only those you trust. The options are those of `build`.
    """
    return Engine(_native.load(to_source(engine), _native.LoadOptions(device, threads, cache_directory, progress)))


def load_async(
    engine: Source,
    *,
    device: str = "auto",
    threads: int = 0,
    cache_directory: Path | None = None,
    progress: Progress | None = None,
) -> Future[Engine]:
    """`load`, on a thread of its own."""
    options = _native.LoadOptions(device, threads, cache_directory, progress)
    return Future(_native.load_async(to_source(engine), options), Engine)


def extract(engine: Path, model: Path) -> list[pathlib.Path]:
    """Writes a saved engine's ONNX model, and beside it any external data. Gives the files, the model first."""
    return _native.extract(to_path(engine), to_path(model))


def _build_options(
    device: str,
    precision: str,
    shapes: Shapes | None,
    architecture: str | None,
    threads: int,
    cache_directory: Path | None,
    progress: Progress | None,
) -> _native.BuildOptions:
    if precision not in _PRECISIONS:
        raise invalid(f"{precision!r} is not a precision; use {', '.join(_PRECISIONS)}")
    options = _native.BuildOptions(device, threads, cache_directory, progress)
    options.set_precision(_PRECISIONS.index(precision))
    options.shapes = {name: _to_profile(name, shape) for name, shape in (shapes or {}).items()}
    options.architecture = architecture or ""
    return options


def _set_tuning(
    options: _native.BuildOptions,
    multiple_of: Mapping[str, ShapeLike] | None,
    tune_for: Mapping[str, Sequence[ShapeLike]] | None,
    caps: Mapping[str, int] | None,
    dump: Path | None,
) -> None:
    for name, shapes in (tune_for or {}).items():
        if not all(hasattr(shape, "__len__") for shape in shapes):
            raise invalid(f"tune_for takes a list of shapes for input '{name}', such as [{tuple(shapes)}]")
    options.multiple_of = {name: to_dims(steps) for name, steps in (multiple_of or {}).items()}
    options.tune_for = {name: [to_dims(shape) for shape in shapes] for name, shapes in (tune_for or {}).items()}
    for name, room in (caps or {}).items():
        if not hasattr(room, "__index__") or abs(room) >= 2**63:
            raise invalid(f"caps takes a number of results for '{name}', not {room!r}")
    options.caps = {name: int(room) for name, room in (caps or {}).items()}
    if dump is not None:
        options.dump_directory = pathlib.Path(to_path(dump))


def plain_options(
    device: str, precision: str, threads: int, cache_directory: Path | None, progress: Progress | None
) -> _native.BuildOptions:
    """For the classes that build their own engines."""
    return _build_options(device, precision, None, None, threads, cache_directory, progress)


def _to_profile(name: str, given: Any) -> _native.Profile:
    if not hasattr(given, "__len__") or not any(hasattr(item, "__len__") for item in given):
        given = (given, given, given)
    if len(given) != len(Profile._fields):
        raise invalid(f"the shapes for input '{name}' must be one shape, or the three shapes (min, opt, max)")
    return _native.Profile(*map(to_dims, given))


def _to_weight(name: object, values: Any) -> _native.Tensor:
    if not isinstance(name, str):
        raise invalid(f"a weight's name is a str, not {name!r}")
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        values = np.asarray(values, order="C")
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return borrow(values, f"the weight '{name}'", DEFAULT_STREAM)


def _to_model(model: Model) -> str | _native.Tensor | _native.Network:
    native = getattr(model, "_native", None)
    return native if isinstance(native, _native.Network) else to_source(cast("Source", model))
