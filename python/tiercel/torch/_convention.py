"""How a call's arguments become an engine's inputs, and its outputs the call's result."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

METADATA_KEY = "tiercel.torch"
TENSOR, NUMBER, CONSTANT = "tensor", "number", "constant"
_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)


def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], str]:
    """The tensors, and a text for all else in a call. That is empty where there are only tensors, by position."""
    if not kwargs:
        for arg in args:
            if not isinstance(arg, torch.Tensor):
                break
        else:
            return args, ""
    leaves, spec = pytree.tree_flatten((tuple(args), dict(sorted(kwargs.items()))))
    others = [repr(x) if isinstance(x, _PLAIN) else "Tensor" if torch.is_tensor(x) else str(type(x)) for x in leaves]
    return [leaf for leaf in leaves if torch.is_tensor(leaf)], f"{_outline(spec)} of {', '.join(others)}"


def _outline(spec: Any) -> str:
    if spec.is_leaf():
        return "*"
    children = (_outline(spec.child(position)) for position in range(spec.num_children))
    return f"{spec.type.__name__}{spec.context or ''}({', '.join(children)})"


@dataclasses.dataclass
class Convention:
    call: str
    """As `flatten` gives it."""
    leaves: list[tuple[str, Any]]
    """Those of the result, each with its kind and, for a constant, its value."""
    result: Any
    """The tree that holds them."""

    def to_result(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) == 1 and self.leaves[0][0] == TENSOR and self.result.is_leaf():
            return outputs[0]
        rest = iter(outputs)
        leaves = [
            value if kind == CONSTANT else next(rest).item() if kind == NUMBER else next(rest)
            for kind, value in self.leaves
        ]
        return pytree.tree_unflatten(leaves, self.result)

    def dumps(self) -> str:
        return json.dumps({"call": self.call, "leaves": self.leaves, "result": pytree.treespec_dumps(self.result)})

    @classmethod
    def loads(cls, text: str) -> Convention:
        stored = json.loads(text)
        return cls(stored["call"], list(map(tuple, stored["leaves"])), pytree.treespec_loads(stored["result"]))
