from __future__ import annotations

import operator

import numpy as np

from tiercel import _native
from tiercel._tensor import Tensor, TensorLike, borrow


class WorkingMemory:
    """Memory for the tensors between kernels, which contexts of any engines on its device can share.

    Their runs then take turns, whatever their streams and threads.
    """

    __slots__ = ("_native",)

    def __init__(self, nbytes: int, device: str) -> None:
        """`Engine.working_bytes` says how much an engine needs."""
        self._native = _native.WorkingMemory(Tensor((operator.index(nbytes),), np.uint8, device)._native)

    @classmethod
    def from_tensor(cls, tensor: TensorLike) -> WorkingMemory:
        """The memory of any tensor, such as one of PyTorch's, which is kept alive and overwritten."""
        memory = cls.__new__(cls)
        memory._native = _native.WorkingMemory(borrow(tensor, "the working memory"))
        return memory
