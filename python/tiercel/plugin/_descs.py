"""Tensors as a plugin sees them while an engine is built."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from tiercel import _native
from tiercel._data_types import DataType, ElementType, TensorFormat, element_number, element_type
from tiercel.plugin._exprs import ExprLike, ShapeExpr, ShapeExprs, from_native, to_native

PackedDesc: TypeAlias = tuple[int, list[_native.ShapeExpr], int, list[_native.ShapeExpr], int, _native.Profile | None]
"""The type, the shape, the aliased input, a size tensor's expression, opt and bound, the layout, and the range."""


class Shape(list[int]):
    """Numbers, with -1 for a dynamic dimension. It equals a list or a tuple with the same ones."""

    def __init__(self, dims: Iterable[SupportsIndex] = ()) -> None:
        super().__init__(map(operator.index, dims))
        self._range: _native.Profile | None = None

    @property
    def is_dynamic(self) -> bool:
        return -1 in self

    def numel(self) -> int:
        if self.is_dynamic:
            raise ValueError(f"the shape {self} is dynamic; use its opt, or the tensor's shape_expr")
        return math.prod(self)

    @property
    def min(self) -> tuple[int, ...]:
        return tuple(self._range.min if self._range else self)

    @property
    def opt(self) -> tuple[int, ...]:
        """What the plugin is tuned for."""
        return tuple(self._range.opt if self._range else self)

    @property
    def max(self) -> tuple[int, ...]:
        """It has -1 where nothing bounds a dimension."""
        return tuple(self._range.max if self._range else self)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, tuple)) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = None

    def __repr__(self) -> str:
        return repr(tuple(self))


class TensorDesc:
    """A tensor's type and shape. Those that a plugin is given cannot be changed: `like` makes one that can."""

    def __init__(self, shape_expr: Iterable[ExprLike] = (), dtype: Any = DataType.FLOAT) -> None:
        self._shape_expr = ShapeExprs.from_tuple(shape_expr)
        self._dtype = element_number(dtype)
        self._format = TensorFormat.LINEAR
        self._range: _native.Profile | None = None
        self._input = -1
        self._aliased: TensorDesc | None = None

    @property
    def shape_expr(self) -> ShapeExprs:
        return self._shape_expr

    @shape_expr.setter
    def shape_expr(self, dims: Iterable[ExprLike]) -> None:
        self._check_is_mutable()
        self._shape_expr = ShapeExprs.from_tuple(dims)

    @property
    def dtype(self) -> ElementType:
        return element_type(self._dtype)

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._check_is_mutable()
        self._dtype = element_number(dtype)

    @property
    def ndim(self) -> int:
        return len(self._shape_expr)

    @property
    def has_shape(self) -> bool:
        """Whether `shape`, `format` and `scale` are known, as they are everywhere but in `register`."""
        return self._range is not None

    @property
    def shape(self) -> Shape:
        self._check_has_shape("shape")
        shape = Shape(dim.constant_value() if dim.is_constant else -1 for dim in self._shape_expr)
        shape._range = self._range
        return shape

    @property
    def format(self) -> TensorFormat:
        self._check_has_shape("format")
        return self._format

    @property
    def scale(self) -> float:
        """Always 1: an int8 tensor reaches a plugin as the integers that the model gives."""
        self._check_has_shape("scale")
        return 1.0

    def numel(self) -> int:
        return self.shape.numel()

    def like(self) -> TensorDesc:
        """A copy of the type and the shape, which may be changed."""
        return TensorDesc(self._shape_expr, self.dtype)

    def aliased(self) -> TensorDesc:
        """An output that shares this input's memory, for a plugin that works in place."""
        if self._input < 0:
            raise ValueError("only one of a plugin's inputs can be aliased")
        alias = self.like()
        alias._aliased = self
        alias._shape_expr._is_frozen = True
        return alias

    def get_aliased(self) -> TensorDesc | None:
        return self._aliased

    @property
    def is_aliased(self) -> bool:
        return self._aliased is not None

    @property
    def is_size_tensor(self) -> bool:
        return isinstance(self, SizeTensorDesc)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._shape_expr}, {self.dtype})"

    def _check_is_mutable(self) -> None:
        if self._shape_expr._is_frozen:
            raise ValueError("an input, an alias or a size tensor cannot be changed; change a copy from like()")

    def _check_has_shape(self, name: str) -> None:
        if not self.has_shape:
            raise ValueError(f"'{name}' is not known in a plugin's register function; shape_expr and dtype are")


class SizeTensorDesc(TensorDesc):
    """A scalar output that the plugin fills, and whose value is a dimension of other outputs."""

    def __init__(self, opt: ExprLike, upper_bound: ExprLike, dtype: Any = DataType.INT32) -> None:
        super().__init__((), dtype)
        if self.dtype not in (DataType.INT32, DataType.INT64):
            raise ValueError(f"a size tensor is int32 or int64, not {self.dtype}")
        self._shape_expr._is_frozen = True
        self._expr = from_native(_native.new_size())
        self.opt = ShapeExpr(opt)
        self.upper_bound = ShapeExpr(upper_bound)

    def expr(self) -> ShapeExpr:
        return self._expr


def from_shape_expr(shape_expr: Iterable[ExprLike], dtype: Any) -> TensorDesc:
    return TensorDesc(shape_expr, dtype)


def size_tensor(opt: ExprLike, upper_bound: ExprLike, dtype: Any = DataType.INT32) -> SizeTensorDesc:
    """For a size that depends on data. Memory follows `upper_bound`, and tuning `opt`."""
    return SizeTensorDesc(opt, upper_bound, dtype)


def unpack_descs(packed: Iterable[PackedDesc], inputs: Sequence[TensorDesc] | None = None) -> list[TensorDesc]:
    """The inputs, or, given those, the outputs."""
    descs: list[TensorDesc] = []
    for dtype, shape, alias, count, layout, limits in packed:
        desc = TensorDesc(map(from_native, shape), element_type(dtype))
        if count:
            desc = SizeTensorDesc(from_native(count[1]), from_native(count[2]), desc.dtype)
            desc._expr = from_native(count[0])
        desc._format, desc._range, desc._shape_expr._is_frozen = TensorFormat(layout), limits, True
        desc._input = len(descs) if inputs is None else -1
        desc._aliased = inputs[alias] if inputs and alias >= 0 else None
        descs.append(desc)
    return descs


def pack_desc(desc: object) -> tuple[object, ...]:
    if not isinstance(desc, TensorDesc):
        raise TypeError(f"register must return a TensorDesc for each output, not {desc!r}")
    count = (desc.expr(), desc.opt, desc.upper_bound) if isinstance(desc, SizeTensorDesc) else ()
    alias = -1 if desc._aliased is None else desc._aliased._input
    return desc._dtype, list(map(to_native, desc.shape_expr)), alias, list(map(to_native, count))
