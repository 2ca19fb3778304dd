"""The bodies of the Open Inference Protocol's HTTP form, with the binary tensor extension."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

import tiercel
from tiercel._arrays import Array, conform

HEADER_LENGTH = "Inference-Header-Content-Length"
OUT_OF_MEMORY = ("the server has too little memory for this request", 413)

_CODES = {"BOOL": "?", "FP16": "f2", "FP32": "f4", "FP64": "f8"} | {
    f"{kind}{8 * size}": f"{code}{size}" for kind, code in (("INT", "i"), ("UINT", "u")) for size in (1, 2, 4, 8)
}
_DATATYPES = {np.dtype(code): name for name, code in _CODES.items()} | {np.dtype(ml_dtypes.bfloat16): "BF16"}
_JSON_NAMES: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "a boolean",
}
_MOST_AXES = 32
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
"""JSON has no such numbers, so they travel as the strings that protobuf's JSON uses."""
_CHANGE_THE_ANSWER = ("classification", "sequence_id", "sequence_start", "sequence_end", "shared_memory_region")
"""Parameters are open, and the others, such as `priority` and `timeout`, leave the answer as it is."""

T = TypeVar("T")


class Refusal(Exception):
    """What the client is told in place of an answer."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


@dataclasses.dataclass
class InferRequest:
    id: str | None
    inputs: dict[str, Array]
    outputs: dict[str, bool]
    """The outputs to give, and whether each is binary."""


def datatype_of(info: tiercel.TensorInfo) -> str:
    if info.dtype not in _DATATYPES:
        cause = f"'{info.name}' has the type {info.dtype}, which the Open Inference Protocol lacks"
        raise tiercel.Error(tiercel.ErrorCode.unsupported, cause)
    return _DATATYPES[info.dtype]


def read_request(
    body: bytes, header_length: str | None, engine: tiercel.Engine, has_batch_axis: bool = False
) -> InferRequest:
    length = len(body) if header_length is None else parse_length(header_length, HEADER_LENGTH)
    if length == 0 and header_length is not None:
        return _read_raw(body, engine, has_batch_axis)
    if length > len(body):
        raise Refusal(f"{HEADER_LENGTH} is {length}, but the body has {len(body)} bytes")
    try:
        header = json.loads(body[:length])
    except (ValueError, RecursionError) as problem:
        raise Refusal(f"the request is not JSON: {problem}") from None

    infos = {info.name: info for info in engine.inputs}
    inputs: dict[str, Array] = {}
    rest = memoryview(body)[length:]
    for entry in _field(header, "inputs", list, "the request"):
        name = _known_name(entry, infos, inputs, "input")
        inputs[name], rest = _read_input(entry, infos[name], rest)
    if missing := [name for name in infos if name not in inputs]:
        raise Refusal(f"input '{missing[0]}' is missing")
    if rest:
        raise Refusal(f"the body has {len(rest)} bytes more than its inputs take")
    return InferRequest(_field(header, "id", str, "the request", "") or None, inputs, _read_outputs(header, engine))


def write_response(model: str, request: InferRequest, outputs: dict[str, Array]) -> tuple[bytes, list[bytes]]:
    """The JSON, and the binary tensors that follow it."""
    entries, blobs = [], []
    for name, is_binary in request.outputs.items():
        array = outputs[name]
        entry: dict[str, Any] = {"name": name, "datatype": _DATATYPES[array.dtype], "shape": array.shape}
        if is_binary:
            blobs.append(array.tobytes())
            entry["parameters"] = {"binary_data_size": array.nbytes}
        else:
            entry["data"] = _to_list(array.ravel())
        entries.append(entry)
    header = {"model_name": model, "model_version": "1", "outputs": entries}
    return json.dumps(header if request.id is None else {"id": request.id, **header}).encode(), blobs


def parse_length(text: str, header: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refusal(f"{header} is not a number of bytes")
    return int(text)


def _to_list(flat: Array) -> list[Any]:
    values: list[Any] = flat.tolist()
    for position in np.flatnonzero(~np.isfinite(flat)):
        values[position] = json.dumps(values[position])
    return values


def _read_raw(body: bytes, engine: tiercel.Engine, has_batch_axis: bool) -> InferRequest:
    """Triton's request with no JSON: the body is the only input, and its size gives the one open dimension."""
    if len(engine.inputs) != 1:
        raise Refusal(f"a raw binary request suits a model with one input, and this one has {len(engine.inputs)}")
    (info,) = engine.inputs
    shape = [1, *info.shape[1:]] if has_batch_axis else list(info.shape)
    if not info.has_rank or shape.count(-1) > 1:
        raise Refusal(
            f"a raw binary request cannot give the shape of input '{info.name}', which has several open sizes"
        )
    if -1 in shape:
        shape[shape.index(-1)] = len(body) // max(1, -math.prod(shape) * info.dtype.itemsize)
    entry = {"datatype": datatype_of(info), "shape": shape, "parameters": {"binary_data_size": len(body)}}
    array, _ = _read_input(entry, info, memoryview(body))
    return InferRequest(None, {info.name: array}, {output.name: True for output in engine.outputs})


def _field(entry: object, key: str, kind: type[T], owner: str, default: T | None = None) -> T:
    if not isinstance(entry, dict):
        raise Refusal(f"{owner} must be a JSON object")
    value = entry.get(key)
    if value is None and default is not None:
        return default
    if type(value) is not kind:
        raise Refusal(f"{owner} needs '{key}' as {_JSON_NAMES[kind]}")
    return value


def _known_name(entry: object, known: dict[str, Any], taken: dict[str, Any], side: str) -> str:
    name = _field(entry, "name", str, f"an {side}")
    if name not in known:
        raise Refusal(f"the model has no {side} {name[:200]!r}; its {side}s are {', '.join(map(repr, known))}")
    if name in taken:
        raise Refusal(f"{side} '{name}' is named twice")
    return name


def _parameters(entry: object, owner: str) -> dict[str, Any]:
    parameters = _field(entry, "parameters", dict, owner, {})
    if asked := [name for name in _CHANGE_THE_ANSWER if parameters.get(name)]:
        raise Refusal(f"the parameter {asked[0]!r} of {owner} is not supported")
    return parameters


def _read_input(entry: dict[str, Any], info: tiercel.TensorInfo, rest: memoryview) -> tuple[Array, memoryview]:
    owner = f"input '{info.name}'"
    if (datatype := _field(entry, "datatype", str, owner)) != datatype_of(info):
        raise Refusal(f"{owner} must have the datatype {datatype_of(info)}, not {datatype[:20]}")
    shape = _field(entry, "shape", list, owner)
    if len(shape) > _MOST_AXES or not all(type(dim) is int and 0 <= dim < 2**63 for dim in shape):
        raise Refusal(f"the shape of {owner} must be a list of sizes")
    # An empty tensor costs the client nothing, whatever its other sizes.
    if 0 in shape and math.prod(dim for dim in shape if dim) >= 2**31:
        raise Refusal(f"the shape {shape} of {owner} is too large", 413)
    count = math.prod(shape)

    parameters = _parameters(entry, owner)
    if "binary_data_size" not in parameters:
        flat = _read_numbers(_field(entry, "data", list, owner), info)
        if flat.size != count:
            raise Refusal(f"{owner} has {flat.size} values, but its shape {shape} needs {count}")
        return flat.reshape(shape), rest
    size = _field(parameters, "binary_data_size", int, owner)
    if "data" in entry:
        raise Refusal(f"{owner} has both 'data' and binary data")
    if size != count * info.dtype.itemsize:
        raise Refusal(f"{owner} has {size} bytes, but its shape {shape} needs {count * info.dtype.itemsize}")
    if size > len(rest):
        raise Refusal(f"the body ends inside {owner}")
    flat = np.frombuffer(rest[:size], np.uint8)
    return (flat != 0 if info.dtype == bool else flat.view(info.dtype)).reshape(shape), rest[size:]


def _read_numbers(data: list[Any], info: tiercel.TensorInfo) -> Array:
    # NumPy would take a mixture of small and very large integers for floats.
    if info.dtype == np.uint64 and all(type(value) is int and 0 <= value < 2**64 for value in data):
        return np.array(data, np.uint64)
    while data and all(type(row) is list for row in data):
        data = [value for row in data for value in row]
    # Left to NumPy, one long string would make every element that long.
    if not all(type(value) in (int, float, bool) for value in data):
        data = [_NOT_FINITE.get(value) if type(value) is str else value for value in data]
        if not all(type(value) in (int, float, bool) for value in data):
            raise Refusal(f"the data of input '{info.name}' must be numbers")
    try:
        return conform(info.name, data, info.dtype)
    except tiercel.Error as error:
        raise Refusal(str(error)) from None


def _read_outputs(header: dict[str, Any], engine: tiercel.Engine) -> dict[str, bool]:
    parameters = _parameters(header, "the request")
    is_binary = _field(parameters, "binary_data_output", bool, "the request", False)
    every = {info.name: is_binary for info in engine.outputs}
    chosen: dict[str, bool] = {}
    for entry in _field(header, "outputs", list, "the request", []):
        name = _known_name(entry, every, chosen, "output")
        owner = f"output '{name}'"
        chosen[name] = _field(_parameters(entry, owner), "binary_data", bool, owner, is_binary)
    return chosen or every
