"""The back end for torch.compile. Dynamo passes weights as arguments, and Tiercel's best kernels want constants."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tiercel.torch._export import Exported, NotExportable, check_options, export
from tiercel.torch._function import Function

_MOST_OWNERS = 128
"""Like modules share one graph, each with its own weights. More than this are not weights that stay."""


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Takes the options of `tiercel.torch.compile`. Each graph is compiled at its first call."""
    if mode is not None:
        warnings.warn(f"the mode '{mode}' has no effect: Tiercel always tunes, and runs one CUDA graph", stacklevel=2)
    check_options(options or {})
    if not any(_is_computed(node) for node in graph.graph.nodes):
        forward: Callable[..., Any] = graph.forward
        return forward
    return _Graph(graph, example_inputs, options or {}).run


def _value_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else None


def _is_computed(node: Any) -> bool:
    return node.op != "placeholder" and isinstance(_value_of(node), torch.Tensor)


class _Graph:
    """Sorts a graph's arguments into weights, sizes that the inputs give, and inputs."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.graph, self.options = graph, options
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        self.weights = {
            position: node.name
            for position, (node, example) in enumerate(zip(nodes, examples, strict=True))
            if isinstance(example, torch.nn.Parameter) or (torch.is_tensor(example) and "_buffers_" in node.name)
        }
        values = {position: _value_of(node) for position, node in enumerate(nodes) if position not in self.weights}
        axes = {
            str(size): (position, axis)
            for position, value in values.items()
            if torch.is_tensor(value)
            for axis, size in enumerate(value.shape)
        }
        self.sizes = {p: axes[str(x)] for p, x in values.items() if isinstance(x, torch.SymInt) and str(x) in axes}
        self.inputs = [position for position in values if position not in self.sizes]
        self.dynamic_axes = [_dynamic_axes(values[position]) for position in self.inputs]
        self.obstacle = _find_obstacle(graph, nodes)
        self._functions: dict[int, Function] = {}
        self._lock = threading.Lock()

    def run(self, *arguments: Any) -> Any:
        owner = arguments[next(iter(self.weights))] if self.weights else self
        function = self._functions.get(id(owner)) or self._add_function(owner)
        if function is None:
            return self.graph(*arguments)
        return function(_Call(self, arguments), [arguments[position] for position in self.inputs], {})

    def _add_function(self, owner: object) -> Function | None:
        with self._lock:
            if len(self._functions) >= _MOST_OWNERS:
                warnings.warn(
                    "Tiercel leaves this call to PyTorch, because its weights are new each time", stacklevel=2
                )
                return None
            weakref.finalize(owner, self._functions.pop, id(owner), None)
            return self._functions.setdefault(id(owner), Function())


def _dynamic_axes(value: Any) -> dict[int, Any] | None:
    sizes = value.shape if torch.is_tensor(value) else ()
    return {axis: torch.export.Dim.AUTO for axis, size in enumerate(sizes) if not isinstance(size, int)} or None


def _find_obstacle(graph: Any, placeholders: list[Any]) -> str | None:
    """What the code around a graph may rely on, and an engine does not give."""
    switches = [node.args[0] for node in graph.graph.nodes if node.target is torch._C._set_grad_enabled]
    if switches and switches[-1] != torch.is_grad_enabled():
        return "it turns gradients on or off for the code after it"
    (results,) = graph.graph.output_node().args
    given = {_value_of(node).untyped_storage()._cdata for node in placeholders if torch.is_tensor(_value_of(node))}
    if any(_value_of(node).untyped_storage()._cdata in given for node in results if torch.is_tensor(_value_of(node))):
        return "one of its results is a view of an input"
    return None


class _Call:
    """A graph with the weights of one call."""

    def __init__(self, graph: _Graph, arguments: Sequence[Any]) -> None:
        self._graph, self._arguments = graph, arguments

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._graph.graph(*self._arguments)

    def weights(self) -> dict[str, Any]:
        return {name: self._arguments[position] for position, name in self._graph.weights.items()}

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exported:
        graph = self._graph
        if graph.obstacle:
            raise NotExportable(graph.obstacle)
        dynamic_shapes = {"inputs": tuple(graph.dynamic_axes)} if any(graph.dynamic_axes) else None
        return export(_Frozen(graph, self.weights()), args, kwargs, dynamic_shapes, graph.options)


class _Frozen(torch.nn.Module):  # type: ignore[misc]
    """A graph as a module that holds its weights."""

    def __init__(self, graph: _Graph, weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.training = False
        self._parts, self.body = graph, graph.graph
        for name, weight in weights.items():
            self.register_buffer(name, weight.detach())

    def forward(self, *inputs: Any) -> Any:
        parts = self._parts
        arguments = dict(zip(parts.inputs, inputs, strict=True))
        arguments |= {position: getattr(self, name) for position, name in parts.weights.items()}
        arguments |= {position: arguments[owner].shape[axis] for position, (owner, axis) in parts.sizes.items()}
        return self.body(*(arguments[position] for position in sorted(arguments)))
