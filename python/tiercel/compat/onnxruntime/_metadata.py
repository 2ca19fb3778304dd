"""What a session says of its model."""

from __future__ import annotations

import dataclasses

import tiercel
from tiercel._arrays import DTYPES
from tiercel.compat._onnx_file import Declaration, OnnxFile
from tiercel.compat.onnxruntime._values import type_name


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(file: OnnxFile) -> ModelMetadata:
    texts = (file.producer_name, file.graph_name, file.domain, file.description, file.graph_description)
    return ModelMetadata(*texts, file.version, file.metadata)


@dataclasses.dataclass(frozen=True, repr=False)
class NodeArg:
    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A dynamic dimension is its name, or None."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name='{self.name}', type='{self.type}', shape={self.shape})"


def describe_input(declared: Declaration) -> NodeArg:
    return NodeArg(declared.name, type_name(DTYPES[declared.element_type]), tuple(declared.shape or ()))


def describe_output(declared: Declaration, computed: tiercel.TensorInfo) -> NodeArg:
    """What the model leaves open comes from the engine."""
    shape = declared.shape
    if computed.has_rank:
        names = shape if shape is not None and len(shape) == len(computed.shape) else [None] * len(computed.shape)
        shape = [name if size < 0 else size for name, size in zip(names, computed.shape, strict=True)]
    return NodeArg(declared.name, type_name(computed.dtype), tuple(shape or ()))
