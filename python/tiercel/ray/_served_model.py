from __future__ import annotations

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

import tiercel
from tiercel._arrays import Array
from tiercel._errors import invalid
from tiercel.ray._engines import can_join_rows, refuse_state, row_limits
from tiercel.ray._protocol import OUT_OF_MEMORY, Refusal, datatype_of

Tensors: TypeAlias = dict[str, Array]


class ServedModel:
    """One engine in one replica. It runs on a thread of its own, so that requests are read meanwhile."""

    def __init__(self, name: str, engine: tiercel.Engine, max_batch: int, independent_rows: bool = False) -> None:
        refuse_state(engine)
        self.name = name
        self.engine = engine
        self._context = engine.create_context()
        self._thread = ThreadPoolExecutor(1, f"tiercel-{name}")
        self._most_rows = 0
        self._joins = False
        if max_batch > 1:
            fewest, most = row_limits(engine)
            if fewest == most:
                raise invalid(
                    f"'{name}' takes exactly {most} rows, so it cannot batch; build it with a dynamic first axis"
                )
            self._most_rows = min(most, max_batch)
            self._joins = can_join_rows(engine, f"model '{name}'", independent_rows)
        self.metadata = {
            "name": name,
            "versions": ["1"],
            "platform": "tiercel",
            "inputs": list(map(_metadata_of, engine.inputs)),
            "outputs": list(map(_metadata_of, engine.outputs)),
        }

    @property
    def has_batch_axis(self) -> bool:
        return self._most_rows > 0

    def config(self) -> dict[str, Any]:
        """As Triton gives it: where requests are batched, the shapes leave that axis out."""

        def describe(info: tiercel.TensorInfo) -> dict[str, Any]:
            dims = info.shape[1:] if self._most_rows else info.shape
            return {"name": info.name, "data_type": f"TYPE_{datatype_of(info)}", "dims": dims}

        sides = {"input": list(map(describe, self.engine.inputs)), "output": list(map(describe, self.engine.outputs))}
        return {"name": self.name, "platform": "tiercel", "max_batch_size": self._most_rows, **sides}

    async def run(self, requests: list[Tensors]) -> list[Tensors | Refusal]:
        """A request's failure is its own result, and touches no other."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, requests)

    def _run(self, requests: list[Tensors]) -> list[Tensors | Refusal]:
        results: dict[int, Tensors | Refusal] = {}
        for group in self._group(requests):
            members = [requests[number] for number in group]
            together = self._run_together(members) if len(members) > 1 else None
            results.update(zip(group, together or map(self._run_alone, members), strict=True))
        return [results[number] for number in range(len(requests))]

    def _group(self, requests: list[Tensors]) -> Iterator[list[int]]:
        """Requests that differ only in their numbers of rows, as many as fit in one run."""
        groups: dict[object, tuple[list[int], int]] = {}
        for number, request in enumerate(requests):
            rows = _rows_of(request)
            if not self._joins or not 0 < rows < self._most_rows:
                yield [number]
                continue
            shapes = tuple(request[name].shape[1:] for name in sorted(request))
            group, total = groups.get(shapes, ([], 0))
            if total + rows > self._most_rows:
                yield group
                group, total = [], 0
            groups[shapes] = ([*group, number], total + rows)
        yield from (group for group, _ in groups.values())

    def _run_together(self, requests: list[Tensors]) -> list[Tensors] | None:
        ends = np.cumsum([_rows_of(request) for request in requests])
        try:
            outputs = self._context.infer({name: np.concatenate([x[name] for x in requests]) for name in requests[0]})
        except (tiercel.Error, MemoryError):
            return None
        if any(output.shape[:1] != (ends[-1],) for output in outputs.values()):
            return None
        parts = zip(*(np.split(output, ends[:-1]) for output in outputs.values()), strict=True)
        return [dict(zip(outputs, part, strict=True)) for part in parts]

    def _run_alone(self, request: Tensors) -> Tensors | Refusal:
        try:
            return self._context.infer(request)
        except tiercel.Error as error:
            return Refusal(str(error), _STATUSES.get(error.code, 500))
        except MemoryError:
            return Refusal(*OUT_OF_MEMORY)


_STATUSES = {
    tiercel.ErrorCode.invalid_argument: 400,
    # These two come from compiling for a request's shapes or values.
    tiercel.ErrorCode.invalid_model: 400,
    tiercel.ErrorCode.unsupported: 400,
    tiercel.ErrorCode.out_of_memory: 413,
}


def _rows_of(request: Tensors) -> int:
    """Zero where the inputs disagree."""
    counts = {array.shape[0] if array.ndim else 0 for array in request.values()}
    return counts.pop() if len(counts) == 1 else 0


def _metadata_of(info: tiercel.TensorInfo) -> dict[str, Any]:
    return {"name": info.name, "datatype": datatype_of(info), "shape": info.shape}
