from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import tiercel
from tiercel._engine import Progress
from tiercel.compat import _device
from tiercel.compat._profiles import later_opts, merge_profiles
from tiercel.compat.tensorrt._calibrator import quantized_if_asked
from tiercel.compat.tensorrt._callbacks import IPluginRegistry, IProgressMonitor
from tiercel.compat.tensorrt._config import IBuilderConfig
from tiercel.compat.tensorrt._engine import ICudaEngine
from tiercel.compat.tensorrt._enums import BuilderFlag
from tiercel.compat.tensorrt._logger import ILogger, forwarded, refusal, require_logger
from tiercel.compat.tensorrt._network import INetworkDefinition
from tiercel.compat.tensorrt._profiles import IOptimizationProfile, note_profiles
from tiercel.compat.tensorrt._types import IHostMemory, Scoped


class Builder(Scoped):
    __slots__ = ("logger",)

    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger = require_logger(logger)

    @property
    def platform_has_fast_fp16(self) -> bool:
        return _device.current() != "cpu"

    # A script that was told of no int8 would quietly leave out the flag.
    platform_has_fast_int8 = platform_has_tf32 = platform_has_fast_fp16

    max_batch_size = property(
        lambda _: 1,
        lambda self, _: self.logger.log(ILogger.WARNING, "max_batch_size has no effect: the batch is a dimension"),
    )
    max_threads = property(
        lambda _: len(os.sched_getaffinity(0)),
        lambda self, _: self.logger.log(ILogger.WARNING, "max_threads has no effect: a build uses every core"),
    )

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        """The batch is always explicit, and the model's types are kept unless a `BuilderFlag` says otherwise."""
        return INetworkDefinition(self.logger, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self.logger)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def get_plugin_registry(self) -> IPluginRegistry:
        return IPluginRegistry()

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        with forwarded(self.logger), _monitored(config.progress_monitor) as progress:
            if network.num_outputs == 0:
                raise refusal("the network is empty, or has no outputs; parse an ONNX model into it, or mark one")
            model, precision = network._with_types(), config._precision()
            profiles = [profile._shapes for profile in config._profiles]
            note_profiles(model, profiles)
            engine = tiercel.build(
                quantized_if_asked(model, network, config, progress),
                device=_device.current(),
                precision=precision,
                shapes=merge_profiles(profiles),
                tune_for=later_opts(profiles),
                fp32_nodes=network._fp32_nodes() if precision in ("fp16", "bf16") else (),
                cache_directory="" if config.get_flag(BuilderFlag.DISABLE_TIMING_CACHE) else None,
                progress=progress,
            )
            return ICudaEngine(engine, self.logger)
        return None

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory | None:
        engine = self.build_engine(network, config)
        return None if engine is None else engine.serialize()


@contextlib.contextmanager
def _monitored(monitor: IProgressMonitor | None) -> Iterator[Progress | None]:
    open_phases: list[str] = []

    def report(phase: str, done: int, total: int) -> None:
        assert monitor is not None
        if open_phases != [phase]:
            finish()
            open_phases.append(phase)
            monitor.phase_start(phase, None, total)
        if done > 0 and not monitor.step_complete(phase, done - 1):
            raise tiercel.Error(tiercel.ErrorCode.cancelled, "the progress monitor has ended the build")

    def finish() -> None:
        if monitor is not None and open_phases:
            monitor.phase_finish(open_phases.pop())

    try:
        yield None if monitor is None else report
    finally:
        finish()
