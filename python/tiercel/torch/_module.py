from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

import tiercel
from tiercel import _native
from tiercel._errors import invalid
from tiercel._sources import Path, Source
from tiercel.torch._convention import METADATA_KEY, Convention, flatten
from tiercel.torch._export import Exported, check_options, export
from tiercel.torch._function import Function, key_of, without_gradients
from tiercel.torch._runner import Runner


class CompiledModule(torch.nn.Module):  # type: ignore[misc]
    """What `compile` and `load` give. It is called as the original is, and threads may share it."""

    @property
    def engine(self) -> tiercel.Engine:
        """The one for the example inputs, with the weights as they are now."""
        raise NotImplementedError

    def save(self, path: Path) -> None:
        """Writes an engine file, which `tiercel.torch.load` and `tiercel.load` both open."""
        self._storable().save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        engine = self._storable()
        return _restore, (engine.serialize(), engine.device)

    def _storable(self) -> tiercel.Engine:
        engine = self.engine
        if METADATA_KEY not in engine.metadata:
            raise invalid("this module's result cannot be saved; make it of tensors, tuples, lists and dicts")
        return engine


def compile(
    module: torch.nn.Module,
    example_inputs: Any = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Any,
) -> CompiledModule:
    """Compiles a module for the device that it is on. The result follows later changes to the module's weights.

    What cannot be exported runs in PyTorch, with a warning. Calls with other shapes are compiled when they come.

    Args:
        example_inputs: The arguments of one call, or its only tensor. A dict holds keyword arguments.
        dynamic_shapes: As `torch.export.export` takes them.
        options: Those of `tiercel.build`: precision, fp32_nodes, calibrate, tolerance, threads, cache_directory and
            progress.
    """
    if not isinstance(module, torch.nn.Module):
        raise invalid(f"tiercel.torch.compile takes a torch.nn.Module, not a {type(module).__name__}")
    check_options(options)
    if isinstance(example_inputs, Mapping):
        example_inputs, example_kwargs = (), {**example_inputs, **(example_kwargs or {})}
    args = (example_inputs,) if torch.is_tensor(example_inputs) else tuple(example_inputs)
    return _Following(_ModuleSource(module, args, example_kwargs or {}, dynamic_shapes, options))


def load(engine: Source, *, device: Any = "auto", **options: Any) -> CompiledModule:
    """Opens what `CompiledModule.save` wrote, with the options of `tiercel.load`. Load only files that you trust."""
    return _Loaded(tiercel.load(engine, device=str(device), **options))


def _restore(engine: bytes, device: str) -> CompiledModule:
    return load(engine, device=device)


class _ModuleSource:
    _modules: list[Any]
    _children: list[Any]
    _modes: list[bool]
    _types: list[type]
    _latest: tuple[_native.DictWatch, dict[str, Any]] | None
    """The weights that a call last found, and what says whether they are still in place."""

    def __init__(
        self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: Any, options: Mapping[str, Any]
    ) -> None:
        self.module, self.example = module, (args, kwargs)
        self._dynamic_shapes, self._options = dynamic, options
        self._survey()

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.module(*args, **kwargs)

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exported:
        (tensors, call), (examples, example_call) = flatten(args, kwargs), flatten(*self.example)
        is_example = call == example_call and [x.shape for x in tensors] == [x.shape for x in examples]
        return export(self.module, args, kwargs, self._dynamic_shapes if is_example else None, self._options)

    def weights(self) -> dict[str, Any] | None:
        if (latest := self._latest) and latest[0].is_unchanged():
            return latest[1]
        # The watch comes first, so that it sees whatever another thread changes after the reading below.
        attributes = [(vars(module), key) for module in self._modules for key in ("training", "_modules")]
        watch = _native.DictWatch([*self._places, *attributes], list(map(_table_of_children, self._modules)))
        tensors = [table.get(key) for table, key in self._places]
        if (
            _children_of(self._modules) == self._children
            and list(map(_mode_of, self._modules)) == self._modes
            and list(map(type, tensors)) == self._types
        ):
            named = _by_name(self._names, tensors)
            self._latest = watch, named
            return named
        self._survey()
        return None

    def _survey(self) -> None:
        """Notes where each tensor is or may be kept, so that a call finds one that is new without a search."""
        named = list(self.module.named_modules(remove_duplicate=False))
        places = [
            (table, key, f"{prefix}.{key}" if prefix else key, value)
            for prefix, module in named
            for table in (module._parameters, module._buffers, vars(module))
            for key, value in table.items()
            if table is not vars(module) or torch.is_tensor(value)
        ]
        self._places = [(table, key) for table, key, *_ in places]
        self._names, self._types = [name for *_, name, _ in places], [type(value) for *_, value in places]
        self._modules = [module for _, module in named]
        self._children = _children_of(self._modules)
        self._modes = list(map(_mode_of, self._modules))
        self._latest = None


_mode_of = operator.attrgetter("training")
_table_of_children = operator.attrgetter("_modules")


def _children_of(modules: list[Any]) -> list[Any]:
    """In their order, which a Sequential runs them in."""
    return list(itertools.chain.from_iterable(map(dict.values, map(_table_of_children, modules))))


def _by_name(names: list[str], tensors: list[Any]) -> dict[str, Any]:
    return {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor is not None}


class _Following(CompiledModule):
    def __init__(self, source: _ModuleSource) -> None:
        super().__init__()
        self.module = source.module
        self.training = source.module.training
        self._source, self._function = source, Function()
        self._function.find(source, *source.example)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._source, args, kwargs)

    @property
    def engine(self) -> tiercel.Engine:
        while compiled := self._function.find(self._source, *self._source.example):
            if self._function.follow(compiled, self._source.weights(), compiled.watch.edition):
                return compiled.exported.engine
        raise tiercel.Error(tiercel.ErrorCode.unsupported, "this module runs in PyTorch, so it has no engine")


class _Loaded(CompiledModule):
    def __init__(self, engine: tiercel.Engine) -> None:
        super().__init__()
        if METADATA_KEY not in engine.metadata:
            raise invalid("this engine does not come from tiercel.torch.compile; open it with tiercel.load")
        self._convention, self._runner = Convention.loads(engine.metadata[METADATA_KEY]), Runner(engine)
        self._count = len(engine.inputs)
        self.training = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors, call = flatten(args, kwargs)
        if call != self._convention.call or len(tensors) != self._count:
            wanted = self._convention.call or f"{self._count} tensors by position"
            raise invalid(f"a loaded module must be called as its example was, with {wanted}")
        self._runner.check(tensors)
        outputs = self._runner.run(tensors, key_of(tensors, call))
        return self._convention.to_result(
            without_gradients(outputs, tensors, {}) if torch.is_grad_enabled() else outputs
        )

    @property
    def engine(self) -> tiercel.Engine:
        return self._runner.engine
