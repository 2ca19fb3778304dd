"""From a module and one call of it to an engine, through PyTorch's ONNX exporter."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import graph_signature
from torch.utils import _pytree as pytree

import tiercel
from tiercel.torch._convention import CONSTANT, METADATA_KEY, NUMBER, TENSOR, Convention, flatten

BUILD_OPTIONS = ("precision", "fp32_nodes", "calibrate", "tolerance", "threads", "cache_directory", "progress")


class NotExportable(Exception):
    """Why a call must stay in PyTorch."""


@dataclasses.dataclass
class Exported:
    engine: tiercel.Engine
    convention: Convention
    ranges: list[list[tuple[int, float]]]
    """For each axis of each input, the least and the greatest size that the export holds for."""
    guards: Callable[..., object] | None
    """Takes a call's leaves, and raises where their sizes break another assumption of the export."""
    initializers: set[str]
    """The weights that a refit can replace."""
    unused: set[str]

    def accepts(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Of a call that differs from the exported one at most in its sizes."""
        for tensor, ranges in zip(flatten(args, kwargs)[0], self.ranges, strict=True):
            if not all(least <= size <= most for size, (least, most) in zip(tensor.shape, ranges, strict=True)):
                return False
        try:
            if self.guards is not None:
                self.guards(*pytree.tree_leaves((args, dict(sorted(kwargs.items())))))
        except AssertionError:
            return False
        return True


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in BUILD_OPTIONS]:
        raise TypeError(f"Tiercel has no option '{unknown[0]}' for PyTorch; it has {', '.join(BUILD_OPTIONS)}")
    if missing := [name for name in ("onnx", "onnxscript") if importlib.util.find_spec(name) is None]:
        problem = f"PyTorch's ONNX exporter needs {' and '.join(missing)}; run `pip install tiercel[torch]`"
        raise tiercel.Error(tiercel.ErrorCode.unavailable, problem)


def is_plain(tensor: Any) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not is_special


def export(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any, options: Mapping[str, Any]
) -> Exported:
    tensors, call = flatten(args, kwargs)
    devices = {tensor.device for tensor in (*tensors, *module.parameters())}
    if len(devices) != 1 or (device := devices.pop()).type not in ("cpu", "cuda"):
        raise NotExportable("its tensors are not all on the CPU, or all on one NVIDIA GPU")
    if not all(is_plain(x) and not x.is_complex() for x in tensors):
        raise NotExportable("one of its inputs is not a plain, dense tensor of real numbers")
    # The exporter would take one tensor that is passed twice for one input.
    args, kwargs = pytree.tree_map_only(
        torch.Tensor,
        lambda x: x.detach().clone(memory_format=torch.contiguous_format),
        (tuple(args), dict(sorted(kwargs.items()))),
    )
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
            # Unoptimised, each weight stays an initializer under its own name, and Tiercel folds them itself.
            exported = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
    except Exception as error:
        raise NotExportable(f"the exporter failed: {_first_cause(error)}") from error

    inputs, outputs = _user_values(program)
    _require_no_side_effects(exported.exported_program, inputs, outputs, device)
    convention = Convention(call, list(map(_describe_leaf, outputs)), program.call_spec.out_spec)
    with contextlib.suppress(NotImplementedError, TypeError):  # Such a result can be given, but not saved.
        exported.model.metadata_props[METADATA_KEY] = convention.dumps()
    ranges = [[_range_of(size) for size in value.shape] for value in inputs]
    profiles = {
        port.name: ([least for least, _ in axes], tensor.shape, [most for _, most in axes])
        for port, tensor, axes in zip(exported.model.graph.inputs, tensors, ranges, strict=False)
        if all(most < float("inf") for _, most in axes)
    }
    engine = _build(exported, device=str(device), shapes=profiles, **options)
    _require_same_types(engine, inputs, outputs)

    lifted = [spec for spec in program.graph_signature.input_specs if spec.target is not None]
    read = {node.name for node in program.graph.nodes if node.op == "placeholder" and node.users}
    used = {spec.target for spec in lifted if spec.arg.name in read}
    initializers = {info.name for info in engine.weights}
    guards = getattr(program.module(), "_guards_fn", None) if dynamic_shapes else None
    unused = {spec.target for spec in lifted} - used
    return Exported(engine, convention, ranges, guards, used if used <= initializers else set(), unused)


def _build(exported: Any, **options: Any) -> tiercel.Engine:
    with tempfile.TemporaryDirectory() as folder:
        exported.save(Path(folder, "module.onnx"))
        try:
            return tiercel.build(Path(folder, "module.onnx"), **options)
        except tiercel.Error as error:
            if error.code not in (tiercel.ErrorCode.unsupported, tiercel.ErrorCode.invalid_model):
                raise
            raise NotExportable(str(error).replace(f"{folder}/", "")) from error


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def _user_values(program: Any) -> tuple[list[Any], list[Any]]:
    """The fake tensors that the caller gives, and the tensors and numbers that it gets."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    signature = program.graph_signature
    given = (spec.arg for spec in signature.input_specs if spec.kind == graph_signature.InputKind.USER_INPUT)
    results = (spec.arg for spec in signature.output_specs if spec.kind == graph_signature.OutputKind.USER_OUTPUT)
    return (
        [values[arg.name] for arg in given if isinstance(arg, graph_signature.TensorArgument)],
        [arg if isinstance(arg, graph_signature.ConstantArgument) else values[arg.name] for arg in results],
    )


def _describe_leaf(value: Any) -> tuple[str, Any]:
    if isinstance(value, graph_signature.ConstantArgument):
        return CONSTANT, value.value
    return TENSOR if torch.is_tensor(value) else NUMBER, None


def _require_no_side_effects(functional: Any, inputs: list[Any], outputs: list[Any], device: Any) -> None:
    for spec in functional.graph_signature.output_specs:
        if spec.kind != graph_signature.OutputKind.USER_OUTPUT:
            hint = "" if spec.kind == graph_signature.OutputKind.USER_INPUT_MUTATION else "; is it in training mode?"
            raise NotExportable(f"it changes '{spec.target}' in place{hint}")
    if any(value.device != device for value in (*inputs, *outputs) if torch.is_tensor(value)):
        raise NotExportable("it moves its result to another device")


def _require_same_types(engine: tiercel.Engine, inputs: list[Any], outputs: list[Any]) -> None:
    computed = [value for value in outputs if not isinstance(value, graph_signature.ConstantArgument)]
    for infos, values in ((engine.inputs, inputs), (engine.outputs, computed)):
        if len(infos) != len(values) or any(
            torch.is_tensor(value) and getattr(torch, info.dtype.name, None) != value.dtype
            for info, value in zip(infos, values, strict=True)
        ):
            raise NotExportable("its ONNX form has inputs or outputs of other types")


def _range_of(size: Any) -> tuple[int, float]:
    if isinstance(size, int):
        return size, size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    most = float(bounds.upper)
    # The exporter reasons from 2 up, and by its convention the result holds for 1 too.
    return 1 if bounds.lower <= 2 else int(bounds.lower), int(most) if most < 2**31 else float("inf")
