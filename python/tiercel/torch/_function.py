"""What both doors share: finding the engine for a call, and keeping it true to the weights."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch

import tiercel
from tiercel.torch._convention import flatten
from tiercel.torch._export import Exported, NotExportable, is_plain
from tiercel.torch._runner import Runner
from tiercel.torch._weights import WeightWatch

MOST_ENGINES = 8
"""For one set of weights. Beyond this, compiling for each new shape would cost more than it gains."""
_MOST_KEYS = 4096
_NO_GRADIENTS = (
    "Tiercel runs inference only, and gives no gradients; call it under torch.no_grad(), and train the original module"
)


class Source(Protocol):
    """The code and the weights that engines are made from."""

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exported: ...
    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...
    def weights(self) -> Mapping[str, Any] | None:
        """By name. None where more has changed than their values, so that every engine is out of date."""


class _Outdated(Exception):
    """No refit can follow this change."""


class Compiled:
    """One export, with its engine."""

    def __init__(self, exported: Exported, weights: Mapping[str, Any]) -> None:
        self.exported, self.runner = exported, Runner(exported.engine)
        self._kinds = _kinds_of(weights)
        self.watch = WeightWatch(list(weights.values()))

    def is_current(self, weights: Mapping[str, Any], edition: int) -> bool:
        """Whether a run that began at that edition of the watch had these weights. If not, the next one has."""
        tensors = list(weights.values())
        if not self.watch.is_undisturbed(tensors):
            names = list(weights)
            self.watch.update(tensors, lambda changed: self._refit([names[position] for position in changed], weights))
        return self.watch.edition == edition

    def _refit(self, names: list[str], weights: Mapping[str, Any]) -> None:
        names = [name for name in names if name not in self.exported.unused]
        if not self.exported.initializers.issuperset(names) or _kinds_of(weights) != self._kinds:
            raise _Outdated
        if names:
            self.exported.engine.refit({name: weights[name].detach().contiguous() for name in names})
            self.runner.must_wait = True


class Function:
    def __init__(self) -> None:
        self.engines: list[tuple[object, Compiled]] = []
        """Each with the kind of call that it was exported for."""
        self._by_key: dict[object, Compiled | None] = {}
        self._refused: set[object] = set()
        self._lock = threading.RLock()

    def __call__(self, source: Source, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensors, call = flatten(args, kwargs)
        key = key_of(tensors, call)
        while True:
            compiled = self._by_key.get(key) or self.find(source, args, kwargs)
            if compiled is None:
                return source.run(args, kwargs)
            runner, edition = compiled.runner, compiled.watch.edition
            # On a GPU the weights are checked while it works, and a run on old ones is thrown away.
            outputs = runner.run(tensors, key) if runner.is_on_gpu and not runner.must_wait else None
            weights = source.weights()
            if self.follow(compiled, weights, edition) and weights is not None:
                outputs = outputs or runner.run(tensors, key)
                if torch.is_grad_enabled():
                    outputs = without_gradients(outputs, tensors, weights)
                return compiled.exported.convention.to_result(outputs)

    def follow(self, compiled: Compiled, weights: Mapping[str, Any] | None, edition: int) -> bool:
        """As `Compiled.is_current`, but it drops the engines that cannot be refitted."""
        try:
            if weights is not None:
                return compiled.is_current(weights, edition)
        except _Outdated:
            pass
        self.clear()
        return False

    def clear(self) -> None:
        with self._lock:
            self.engines, self._by_key, self._refused = [], {}, set()

    def find(self, source: Source, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Compiled | None:
        """Compiles the call if it must. None where it stays in PyTorch."""
        tensors, call = flatten(args, kwargs)
        key, kind = key_of(tensors, call), (call, _autocast(), *[(x.ndim, x.dtype, x.device) for x in tensors])
        with self._lock:
            while (weights := source.weights()) is None:
                self.clear()
            if len(self._by_key) > _MOST_KEYS:
                self._by_key.clear()
            if key not in self._by_key:
                fitting = (x for other, x in self.engines if other == kind and x.exported.accepts(args, kwargs))
                self._by_key[key] = next(fitting, None) or self._add(kind, lambda: source.export(args, kwargs), weights)
            return self._by_key[key]

    def _add(self, kind: object, export: Callable[[], Exported], weights: Mapping[str, Any]) -> Compiled | None:
        if kind in self._refused:
            return None
        try:
            if len(self.engines) >= MOST_ENGINES:
                raise NotExportable(f"it has been compiled for {MOST_ENGINES} shapes already; declare dynamic ones")
            if odd := [name for name, weight in weights.items() if not is_plain(weight)]:
                raise NotExportable(f"its weight '{odd[0]}' is not a plain, dense tensor")
            self.engines.append((kind, Compiled(export(), weights)))
        except NotExportable as reason:
            self._refused.add(kind)
            warnings.warn(f"Tiercel leaves this call to PyTorch, because {reason}", stacklevel=2)
            return None
        return self.engines[-1][1]


def key_of(tensors: Sequence[Any], call: str) -> object:
    return call, _autocast(), *[(x.shape, x.dtype, x.device) for x in tensors]


def _autocast() -> object:
    if not torch._C._is_any_autocast_enabled():
        return None
    return tuple(torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda"))


def _kinds_of(weights: Mapping[str, Any]) -> list[object]:
    """With the first name of each, since an export keeps one initializer for weights that are tied."""
    first_names: dict[int, str] = {}
    return [(x.shape, x.dtype, x.device, first_names.setdefault(id(x), name)) for name, x in weights.items()]


class _RefuseBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, _cause: Any, outputs: list[Any]) -> tuple[Any, ...]:
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> None:
        raise tiercel.Error(tiercel.ErrorCode.unsupported, _NO_GRADIENTS)


def without_gradients(outputs: list[Any], inputs: Sequence[Any], weights: Mapping[str, Any]) -> list[Any]:
    """An input that asks for a gradient is an error. Weights ask by default, so for them `backward` is."""
    if any(x.requires_grad and x.is_leaf and not isinstance(x, torch.nn.Parameter) for x in inputs):
        raise tiercel.Error(tiercel.ErrorCode.unsupported, _NO_GRADIENTS)
    cause = next((x for x in (*inputs, *weights.values()) if x.requires_grad), None)
    return outputs if cause is None else list(_RefuseBackward.apply(cause, outputs))
