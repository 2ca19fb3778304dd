from __future__ import annotations

import functools
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import tiercel
from tiercel._arrays import Array
from tiercel._data_types import DataType
from tiercel.compat._onnx_file import OnnxFile
from tiercel.compat.tensorrt._engine import ICudaEngine
from tiercel.compat.tensorrt._enums import WeightsRole
from tiercel.compat.tensorrt._logger import ILogger, forwarded, logged, refusal, require_logger
from tiercel.compat.tensorrt._network import ModelReader
from tiercel.compat.tensorrt._profiles import note_profiles
from tiercel.compat.tensorrt._types import Scoped, TensorLocation, data_type_of


class Weights(Scoped):
    """`Weights(array)`, `Weights(dtype, address, count)` or an empty `Weights(dtype)`. It copies nothing."""

    __slots__ = ("_address", "_array", "dtype", "size")

    def __init__(self, a: Array | DataType = DataType.FLOAT, ptr: int = 0, count: int = 0) -> None:
        self._array = None if isinstance(a, DataType) else np.asarray(a, order="C")
        if self._array is not None:
            kinds = [kind for kind in DataType if kind == self._array.dtype]
            if not kinds:
                raise TypeError(f"weights cannot have the type {self._array.dtype}; convert them to float32")
            a, ptr, count = kinds[0], self._array.ctypes.data, self._array.size
        assert isinstance(a, DataType)
        self.dtype, self._address, self.size = a, ptr, count

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> Array:
        return np.asarray(self._view((self.size if self._address else 0,), "cpu"))

    def _view(self, shape: tuple[int, ...], device: str) -> tiercel.Tensor:
        return tiercel.Tensor.from_address(self._address, shape, self.dtype.dtype, device, owner=self._array)


class Refitter(Scoped):
    """Weights go by the names of the model's initializers. Those that are not set keep their values."""

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._engine, self.logger = engine, require_logger(logger)
        self._infos = {info.name: info for info in engine._engine.weights}
        self._staged: dict[str, tuple[Weights, TensorLocation]] = {}
        self._model: tiercel.Network | None = None

    def get_all_weights(self) -> list[str]:
        return list(self._infos)

    def get_missing_weights(self) -> list[str]:
        """The engine has all of its old weights to fuse new ones with."""
        return []

    def get_weights_prototype(self, weights_name: str) -> Weights:
        with logged(self.logger):
            info = self._find(weights_name)
            return Weights(data_type_of(info), 0, math.prod(info.shape))
        return Weights(DataType.FLOAT, 0, -1)

    def set_named_weights(
        self, name: str, weights: Weights | Array, location: TensorLocation = TensorLocation.HOST
    ) -> bool:
        given = weights if isinstance(weights, Weights) else Weights(weights)
        with logged(self.logger):
            if given.size != (count := math.prod(self._find(name).shape)):
                raise refusal(f"the weight '{name}' has {count} elements, but {given.size} were given")
            self._staged[name] = given, location
            return True
        return False

    def get_named_weights(self, weights_name: str) -> Weights:
        return self._staged[weights_name][0] if weights_name in self._staged else Weights()

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._staged.pop(weights_name, None) is not None

    def refit_cuda_engine(self) -> bool:
        return self.refit_cuda_engine_async(0)

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        """It has ended when it returns."""
        engine = self._engine._engine
        with forwarded(self.logger):
            if engine.device != "cpu":  # Weights on the device may still be being written.
                tiercel.Stream(engine.device, handle=stream_handle).synchronize()
            if self._model is not None:
                engine.refit(self._model)
            arrays = {
                name: given._view(self._find(name).shape, "cpu" if place == TensorLocation.HOST else engine.device)
                for name, (given, place) in self._staged.items()
            }
            if arrays:
                engine.refit(arrays)
            self._model, self._staged = None, {}
            self._infos = {info.name: info for info in engine.weights}
            vars(self).pop("_roles", None)
            return True
        return False

    # By layer and role.

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return [layer for layer, _ in self._roles], [role for _, role in self._roles]

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        return [], []

    def set_weights(self, layer_name: str, role: WeightsRole, weights: Weights | Array) -> bool:
        with logged(self.logger):
            if (layer_name, role) not in self._roles:
                raise refusal(f"no layer '{layer_name}' has weights in the role {role.name}; get_all lists them")
            return self.set_named_weights(self._roles[layer_name, role], weights)
        return False

    @functools.cached_property
    def _roles(self) -> dict[tuple[str, WeightsRole], str]:
        """As TensorRT's parser has it, a convolution owns its weights, and any other initializer is a layer."""
        with tempfile.TemporaryDirectory() as folder:
            self._engine._engine.save(Path(folder, "engine"))
            nodes = OnnxFile(str(tiercel.extract(Path(folder, "engine"), Path(folder, "model.onnx"))[0])).nodes
        roles = {
            (node.name or node.outputs[0], role): name
            for node in nodes
            if node.op_type in ("Conv", "ConvTranspose")
            for role, name in zip((WeightsRole.KERNEL, WeightsRole.BIAS), node.inputs[1:], strict=False)
            if name in self._infos
        }
        owned = set(roles.values())
        return roles | {(name, WeightsRole.CONSTANT): name for name in self._infos if name not in owned}

    def _find(self, name: str) -> tiercel.TensorInfo:
        if name not in self._infos:
            raise refusal(f"the engine has no weight '{name}'; get_all_weights lists them")
        return self._infos[name]


class OnnxParserRefitter(ModelReader):
    """Gives a refitter all the weights of another model, for its next `refit_cuda_engine`."""

    __slots__ = ("_refitter",)

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(logger)
        self._refitter = refitter

    def refit_from_bytes(self, model: Any, path: str | None = None) -> bool:
        return self._read(model, path)

    def refit_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(None, model)

    def _take(self, source: str | bytes) -> None:
        model, engine = tiercel.Network(source), self._refitter._engine
        for info in engine._tensors:  # The build may have given them other types and shapes.
            if info.name in model and model[info.name].dtype != info.dtype:
                model.set_type(info.name, info.dtype)
        for info in engine._engine.inputs:
            if info.name in model and info.has_rank and model[info.name].shape != info.shape:
                model.set_shape(info.name, info.shape)
        note_profiles(model, engine._profiles)
        self._refitter._model = model
