from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import tiercel
from tiercel._arrays import DTYPES, Array, dtype_number
from tiercel._tensor import DEFAULT_STREAM, borrow, borrow_array
from tiercel.compat.onnxruntime._errors import InvalidArgument, translated

_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """Of one of NumPy's types, or of ONNX's number for one."""
    return DTYPES[element_type] if isinstance(element_type, int) else np.dtype(element_type)


def device_named(device_type: str, device_id: int | None) -> str:
    if device_type.lower() not in ("cpu", "cuda"):
        raise InvalidArgument(f"Tiercel has no device type '{device_type}'; use 'cpu' or 'cuda'")
    return "cpu" if device_type.lower() == "cpu" else f"cuda:{operator.index(device_id or 0)}"


@dataclasses.dataclass(frozen=True)
class OrtDevice:
    _type: str
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice(ort_device_name, device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return int(self._type != "cpu")


class OrtValue:
    """A dense tensor on the host or a GPU."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: tiercel.Tensor) -> None:
        self._tensor = tensor

    @classmethod
    @translated()
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the host it shares the array's memory."""
        tensor = tiercel.Tensor._adopt(borrow_array(np.asarray(numpy_obj, order="C")))
        device = device_named(device_type, device_id)
        return cls(tensor if device == "cpu" else tensor.to(device))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls.ortvalue_from_numpy(data.view(DTYPES[onnx_element_type]))

    @classmethod
    @translated()
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls(tiercel.Tensor(shape, to_dtype(element_type), device_named(device_type, device_id)))

    @classmethod
    @translated()
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(tiercel.Tensor._adopt(borrow(data, "the tensor", DEFAULT_STREAM)))

    def data_ptr(self) -> int:
        return self._tensor.address

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return type_name(self._tensor.dtype)

    def element_type(self) -> int:
        return dtype_number(self._tensor.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> Array:
        """On the host it shares the value's memory."""
        return np.asarray(self._tensor) if self._tensor.device == "cpu" else self._tensor.numpy()

    @translated()
    def update_inplace(self, data: Array | OrtValue) -> None:
        tiercel.copy(self._tensor, data._tensor if isinstance(data, OrtValue) else np.asarray(data, order="C"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy().astype(dtype or self._tensor.dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()
