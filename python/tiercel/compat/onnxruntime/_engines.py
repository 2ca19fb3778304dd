"""The engines behind a session."""

from __future__ import annotations

import collections
import copy
import dataclasses
import hashlib
import logging
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tiercel
from tiercel._arrays import Array
from tiercel.compat._onnx_file import Declaration, OnnxFile
from tiercel.compat.onnxruntime._errors import InvalidProtobuf
from tiercel.compat.onnxruntime._options import SessionOptions
from tiercel.compat.onnxruntime._providers import Placement

_log = logging.getLogger("tiercel")


class SharedEngine:
    """An engine with as many contexts as there have been threads in it at once."""

    def __init__(self, engine: tiercel.Engine) -> None:
        self.engine = engine
        self.dtypes = {info.name: info.dtype for info in engine.inputs}
        self._idle: collections.deque[tiercel.Context] = collections.deque()

    def infer(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.engine.create_context()
        try:
            return context.infer(inputs)
        finally:
            self._idle.append(context)


class Engines:
    """One for the model as it is, and one more for each set of initializers that a run overrides."""

    def __init__(self, source: str | bytes, options: SessionOptions, placement: Placement) -> None:
        try:
            self._network = tiercel.Network(source)
        except tiercel.Error as error:
            if error.code == tiercel.ErrorCode.invalid_model:
                raise InvalidProtobuf(str(error)) from error
            raise
        self._placement, self._threads = placement, options.intra_op_num_threads
        self._weights = {name: value._tensor for name, value in options._initializers.items()}
        self._engines: dict[frozenset[str], SharedEngine] = {}
        self._lock = threading.Lock()

        file = OnnxFile(source)
        declared = {x.name: _with_free_sizes(x, options) for x in file.inputs}
        self.inputs = [declared.pop(tensor.name) for tensor in self._network.inputs]
        self.overridable = declared if file.ir_version >= 4 else {}
        for given in self.inputs:
            if given not in file.inputs:
                self._network.set_shape(given.name, _to_dims(given))
        self._digest = _digest(file) if placement.engine_folder else ""
        self.plain = self.overriding(frozenset())
        if not self.overridable:
            self._network = tiercel.Network()  # The engine has its own copy of the weights.

    def overriding(self, initializers: frozenset[str]) -> SharedEngine:
        if initializers not in self._engines:
            with self._lock:
                if initializers not in self._engines:
                    engine = self._obtain(initializers)
                    if weights := {name: x for name, x in self._weights.items() if name not in initializers}:
                        engine.refit(weights)
                    self._engines[initializers] = SharedEngine(engine)
        return self._engines[initializers]

    def _obtain(self, initializers: frozenset[str]) -> tiercel.Engine:
        place = self._placement
        is_on_cpu = tiercel.find_device(place.device) == "cpu"
        threads = max(self._threads, 0) if is_on_cpu else 0
        options: dict[str, Any] = {"device": place.device, "threads": threads, "cache_directory": place.cache_directory}
        cached = self._cache_path(initializers)
        if cached is not None and cached.exists():
            try:
                return tiercel.load(cached, **options)
            except tiercel.Error as error:
                _log.warning("building the cached engine again: %s", error)

        network = copy.copy(self._network)
        for name in initializers:
            network.make_input(name)
            if self.overridable[name].shape is not None:
                network.set_shape(name, _to_dims(self.overridable[name]))
        engine = tiercel.build(
            network, precision=place.precision, shapes=place.shapes, tune_for=place.tune_for, **options
        )
        if cached is not None:
            cached.parent.mkdir(parents=True, exist_ok=True)
            engine.save(cached)
        return engine

    def _cache_path(self, initializers: frozenset[str]) -> Path | None:
        place = self._placement
        if place.engine_folder is None:
            return None
        gpu = [x["detail"] for x in tiercel.describe_system()["components"] if x["name"] == place.device]
        facts = (
            self._digest,
            tiercel.__version__,
            gpu,
            place.precision,
            place.shapes,
            place.tune_for,
            self.inputs,
            sorted(initializers),
        )
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
        return Path(place.engine_folder, f"{place.engine_prefix or 'tiercel'}_{key}.engine")


def _with_free_sizes(declared: Declaration, options: SessionOptions) -> Declaration:
    if declared.shape is None:
        return declared
    shape = [
        options._sizes_by_name.get(str(dim), options._sizes_by_denotation.get(denotation.lower(), dim))
        if not isinstance(dim, int)
        else dim
        for dim, denotation in zip(declared.shape, declared.denotations, strict=True)
    ]
    return dataclasses.replace(declared, shape=shape)


def _to_dims(declared: Declaration) -> list[int]:
    return [dim if isinstance(dim, int) else -1 for dim in declared.shape or ()]


def _digest(file: OnnxFile) -> str:
    """Of the contents, so that a model that was trained further never meets the old engine."""
    digest = hashlib.sha256(file.data)
    for path in filter(os.path.isfile, file.external_files()):
        with open(path, "rb") as data:
            while block := data.read(1 << 24):
                digest.update(block)
    return digest.hexdigest()
