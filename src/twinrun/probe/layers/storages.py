"""Giving each value a number, though tensors share memory and are changed in place."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.multiprocessing.reductions import StorageWeakRef

from ..tracer.digests import TorchTensor, is_plain, is_strided
from .tape import Tape, TapeTensor

_GLIMPSE = 64

Keep = Callable[[memoryview], Any]
"""Stores bytes that are about to change, and returns what `Tape.blocks` holds for them."""


class Geometry(NamedTuple):
    """Where a tensor lies in its storage, in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    dtype: Any

    @classmethod
    def of(cls, tensor: TorchTensor) -> Geometry:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    @property
    def span(self) -> int:
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else 1 + reach


def is_readable(tensor: TorchTensor) -> bool:
    odd = tensor.is_meta or tensor.is_conj() or tensor.is_neg()
    return is_plain(tensor) and is_strided(tensor) and not odd


def identity(tensor: TorchTensor) -> tuple[int, Geometry]:
    """The same for `weight`, `weight.data` and `weight.detach()`."""
    return tensor.untyped_storage()._cdata, Geometry.of(tensor)


def bytes_of(tensor: TorchTensor) -> memoryview:
    """From its first element to its last. No copy is made of a tensor on the CPU."""
    span = Geometry.of(tensor).span
    held = tensor.detach().as_strided((span,), (1,)).cpu()
    data: Any = (ctypes.c_ubyte * (span * held.element_size())).from_address(held.data_ptr())
    data.owner = held
    return memoryview(data).cast("B")


def _glimpse(tensor: TorchTensor) -> bytes:
    span = Geometry.of(tensor).span
    if tensor.is_quantized or not span:
        return b""
    step = span // _GLIMPSE | 1
    return bytes(bytes_of(tensor.detach().as_strided((-(-span // step),), (step,)).contiguous()))


def dtype_name(tensor: TorchTensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class StorageContents:
    def __init__(self, storage: Any) -> None:
        self.alive = StorageWeakRef(storage)  # Keeps its address from being used again.
        self.numbers: dict[Geometry, tuple[int, int, bytes]] = {}
        """Each known tensor's number, how many of the writes it has seen, and a glimpse of it."""
        self.writes: list[tuple[int, Geometry]] = []
        self.borrowed: list[tuple[int, TorchTensor]] = []


class TapedStorages:
    """With `borrow`, weights are not copied unless an op is about to change them."""

    def __init__(
        self, tape: Tape, keep: Keep, borrow: Callable[[Callable[[], memoryview]], Any] | None
    ) -> None:
        self._tape, self._keep, self._borrow = tape, keep, borrow
        self._states: dict[int, StorageContents] = {}
        self._ranges: dict[int, tuple[int, range]] = {}
        """For each block, the storage and the bytes of it that were kept."""

    def state(self, tensor: TorchTensor) -> StorageContents:
        storage = tensor.untyped_storage()
        if storage._cdata not in self._states:
            self._states[storage._cdata] = StorageContents(storage)
        return self._states[storage._cdata]

    def find(self, tensor: TorchTensor) -> tuple[int | None, list[tuple[int, Geometry]]]:
        """Its last known number, and the writes to its storage since then."""
        state = self.state(tensor)
        number, seen, _ = state.numbers.get(Geometry.of(tensor), (None, len(state.writes), b""))
        return number, state.writes[seen:]

    def changed_unseen(self, tensor: TorchTensor) -> bool:
        """For a known tensor that no op has written to. Kernels write through pointers."""
        return self.state(tensor).numbers[Geometry.of(tensor)][2] != _glimpse(tensor)

    def add(self, tensor: TorchTensor, *, base: int | None = None, weight: bool = False) -> int:
        """Number the tensor's present value. It may be a view of the tensor numbered `base`."""
        self._tape.tensors.append(self.stored(tensor, base=base, weight=weight))
        self.bind(tensor, number := len(self._tape.tensors) - 1)
        return number

    def bind(self, tensor: TorchTensor, number: int) -> None:
        state = self.state(tensor)
        state.numbers[Geometry.of(tensor)] = number, len(state.writes), _glimpse(tensor)

    def before_write(self, tensor: TorchTensor) -> None:
        state = self.state(tensor)
        for block, weight in state.borrowed:
            self._tape.blocks[block] = self._keep(bytes_of(weight))
        state.borrowed = []

    def wrote(self, tensor: TorchTensor, number: int) -> None:
        self.state(tensor).writes.append((number, Geometry.of(tensor)))
        self.bind(tensor, number)

    def forget(self, tensor: TorchTensor) -> None:
        self._states.pop(tensor.untyped_storage()._cdata, None)

    def stored(
        self, tensor: TorchTensor, *, base: int | None = None, weight: bool = False
    ) -> TapeTensor:
        if tensor.is_quantized:
            tensor, weight = tensor.dequantize(), False
        (storage, geometry), size = identity(tensor), tensor.element_size()
        first, end = geometry.start * size, (geometry.start + geometry.span) * size
        block = None if base is None else self._tape.tensors[base].block
        owner, kept = (None, range(0)) if block is None else self._ranges[block]
        if block is None or owner != storage or first < kept.start or end > kept.stop:
            block, kept = len(self._tape.blocks), range(first, end)
            self._ranges[block] = self.state(tensor).alive.cdata, kept
            self._tape.blocks.append(self._block(block, tensor, weight))
        shape, strides = geometry.shape, geometry.strides
        offset = first - kept.start
        return TapeTensor(dtype_name(tensor), shape, strides, str(tensor.device), block, offset)

    def _block(self, block: int, tensor: TorchTensor, weight: bool) -> Any:
        if not (weight and self._borrow):
            return self._keep(bytes_of(tensor))
        held = tensor.detach()
        self.state(tensor).borrowed.append((block, held))
        return self._borrow(lambda: bytes_of(held))
