from __future__ import annotations

import concurrent.futures
import logging
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tiercel
from tiercel._arrays import Array
from tiercel.compat._onnx_file import OnnxFile
from tiercel.compat.onnxruntime._binding import IOBinding
from tiercel.compat.onnxruntime._engines import Engines, SharedEngine
from tiercel.compat.onnxruntime._errors import Fail, InvalidArgument, translate, translated
from tiercel.compat.onnxruntime._metadata import ModelMetadata, NodeArg, describe_input, describe_output, metadata_of
from tiercel.compat.onnxruntime._options import RunOptions, SessionOptions
from tiercel.compat.onnxruntime._providers import CPU, Providers, choose_placement
from tiercel.compat.onnxruntime._values import OrtValue, type_name

_log = logging.getLogger("tiercel")
_workers = concurrent.futures.ThreadPoolExecutor(4, "tiercel-run")


class InferenceSession:
    """A model, compiled for the first of its providers that is available. Any number of threads may call `run`."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """The other keywords steer ONNX Runtime's optimiser and its fallbacks, and change nothing here."""
        if not isinstance(path_or_bytes, (str, bytes, os.PathLike)):
            raise TypeError(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._profiled: tuple[tiercel.Engine, dict[str, Any]] | None = None
        self._start_time = time.time_ns()
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        with translated():
            placement = choose_placement(providers, provider_options)
            engines = Engines(self._source, self._sess_options, placement)
            file = OnnxFile(self._source)
        engine = engines.plain.engine
        self._placement, self._engines, self._device = placement, engines, engine.device
        self._inputs = list(map(describe_input, engines.inputs))
        self._outputs = list(map(describe_output, file.outputs, engine.outputs))
        self._input_names: Collection[str] = [*engines.plain.dtypes, *engines.overridable]
        self._output_names = [output.name for output in self._outputs]
        self._metadata = metadata_of(file)
        if path := self._sess_options.optimized_model_filepath:
            _copy_model(file, Path(path))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(describe_input, self._engines.overridable.values()))

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        providers = self._placement.providers
        if self._device == "cpu":
            return {CPU: dict(providers[CPU])}
        gpu = {"device_id": self._device.partition(":")[2]}
        return {name: ({} if name == CPU else gpu) | options for name, options in providers.items()}

    @property
    def _providers(self) -> list[str]:
        """Scripts read this, private though it is."""
        return self.get_providers()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        names = self._outputs_named(output_names)
        try:
            shared = self._engine_for(input_feed, run_options)
            inputs = {
                name: _to_input(name, value, shared.dtypes[name], self._device) for name, value in input_feed.items()
            }
            if self._sess_options.enable_profiling:
                self._profiled = shared.engine, inputs
            outputs = shared.infer(inputs)
        except tiercel.Error as error:
            raise translate(error) from error
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. The error is "" where all went well."""
        feed = dict(input_feed)
        self._require_inputs(feed)

        def run_and_call_back() -> None:
            try:
                outputs, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, problem)
            except Exception:
                _log.exception("the callback of run_async failed")

        _workers.submit(run_and_call_back)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue.ortvalue_from_numpy, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    @translated()
    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self._engine_for(iobinding._inputs, run_options).engine, self._placement.stream)

    @translated()
    def end_profiling(self) -> str:
        """Writes a trace of the kernels on the latest inputs of `run`, and gives its path."""
        if not self._sess_options.enable_profiling:
            return ""
        path = f"{self._sess_options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        if self._profiled is None:
            Path(path).write_text("[]\n")
        else:
            tiercel.profile(*self._profiled, trace=path)
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._start_time

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    enable_fallback = disable_fallback

    def _outputs_named(self, names: Sequence[str] | None) -> Sequence[str]:
        for name in names or ():
            if name not in self._output_names:
                raise InvalidArgument(f"the model has no output {name!r}; its outputs are {self._output_names}")
        return names or self._output_names

    def _require_inputs(self, given: Collection[str]) -> None:
        if missing := [name for name in self._engines.plain.dtypes if name not in given]:
            raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(given)}")

    def _engine_for(self, given: Collection[str], run_options: RunOptions | None) -> SharedEngine:
        if run_options is not None and run_options.terminate:
            raise Fail("the run's options have the terminate flag set")
        self._require_inputs(given)
        engines = self._engines
        if len(given) == len(engines.plain.dtypes):
            return engines.plain
        if unknown := [name for name in given if name not in self._input_names]:
            raise InvalidArgument(f"the model has no input {unknown[0]!r}; its inputs are {self._input_names}")
        return engines.overriding(frozenset(name for name in given if name in engines.overridable))


def _to_input(name: str, value: Any, dtype: np.dtype[Any], device: str) -> Any:
    """As in ONNX Runtime, a list is converted and an array is not."""
    given = value._tensor if isinstance(value, OrtValue) else value
    if isinstance(given, (np.ndarray, tiercel.Tensor)) and given.dtype != dtype:
        raise InvalidArgument(f"input '{name}' must be a {type_name(dtype)}, not a {type_name(given.dtype)}")
    if isinstance(given, tiercel.Tensor) and given.device not in ("cpu", device):
        return given.to("cpu")
    return np.asarray(given, dtype) if isinstance(given, list) else given


def _copy_model(file: OnnxFile, path: Path) -> None:
    """Scripts load the optimised model later. Tiercel's optimised graph is not ONNX, so they get the original."""
    if file.external_files():
        _log.warning("optimized_model_filepath has no effect on a model with external data")
    else:
        path.write_bytes(bytes(file.data))
