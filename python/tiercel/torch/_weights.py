"""Finds out, cheaply enough for every call, whether weights have changed since an engine took them."""

from __future__ import annotations

import functools
import operator
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tiercel import _native
from tiercel.torch._export import is_plain

_address_of = torch._C._data_address
_is_marked = torch._C._is_cow_tensor
_version_of = operator.attrgetter("_version")
_SAMPLES = 256


class _Marks:
    """A tensor's version misses writes through `.data`, and some by PyTorch's own kernels.

    Copy-on-write storage that has no other owner notices them all, and is not copied: any access that could write only
    clears the mark. Each marking gets a number, so that one watch cannot hide a write from another.
    """

    lock = threading.RLock()
    count = 0

    @classmethod
    def renew(cls, tensor: Any) -> int | None:
        """None for memory that PyTorch did not allocate, such as a mapped file, which cannot be marked."""
        storage = tensor.untyped_storage()
        if not _is_marked(tensor):
            try:
                torch._lazy_clone(tensor.detach())
            except RuntimeError:
                return None
            storage._tiercel_mark = cls.count = cls.count + 1
        return getattr(storage, "_tiercel_mark", 0)


@functools.cache
def watch_writes_to_lists() -> Any:
    """On a GPU, the operators that change a list of tensors, as optimisers do, leave its marks alone."""
    library = torch.library.Library("aten", "IMPL")
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def clear_marks(overload: Any, written: list[int], keys: Any, *args: Any, **kwargs: Any) -> Any:
        for tensors in (args[position] for position in written):
            for tensor in tensors if isinstance(tensors, list) else [tensors]:
                if is_plain(tensor) and _is_marked(tensor):
                    tensor.data_ptr()
        return overload.redispatch(keys & later_keys, *args, **kwargs)

    for name in torch._C._dispatch_get_all_op_names():
        if found := re.fullmatch(r"aten::(_(?:amp_)?(?:foreach|fused)_\w+_)(?:\.(\w+))?", name):
            overload = getattr(getattr(torch.ops.aten, found[1]), found[2] or "default")
            written = [position for position, argument in enumerate(overload._schema.arguments) if argument.is_write]
            library.impl(overload, functools.partial(clear_marks, overload, written), "BackendSelect", with_keyset=True)
    return library  # The kernels last as long as it does.


def _watch_headers(tensors: Sequence[Any]) -> _native.MemoryWatch:
    """Copies the objects behind some tensors and their storage, which hold their addresses and marks.

    Asking PyTorch about each weight takes longer than a GPU takes for a small model, and comparing these does not.
    """
    # Each object begins with its counts of references, is longer than this, and points to the next.
    counts = 16
    objects = [[(id(x), 32), (x._cdata, 160), (x.untyped_storage()._cdata, 48)] for x in tensors]
    return _native.MemoryWatch(list(tensors), [(at + counts, end - counts) for chain in objects for at, end in chain])


@functools.cache
def _headers_show_changes() -> bool:
    """Whether this PyTorch keeps all that matters in those bytes. If not, each call asks about each weight."""
    first, second = torch.zeros(2, 4, device="cpu"), torch.zeros(2, 4, device="cpu")
    probe, other = first[0].detach(), torch.zeros(4, device="cpu")
    for change in (
        lambda: setattr(probe, "data", first[1]),
        lambda: setattr(probe, "data", second[1]),
        probe.data_ptr,
        lambda: torch._C._swap_tensor_impl(probe, other),
    ):
        torch._lazy_clone(probe)
        watch = _watch_headers([probe])
        change()
        if watch.matches([probe]):
            return False
    return True


class WeightWatch:
    """It keeps no tensor alive, so each call gives them all, in the same order."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self.edition = 0
        """How often the engine has had to follow."""
        self._states: list[object] = [None] * len(weights)
        self._sums: list[Any] = [None] * len(weights)
        self.update(weights, lambda _: None)

    def is_undisturbed(self, weights: list[Any]) -> bool:
        count, headers, unmarkable, signs = self._seen
        return (
            count == _Marks.count
            and _headers_show_changes()
            and headers.matches(weights)
            and (not unmarkable or _signs_of([weights[position] for position in unmarkable]) == signs)
        )

    def update(self, weights: Sequence[Any], follow: Callable[[list[int]], object]) -> None:
        """Calls `follow` with the positions of those whose values differ, if any. If it raises, they still differ."""
        with torch.no_grad(), _Marks.lock:
            sums = list(self._sums)
            for position, weight in enumerate(weights):
                if not _is_marked(weight) or _state_of(weight) != self._states[position]:
                    sums[position] = _checksums(weight)
            changed = [position for position, new in enumerate(sums) if _differ(self._sums[position], new)]
            if changed:
                follow(changed)
                self.edition += 1
            # Last, since reading a tensor may clear its mark too.
            if not all(weight.is_cpu for weight in weights):
                watch_writes_to_lists()
            markable = [_Marks.renew(weight) is not None for weight in weights]
            unmarkable = [position for position, is_markable in enumerate(markable) if not is_markable]
            signs = _signs_of([weights[position] for position in unmarkable])
            self._sums, self._states = sums, list(map(_state_of, weights))
            self._seen = _Marks.count, _watch_headers(weights), unmarkable, signs


def _state_of(weight: Any) -> object:
    return _address_of(weight), weight.shape, weight.stride(), getattr(weight.untyped_storage(), "_tiercel_mark", 0)


def _differ(old: Any, new: Any) -> bool:
    return old is not new and (old is None or old[0] != new[0] or not torch.equal(old[1], new[1]))


def _checksums(weight: Any) -> tuple[object, Any]:
    """An exact, weighted sum of the bits in each row, computed where the tensor lies."""
    words = weight.detach().contiguous().as_strided((weight.numel(),), (1,))
    words = words.view(torch.int32 if weight.itemsize % 4 == 0 else torch.uint8)
    rows = words.view(weight.shape[0] if weight.ndim > 1 and words.numel() else 1, words.numel() and -1)
    factors = torch.arange(1, rows.shape[1] + 1, device=rows.device) * 0x2545F4914F6CDD1D
    factors = (factors ^ (factors >> 29)) | 1
    blocks = rows.split(max(1, (1 << 22) // max(1, rows.shape[1])))
    return (weight.shape, weight.dtype, weight.device), torch.cat([(block * factors).sum(1) for block in blocks])


def _signs_of(weights: Sequence[Any]) -> list[object]:
    """What stands in for a mark: the version, and on the host some of the values."""
    signs: list[object] = [_version_of(weight) for weight in weights if not weight.is_inference()]
    on_host = (weight.detach().reshape(-1) for weight in weights if weight.is_cpu)
    samples = (flat[:: flat.numel() // _SAMPLES + 1].clone(memory_format=torch.contiguous_format) for flat in on_host)
    return signs + [sample.view(torch.uint8).numpy().tobytes() for sample in samples]
