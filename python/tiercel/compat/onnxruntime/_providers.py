"""From ONNX Runtime's list of providers to a device and the options of a build."""

from __future__ import annotations

import dataclasses
import functools
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tiercel
from tiercel.compat._profiles import later_opts, merge_profiles
from tiercel.compat.onnxruntime._errors import InvalidArgument, Unimplemented

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]

_log = logging.getLogger("tiercel")


@functools.cache
def _why_no_gpu() -> str | None:
    try:
        tiercel.find_device("cuda")
    except tiercel.Error as error:
        return str(error)
    return None


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CPU] if _why_no_gpu() else get_all_providers()


def get_device() -> str:
    return "CPU" if _why_no_gpu() else "GPU"


@dataclasses.dataclass
class Placement:
    """What the first usable provider asks for."""

    providers: dict[str, dict[str, str]]
    device: str = "cpu"
    precision: str = "fp32"
    shapes: dict[str, tiercel.Profile] = dataclasses.field(default_factory=dict)
    tune_for: dict[str, list[tuple[int, ...]]] = dataclasses.field(default_factory=dict)
    stream: int | None = None
    cache_directory: str | None = None
    engine_folder: str | None = None
    engine_prefix: str = ""


def choose_placement(providers: Providers | None, provider_options: Sequence[Mapping[Any, Any]] | None) -> Placement:
    if not providers:
        return Placement({name: {} for name in get_available_providers() if name != TENSORRT}, "auto")
    usable: dict[str, dict[str, str]] = {}
    for name, options in _pair_up(providers, provider_options):
        if name == CPU or name in get_available_providers():
            usable.setdefault(name, {str(key): str(value) for key, value in options.items()})
        else:
            reason = _why_no_gpu() if name in (CUDA, TENSORRT) else "Tiercel runs on NVIDIA's GPUs and on the CPU"
            warnings.warn(f"the provider '{name}' is not available, and is passed over: {reason}", stacklevel=4)
    usable.setdefault(CPU, {})
    first = next(iter(usable))
    return Placement(usable) if first == CPU else place_on_gpu(usable)


def place_on_gpu(providers: dict[str, dict[str, str]]) -> Placement:
    options = next(iter(providers.values()))

    def is_on(key: str, default: str = "0") -> bool:
        return options.get(key, default).lower() in ("1", "true")

    placement = Placement(
        providers, f"cuda:{options.get('device_id', 0)}", "tf32" if is_on("use_tf32", "1") else "fp32"
    )
    if is_on("trt_fp16_enable") or is_on("trt_bf16_enable"):
        placement.precision = "fp16" if is_on("trt_fp16_enable") else "bf16"
    if is_on("trt_int8_enable"):
        _log.warning("trt_int8_enable has no effect: the model keeps its own types")
    if options.get("trt_extra_plugin_lib_paths"):
        raise Unimplemented("Tiercel cannot load TensorRT's plugin libraries; see docs/plugins.md")
    if is_on("trt_engine_cache_enable"):
        placement.engine_folder = options.get("trt_engine_cache_path") or "."
        placement.engine_prefix = options.get("trt_engine_cache_prefix", "")
    if is_on("trt_timing_cache_enable"):
        placement.cache_directory = options.get("trt_timing_cache_path") or None
    placement.stream = int(options.get("user_compute_stream") or 0) or None
    profiles = _read_profiles(options)
    placement.shapes, placement.tune_for = merge_profiles(profiles), later_opts(profiles)
    return placement


def _pair_up(
    providers: Providers, provider_options: Sequence[Mapping[Any, Any]] | None
) -> list[tuple[str, Mapping[Any, Any]]]:
    if isinstance(providers, str):
        providers = [providers]
    if provider_options is None:
        return [(item, {}) if isinstance(item, str) else (item[0], item[1]) for item in providers]
    names = [item for item in providers if isinstance(item, str)]
    if not len(providers) == len(names) == len(provider_options):
        raise ValueError("with provider_options, give one provider's name for each of them")
    return list(zip(names, provider_options, strict=True))


def _read_profiles(options: Mapping[str, str]) -> list[dict[str, tiercel.Profile]]:
    """Each list is like "x:1x3x8x8,mask:1x8". A name that comes again starts another profile."""
    texts = [options.get(f"trt_profile_{which}_shapes", "") for which in ("min", "opt", "max")]
    lists: list[dict[str, list[tuple[int, ...]]]] = [{}, {}, {}]
    try:
        for text, shapes in zip(texts, lists, strict=True):
            for name, _, dims in (item.strip().rpartition(":") for item in text.split(",") if item.strip()):
                shapes.setdefault(name, []).append(tuple(map(int, dims.split("x"))))
        profiles: dict[int, dict[str, tiercel.Profile]] = {}
        for name in lists[0] | lists[1] | lists[2]:
            for number, triple in enumerate(zip(*(shapes.get(name, []) for shapes in lists), strict=True)):
                profiles.setdefault(number, {})[name] = tiercel.Profile(*triple)
    except ValueError:
        problem = (
            f"the trt_profile_*_shapes must be like 'x:1x3x8x8', and all three name the same inputs; they are {texts}"
        )
        raise InvalidArgument(problem) from None
    return list(profiles.values())
