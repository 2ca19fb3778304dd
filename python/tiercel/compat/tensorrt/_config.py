from __future__ import annotations

from typing import Any

from tiercel.compat.tensorrt._callbacks import IInt8Calibrator, IProgressMonitor
from tiercel.compat.tensorrt._enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    TacticSource,
)
from tiercel.compat.tensorrt._logger import ILogger
from tiercel.compat.tensorrt._profiles import IOptimizationProfile
from tiercel.compat.tensorrt._types import IHostMemory, Scoped, bit_of

_HONOURED = {
    BuilderFlag.FP16,
    BuilderFlag.BF16,
    BuilderFlag.TF32,
    BuilderFlag.INT8,
    BuilderFlag.FP8,
    BuilderFlag.DISABLE_TIMING_CACHE,
    BuilderFlag.VERSION_COMPATIBLE,
    BuilderFlag.REFIT,
    BuilderFlag.REFIT_IDENTICAL,
    BuilderFlag.REFIT_INDIVIDUAL,
    BuilderFlag.DIRECT_IO,
    BuilderFlag.OBEY_PRECISION_CONSTRAINTS,
    BuilderFlag.PREFER_PRECISION_CONSTRAINTS,
    BuilderFlag.STRICT_TYPES,
}
_EVERY_SOURCE = sum(1 << int(source) for source in TacticSource)


class ITimingCache(Scoped):
    """It holds nothing: every build finds the tuning results of earlier ones in Tiercel's own cache."""

    __slots__ = ()

    def serialize(self) -> IHostMemory:
        return IHostMemory(b"Tiercel keeps its tuning results in its cache folder.\n")

    def combine(self, input_cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        return True

    def reset(self) -> bool:
        return True


def _idle_option(name: str, default: object, reason: str | None) -> Any:
    """An option that keeps its value and has no effect. With a reason, another value than the default is warned of."""

    def write(config: IBuilderConfig, value: object) -> None:
        if reason and value != default:
            config._warn(f"{name} has no effect: {reason}")
        config._idle[name] = value

    return property(lambda config: config._idle.get(name, default), write)


class IBuilderConfig(Scoped):
    """Having slots, it refuses an option that it does not know."""

    __slots__ = ("_idle", "_logger", "_profiles", "flags", "int8_calibrator", "progress_monitor")

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._profiles: list[IOptimizationProfile] = []
        self._idle: dict[object, Any] = {}
        self.flags = 1 << int(BuilderFlag.TF32)
        self.int8_calibrator: IInt8Calibrator | None = None
        self.progress_monitor: IProgressMonitor | None = None

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= bit_of(flag, BuilderFlag)

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~bit_of(flag, BuilderFlag)

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags & bit_of(flag, BuilderFlag))

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache()

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._idle[ITimingCache] = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._idle.get(ITimingCache)

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self._warn("a memory limit has no effect: Tiercel plans its own memory")
        self._idle[pool] = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return int(self._idle.get(pool, 0))

    def set_preview_feature(self, feature: PreviewFeature, enable: bool) -> None:
        if not enable and feature == PreviewFeature.ALIASED_PLUGIN_IO_10_03:
            self._warn(f"{feature} cannot be turned off: plugins may always work in place")
        self._idle[feature] = enable

    def get_preview_feature(self, feature: PreviewFeature) -> bool:
        return bool(self._idle.get(feature))

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return int(self._tactic_sources)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._idle[IOptimizationProfile] = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._idle.get(IOptimizationProfile)

    def set_quantization_flag(self, flag: QuantizationFlag) -> None:
        self._idle[flag] = True

    def clear_quantization_flag(self, flag: QuantizationFlag) -> None:
        self._idle[flag] = False

    def get_quantization_flag(self, flag: QuantizationFlag) -> bool:
        return bool(self._idle.get(flag))

    max_workspace_size = property(
        lambda self: self.get_memory_pool_limit(MemoryPoolType.WORKSPACE),
        lambda self, size: self.set_memory_pool_limit(MemoryPoolType.WORKSPACE, size),
    )
    builder_optimization_level = _idle_option("builder_optimization_level", 3, "Tiercel has one level")
    avg_timing_iterations = _idle_option("avg_timing_iterations", 1, "the tuner chooses how often it times")
    min_timing_iterations = _idle_option("min_timing_iterations", 1, "the tuner chooses how often it times")
    max_aux_streams = _idle_option("max_aux_streams", -1, "a run is one CUDA graph")
    algorithm_selector = _idle_option("algorithm_selector", None, "Tiercel chooses its own kernels")
    DLA_core = _idle_option("DLA_core", -1, "Tiercel does not use a DLA")
    default_device_type = _idle_option("default_device_type", DeviceType.GPU, "Tiercel does not use a DLA")
    engine_capability = _idle_option("engine_capability", EngineCapability.STANDARD, "there is one kind of engine")
    _tactic_sources = _idle_option("tactic_sources", _EVERY_SOURCE, "Tiercel chooses its own kernels")
    # An engine always names its kernels, and is compiled again on another GPU.
    profiling_verbosity = _idle_option("profiling_verbosity", ProfilingVerbosity.LAYER_NAMES_ONLY, None)
    hardware_compatibility_level = _idle_option("hardware_compatibility_level", HardwareCompatibilityLevel.NONE, None)
    profile_stream = _idle_option("profile_stream", 0, None)

    def _warn(self, message: str) -> None:
        self._logger.log(ILogger.WARNING, message)

    def _precision(self) -> str:
        for flag in BuilderFlag:
            if self.get_flag(flag) and flag not in _HONOURED:
                self._warn(f"{flag} has no effect")
        if self.get_flag(BuilderFlag.FP16) and self.get_flag(BuilderFlag.BF16):
            self._warn("an engine has one 16-bit type; fp16 is used")
        chosen = (flag for flag in (BuilderFlag.FP16, BuilderFlag.BF16, BuilderFlag.TF32) if self.get_flag(flag))
        return next((flag.name.lower() for flag in chosen), "fp32")
