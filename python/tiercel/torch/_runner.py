"""Runs an engine on PyTorch's tensors."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import torch

import tiercel
from tiercel._errors import invalid
from tiercel._settled_run import run_and_wait

_MOST_SHAPES = 1024


class Runner:
    """Threads may share it."""

    def __init__(self, engine: tiercel.Engine) -> None:
        self.engine = engine
        self.device = torch.device(engine.device)
        self.is_on_gpu = self.device.type == "cuda"
        self.must_wait = True
        """A run that is waited for can be repaired where fp16 overflows, so the first on any weights is."""
        self._inputs = [(info.name, getattr(torch, info.dtype.name)) for info in engine.inputs]
        self._order = [info.name for info in engine.outputs]
        self._passed = {name: position for position, (name, _) in enumerate(self._inputs) if name in self._order}
        """The inputs that are given back as they are."""
        self._outputs = {x.name: getattr(torch, x.dtype.name) for x in engine.outputs if x.name not in self._passed}
        self._idle: collections.deque[tiercel.Context] = collections.deque()
        self._shapes: dict[object, dict[str, tuple[int, ...]]] = {}
        self._late: list[str] | None = list(self._outputs) if engine.describe()["compiled_at_first_use"] else None
        """The outputs whose shapes only a run can give."""

    def check(self, tensors: Sequence[Any]) -> None:
        """Their memory is bound by its address, so `run` relies on this."""
        for tensor, (name, dtype) in zip(tensors, self._inputs, strict=True):
            if tensor.dtype != dtype or tensor.device != self.device or tensor.layout != torch.strided:
                given = f"{tensor.dtype} on {tensor.device}"
                raise invalid(f"input '{name}' must be a dense tensor of {dtype} on {self.device}, not {given}")

    def run(self, tensors: Sequence[Any], key: object) -> list[Any]:
        """Queues a run on the current stream, and gives new tensors. Equal keys stand for equal shapes."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.engine.create_context()
        try:
            return self._run(context, tensors, key)
        finally:
            self._idle.append(context)

    def _run(self, context: tiercel.Context, tensors: Sequence[Any], key: object) -> list[Any]:
        native = context._native  # Each microsecond before the launch counts.
        dense = [tensor.contiguous() for tensor in tensors]
        for tensor, (name, _) in zip(dense, self._inputs, strict=True):
            native.set_shape(name, tensor.shape)
            native.bind_address(name, tensor.data_ptr())
        shapes = self._shapes.get(key)
        if shapes is None:
            shapes = self._learn_shapes(context, key)
        results = {}
        for name, shape in shapes.items():
            results[name] = result = torch.empty(shape, dtype=self._outputs[name], device=self.device)
            native.bind_address(name, result.data_ptr())

        stream = torch._C._cuda_getCurrentRawStream(self.device.index) if self.is_on_gpu else None
        if stream is not None and not self._late and (not self.must_wait or torch.cuda.is_current_stream_capturing()):
            native.enqueue_on_handle(stream)
        else:
            run_and_wait(context, stream)
            self.must_wait = False
        for name in self._late or ():
            output = context.output(name)
            results[name] = result = torch.empty(output.shape, dtype=self._outputs[name], device=self.device)
            target = tiercel.Tensor.from_address(result.data_ptr(), output.shape, output.dtype, output.device)
            tiercel.copy(target, output)
        return [results[name] if name in results else tensors[self._passed[name]] for name in self._order]

    def _learn_shapes(self, context: tiercel.Context, key: object) -> dict[str, tuple[int, ...]]:
        if self._late is None:
            self._late = [name for name in self._outputs if -1 in context.shape(name)]
        if len(self._shapes) >= _MOST_SHAPES:
            self._shapes.clear()
        shapes = self._shapes[key] = {name: context.shape(name) for name in self._outputs if name not in self._late}
        return shapes
