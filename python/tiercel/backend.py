"""Tiercel as an ONNX backend. It needs the `onnx` package.

>>> outputs = tiercel.backend.prepare(model, device="CUDA").run([array])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import tiercel

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """An engine with a context of its own. It has one user at a time."""

    def __init__(self, engine: tiercel.Engine) -> None:
        self.engine = engine
        self._context = engine.create_context()
        self._output_names = [output.name for output in engine.outputs]
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping by name, a sequence in the model's order, or one array.

        The result can be indexed by position or by name.
        """
        if kwargs:
            raise TypeError(f"run takes no options, but was given: {', '.join(kwargs)}")
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [info.name for info in self.engine.inputs]
            if len(arrays) != len(names):
                raise tiercel.Error(
                    tiercel.ErrorCode.invalid_argument, f"the model has the inputs {names}, but was given {len(arrays)}"
                )
            inputs = dict(zip(names, arrays, strict=True))
        results = self._context.infer({name: np.asarray(array) for name, array in inputs.items()})
        return self._outputs(*(results[name] for name in self._output_names))


class Backend(base.Backend):
    """Devices are named as in ONNX: "CPU", "CUDA", "CUDA:1". Other options go to `tiercel.build`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        return PreparedModel(tiercel.build(model.SerializeToString(), device=device.lower(), **kwargs))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to the newest that has the node's operator. `outputs_info` is not needed."""
        version = kwargs.pop("opset_version", None)
        if version is None:
            known = onnx.defs.has(node.op_type, node.domain)
            version = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            tiercel.find_device(device.lower())
        except tiercel.Error:
            return False
        return True


is_compatible = Backend.is_compatible
"""As in `Backend`."""
prepare = Backend.prepare
"""As in `Backend`."""
run_model = Backend.run_model
"""As in `Backend`."""
run_node = Backend.run_node
"""As in `Backend`."""
supports_device = Backend.supports_device
"""As in `Backend`."""
