"""Operators of your own, with the interface of `tensorrt.plugin`.

>>> @register("demo::add_one")
... def describe(x: TensorDesc) -> TensorDesc:
...     return x.like()
>>> @impl("demo::add_one")
... def run(x: Tensor, outputs: tuple[Tensor], stream: int) -> None:
...     np.add(x, 1, out=np.asarray(outputs[0]))
"""

from tiercel._data_types import DataType, TensorFormat
from tiercel.plugin._descs import Shape, SizeTensorDesc, TensorDesc, from_shape_expr, size_tensor
from tiercel.plugin._exprs import KernelLaunchParams, ShapeExpr, ShapeExprs, SymInt32, SymIntExprs, cdiv, max, min
from tiercel.plugin._registry import aot_impl, autotune, impl, load, op, register, registered, unregister, workspace
from tiercel.plugin._tensor import Tensor
from tiercel.plugin._tuning import AutoTuneCombination

SymExpr = SymIntExpr = ShapeExpr
SymExprs = ShapeExprs
"""TensorRT's other name for `ShapeExprs`."""

__all__ = [
    "AutoTuneCombination",
    "DataType",
    "KernelLaunchParams",
    "Shape",
    "ShapeExpr",
    "ShapeExprs",
    "SizeTensorDesc",
    "SymExpr",
    "SymExprs",
    "SymInt32",
    "SymIntExpr",
    "SymIntExprs",
    "Tensor",
    "TensorDesc",
    "TensorFormat",
    "aot_impl",
    "autotune",
    "cdiv",
    "from_shape_expr",
    "impl",
    "load",
    "max",
    "min",
    "op",
    "register",
    "registered",
    "size_tensor",
    "unregister",
    "workspace",
]
