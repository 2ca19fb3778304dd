"""What an ONNX file declares, for scripts that ask. It needs no onnx package, and passes over the weights."""

from __future__ import annotations

import dataclasses
import functools
import mmap
import os
from collections.abc import Iterator

import tiercel


class _Message:
    """A protobuf message's fields, by their numbers in onnx.proto."""

    def __init__(self, data: memoryview) -> None:
        self._numbers: dict[int, int] = {}
        self._parts: dict[int, list[memoryview]] = {}
        position = 0
        while position < len(data):
            key, position = _varint(data, position)
            if key & 7 in (1, 5):
                position += 8 if key & 7 == 1 else 4
                continue
            value, position = _varint(data, position)
            if key & 7 == 0:
                self._numbers[key >> 3] = value - (value >> 63 << 64)
            else:
                self._parts.setdefault(key >> 3, []).append(data[position : position + value])
                position += value

    def has(self, field: int) -> bool:
        return field in self._parts or field in self._numbers

    def number(self, field: int, default: int = 0) -> int:
        return self._numbers.get(field, default)

    def texts(self, field: int) -> list[str]:
        return [str(part, "utf-8", "replace") for part in self._parts.get(field, ())]

    def text(self, field: int) -> str:
        return next(reversed(self.texts(field)), "")

    def messages(self, field: int) -> Iterator[_Message]:
        return map(_Message, self._parts.get(field, ()))

    def message(self, field: int) -> _Message:
        return _Message(self._parts[field][-1] if field in self._parts else memoryview(b""))


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 127) << (7 * count)
        if byte < 128:
            return value, position + count + 1
    raise tiercel.Error(tiercel.ErrorCode.invalid_model, "the model is damaged: it is not valid protobuf")


@dataclasses.dataclass(frozen=True)
class Declaration:
    name: str
    element_type: int
    shape: list[int | str | None] | None
    denotations: list[str]


@dataclasses.dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]


class OnnxFile:
    """Give it only a model that `tiercel.Network` has taken, whose errors say more."""

    def __init__(self, source: str | bytes) -> None:
        if isinstance(source, str):
            with open(source, "rb") as file:
                self.data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            self.data = memoryview(source)
        self._folder = os.path.dirname(source) if isinstance(source, str) else None
        model = _Message(self.data)
        self._graph = model.message(7)
        self.ir_version = model.number(1)
        self.producer_name, self.domain, self.description = model.text(2), model.text(4), model.text(6)
        self.version = model.number(5, 2**63 - 1)
        self.graph_name, self.graph_description = self._graph.text(2), self._graph.text(10)
        self.metadata = {entry.text(1): entry.text(2) for entry in model.messages(14)}
        self.inputs = list(map(_declaration, self._graph.messages(11)))
        self.outputs = list(map(_declaration, self._graph.messages(12)))

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return [Node(node.text(3), node.text(4), node.texts(1), node.texts(2)) for node in self._graph.messages(1)]

    def external_files(self) -> list[str]:
        entries = (entry for tensor in _tensors(self._graph) for entry in tensor.messages(13))
        locations = {entry.text(2) for entry in entries if entry.text(1) == "location"}
        return [] if self._folder is None else sorted(os.path.join(self._folder, name) for name in locations)


def _tensors(graph: _Message) -> Iterator[_Message]:
    yield from graph.messages(5)
    for attribute in (attribute for node in graph.messages(1) for attribute in node.messages(5)):
        yield from attribute.messages(5)
        for subgraph in attribute.messages(6):
            yield from _tensors(subgraph)


def _declaration(value: _Message) -> Declaration:
    tensor = value.message(2).message(1)
    dims = list(tensor.message(2).messages(1))
    shape: list[int | str | None] = [dim.number(1) if dim.number(1, -1) >= 0 else dim.text(2) or None for dim in dims]
    return Declaration(value.text(1), tensor.number(1), shape if tensor.has(2) else None, [dim.text(3) for dim in dims])
