"""Runs the quantiser on what a script's calibrator yields."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import tiercel
from tiercel._engine import Progress
from tiercel.compat import _device
from tiercel.compat.tensorrt._callbacks import IInt8Calibrator
from tiercel.compat.tensorrt._config import IBuilderConfig
from tiercel.compat.tensorrt._enums import BuilderFlag, CalibrationAlgoType, LayerType
from tiercel.compat.tensorrt._logger import refusal
from tiercel.compat.tensorrt._network import INetworkDefinition

_RANGES = {CalibrationAlgoType.MINMAX_CALIBRATION: "minmax", CalibrationAlgoType.LEGACY_CALIBRATION: "percentile"}


def quantized_if_asked(
    model: tiercel.Network, network: INetworkDefinition, config: IBuilderConfig, progress: Progress | None
) -> tiercel.Network | bytes:
    """As in TensorRT, a model's own QuantizeLinear nodes come before any calibrator, and FP8 needs such nodes."""
    calibrator, wants_int8 = config.int8_calibrator, config.get_flag(BuilderFlag.INT8)
    if any(layer.type in (LayerType.QUANTIZE, LayerType.DEQUANTIZE) for layer in network._layers):
        if calibrator is not None:
            config._warn("int8_calibrator has no effect: the model is quantised already")
        return model
    if config.get_flag(BuilderFlag.FP8):
        config._warn("BuilderFlag.FP8 has no effect without QuantizeLinear nodes; `tiercel quantize` adds them")
    if calibrator is None or not wants_int8:
        if wants_int8:
            config._warn("BuilderFlag.INT8 has no effect without an int8_calibrator or QuantizeLinear nodes")
        elif calibrator is not None:
            config._warn("int8_calibrator has no effect without BuilderFlag.INT8")
        return model

    profile = config.get_calibration_profile() or next(iter(config._profiles), None)
    batches = _batches(
        calibrator, [info for info in model.describe() if info.is_input], profile._shapes if profile else {}
    )
    if (first := next(batches, None)) is None:
        config._warn("the int8_calibrator gave no batch, and Tiercel reads no calibration cache, so floats are used")
        return model
    ranges = _RANGES.get(calibrator.get_algorithm(), "entropy")
    quantile = getattr(calibrator, "get_quantile", None) if ranges == "percentile" else None
    return tiercel.quantize(
        model,
        itertools.chain([first], batches),
        ranges=ranges,
        percentile=100 * quantile() if quantile else None,
        fp32_nodes=network._fp32_nodes(),
        progress=progress,
    )


def _batches(
    calibrator: IInt8Calibrator, inputs: Sequence[tiercel.TensorInfo], profiles: Mapping[str, tiercel.Profile]
) -> Iterator[dict[str, tiercel.Tensor]]:
    """Each is valid only until the next."""
    shapes = {info.name: profiles[info.name].opt if info.name in profiles else info.shape for info in inputs}
    for name, shape in shapes.items():
        if shape is None or -1 in shape:
            raise refusal(f"input '{name}' is dynamic, so calibrating needs a profile for it")
    device = _device.current()
    while addresses := calibrator.get_batch(list(shapes)):
        if len(addresses) != len(inputs):
            raise refusal(f"get_batch gave {len(addresses)} addresses for {len(inputs)} inputs")
        _device.default_stream(device).synchronize()
        yield {
            info.name: _device.view(int(address), shapes[info.name], info.dtype, device, f"the batch of '{info.name}'")
            for info, address in zip(inputs, addresses, strict=True)
        }
