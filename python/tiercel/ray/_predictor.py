from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tiercel._arrays import Array
from tiercel._errors import invalid
from tiercel.ray._engines import Source, can_join_rows, open_engine, refuse_state, row_limits


class Predictor:
    """Runs an engine over a data set, as the class given to Ray Data's `map_batches`.

    A row is one position along the first axis of every input and output. Batches are cut, or padded, to the sizes that
    the engine takes, and rows of different shapes run apart. Where the model's graph does not prove that rows
    leave each other alone, each runs by itself. An engine with state is refused.

    Args:
        engine: An engine or an ONNX model, as bytes or as a path that every node has.
        columns: By input, the column that feeds it. The default is the column of the same name.
        keep: The columns to pass on beside the outputs. The default is all that feed no input.
        independent_rows: Your word that rows do not affect each other, where the graph does not prove it.
        options: For `tiercel.build` or `tiercel.load`.
    """

    def __init__(
        self,
        engine: Source,
        *,
        columns: Mapping[str, str] | None = None,
        keep: Iterable[str] | None = None,
        independent_rows: bool = False,
        device: str = "auto",
        **options: Any,
    ) -> None:
        self._engine = open_engine(engine, device, options)
        refuse_state(self._engine)
        self._context = self._engine.create_context()
        self._fewest, self._most = row_limits(self._engine)
        if self._most > 1 and not can_join_rows(self._engine, "the model", independent_rows):
            self._most = 1
        names = [info.name for info in self._engine.inputs]
        if unknown := sorted(set(columns or {}) - set(names)):
            raise invalid(f"the engine has no input {unknown[0]!r}; its inputs are {', '.join(map(repr, names))}")
        self._columns = {name: name for name in names} | dict(columns or {})
        self._keep = None if keep is None else [keep] if isinstance(keep, str) else list(keep)

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        fed = set(self._columns.values())
        kept = [column for column in batch if column not in fed] if self._keep is None else self._keep
        for column in (*fed, *kept):
            if column not in batch:
                raise invalid(f"the data has no column {column!r}; its columns are {', '.join(map(repr, batch))}")
        for info in self._engine.outputs:
            if info.name in kept:
                raise invalid(f"the output {info.name!r} would replace a column; leave that out with `keep`")

        inputs = {name: np.asarray(batch[column]) for name, column in self._columns.items()}
        runs = [(rows, self._run(inputs, rows)) for rows in self._split(inputs)]
        outputs = {
            info.name: _join([(rows, results[info.name]) for rows, results in runs], info.dtype)
            for info in self._engine.outputs
        }
        return {column: batch[column] for column in kept} | outputs

    def _split(self, inputs: dict[str, Array]) -> Iterator[list[int]]:
        """The rows of each run."""
        ragged = [column for column in inputs.values() if column.dtype == object]
        groups: dict[object, list[int]] = {}
        for row in range(len(next(iter(inputs.values())))):
            groups.setdefault(tuple(np.shape(column[row]) for column in ragged), []).append(row)
        for rows in groups.values():
            yield from (rows[start : start + self._most] for start in range(0, len(rows), self._most))

    def _run(self, inputs: dict[str, Array], rows: list[int]) -> dict[str, Array]:
        padded = rows + rows[-1:] * (self._fewest - len(rows))
        outputs = self._context.infer({name: _take(column, padded) for name, column in inputs.items()})
        for name, output in outputs.items():
            if output.shape[:1] != (len(padded),):
                raise invalid(
                    f"output '{name}' has the shape {list(output.shape)}, and not one row for each of {len(padded)}"
                )
        return {name: output[: len(rows)] for name, output in outputs.items()}


def _take(column: Array, rows: list[int]) -> Array:
    if column.dtype == object:
        return np.stack([column[row] for row in rows])
    is_run = rows[-1] - rows[0] + 1 == len(rows) == len(set(rows))
    return column[rows[0] : rows[-1] + 1] if is_run else column[rows]


def _join(parts: list[tuple[list[int], Array]], dtype: np.dtype[Any]) -> Array:
    """Puts rows back in their order. Rows of different shapes make an array of arrays, as Ray Data expects."""
    if len(parts) == 1:
        return parts[0][1]
    count = sum(len(rows) for rows, _ in parts)
    shapes = {part.shape[1:] for _, part in parts}
    joined = np.empty(count, object) if len(shapes) > 1 else np.empty((count, *next(iter(shapes), ())), dtype)
    for rows, part in parts:
        for row, value in zip(rows, part, strict=True):
            joined[row] = value
    return joined
