"""The classes that scripts derive from, often as they are imported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsInt

from tiercel.compat.tensorrt._enums import CalibrationAlgoType


class IInt8Calibrator:
    """With `BuilderFlag.INT8`, a build quantises the model on its batches. No cache is read or written."""

    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> CalibrationAlgoType:
        return self._algorithm

    def get_batch(self, names: list[str]) -> Sequence[SupportsInt] | None:
        """The device address of each named input's next batch, and None after the last."""
        return None


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError("a subclass of IProfiler must define report_layer_time(layer_name, ms)")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        """Tiercel's phases have no parents."""

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False ends the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        """Also where the build fails."""


class IPluginRegistry:
    """Of `IPluginV2` and `IPluginV3` creators, which Tiercel cannot run, and so it is empty."""

    plugin_creator_list: tuple[Any, ...] = ()
    all_creators: tuple[Any, ...] = ()

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> None:
        return None

    get_creator = get_plugin_creator

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the plugin registry has no '{name}'; write plugins with tensorrt.plugin (docs/plugins.md)"
        )


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()
