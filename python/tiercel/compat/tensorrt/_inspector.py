"""An engine's layers, as the inspector and profilers give them. Each is one kernel."""

from __future__ import annotations

import json
from typing import Any

import tiercel
from tiercel.compat.tensorrt._enums import LayerInformationFormat
from tiercel.compat.tensorrt._types import Scoped


def layer_name(kernel: dict[str, Any]) -> str:
    return " + ".join(kernel["nodes"]) or str(kernel["kind"])


class EngineInspector(Scoped):
    __slots__ = ("_engine", "execution_context")

    def __init__(self, engine: tiercel.Engine) -> None:
        self._engine, self.execution_context = engine, None

    def get_layer_information(self, layer_index: int, format: LayerInformationFormat) -> str:
        layer = self._layers()[layer_index]
        return json.dumps(layer, indent=1) if format == LayerInformationFormat.JSON else _one_line(layer)

    def get_engine_information(self, format: LayerInformationFormat) -> str:
        bindings = [info.name for info in self._engine.inputs + self._engine.outputs]
        if format == LayerInformationFormat.JSON:
            return json.dumps({"Layers": self._layers(), "Bindings": bindings}, indent=1)
        return "\n".join(["Layers:", *map(_one_line, self._layers()), "", "Bindings:", *bindings, ""])

    def _layers(self) -> list[dict[str, str]]:
        return [
            {"Name": layer_name(x), "LayerType": x["kind"], "TacticName": x["tactic"], "Dimensions": x["shape"]}
            for x in self._engine.describe()["kernels"]
        ]


def _one_line(layer: dict[str, str]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in layer.items())
