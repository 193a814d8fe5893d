"""Which step last wrote each storage, and whether anything has written it unseen since."""

from __future__ import annotations

import weakref
from typing import Any, Optional

import torch

from .digests import (
    PLAIN_TYPES,
    Tensor,
    flat_size,
    is_plain,
    is_strided,
    quick_digest,
    storage_digest,
    storage_sample,
    tensor_digest,
)
from .sites import Sites
from .writer import Writer

NOBODY = (-1, 0)
_SMALL_BYTES = 1 << 16
_CHEAP_BYTES = 1 << 20
_HUGE_BYTES = 1 << 30
_MOST_VIEWS = 64


Operand = tuple[Optional[int], int, int, int, int]
"""Digest, layout, offset, the last step to write the storage, and which of its outputs did."""


class Block:
    """What is known of one storage."""

    writer = NOBODY
    content: tuple[int, int | None] | None = None
    """The size and digest of the whole, as the last step left it."""
    watched = False
    """Likely to be written outside torch, so worth reading whole when only part is used."""
    shared = False
    """Code outside torch can write it at any time, so no digest is remembered."""
    weight = False
    sample = b""

    def __init__(self, owner: weakref.ref[Any]) -> None:
        self.owner = owner
        self.remembered: dict[tuple[int, int, int], int | None] = {}


def owner_of(tensor: Tensor) -> Any:
    if type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested:
        return tensor.untyped_storage()
    return tensor.untyped_storage() if is_strided(tensor) and is_plain(tensor) else tensor


def _size(tensor: Tensor) -> int:
    return int(tensor.numel() * tensor.itemsize)


def _digest(tensor: Tensor, owner: Any, size: int) -> int | None:
    """A storage can be shrunk or freed under its tensors, as FSDP does."""
    return quick_digest(tensor, size) if size and size <= owner.nbytes() else tensor_digest(tensor)


def _is_whole(tensor: Tensor, owner: Any) -> bool:
    """Whether the tensor's digest is that of its storage."""
    return bool(
        owner is not tensor
        and _size(tensor) == owner.nbytes()
        and tensor.is_contiguous()
        and not (tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    )


def _content(tensor: Tensor, owner: Any, block: Block, digest: int | None) -> Any:
    """The size and digest of the whole storage, where they are free or worth their cost."""
    if digest is not None and _is_whole(tensor, owner):
        return owner.nbytes(), digest
    affordable = max(_CHEAP_BYTES, 8 * _size(tensor))
    if block.watched and owner is not tensor and owner.nbytes() <= affordable:
        return owner.nbytes(), storage_digest(owner)
    return None


class Memory:
    def __init__(self, writer: Writer, sites: Sites) -> None:
        self._writer = writer
        self._sites = sites
        self._blocks: dict[int, Block] = {}
        self._layouts: dict[tuple[Any, ...], tuple[int, int]] = {}

    def read(self, tensor: Tensor) -> Operand:
        owner = owner_of(tensor)
        block = self._met(tensor, owner)
        layout, offset, size = self._look(tensor, owner)
        if not block.weight or block.shared or owner is tensor:
            digest = self._read_afresh(tensor, owner, block, size)
        else:
            digest = self._read_weight(tensor, owner, block, (layout, offset), size)
        return (digest, layout, offset, *block.writer)

    def mention(self, tensor: Tensor, owner: Any, op: str | None = None) -> Operand:
        """An operand whose values the step does not read. `op` may have brought it into torch."""
        layout, offset, _ = self._look(tensor, owner)
        return (None, layout, offset, *self._met(tensor, owner, op).writer)

    def created(self, tensor: Tensor) -> tuple[Operand, Block] | None:
        """`written`, in short, for the usual output: flat, and alone in a new storage."""
        owner = owner_of(tensor)
        if id(owner) in self._blocks:
            return None
        layout, offset, size = self._look(tensor, owner)
        if not size or size != owner.nbytes() or tensor.is_conj() or tensor.is_neg():
            return None
        block, digest = self._block(owner), quick_digest(tensor, size)
        block.content = None if digest is None else (size, digest)
        return (digest, layout, offset, -1, 0), block

    def before_write(self, tensor: Tensor) -> None:
        """Notice an unseen write now, before this one covers its tracks."""
        owner = owner_of(tensor)
        block = self._block(owner)
        if block.watched and not _is_whole(tensor, owner):
            self._check(tensor, owner, block, None)

    def written(self, tensor: Tensor, *, blank: bool = False, pending: bool = False) -> Operand:
        """A step's output: `blank` if uninitialised, `pending` if its values are yet to come."""
        owner = owner_of(tensor)
        block = self._block(owner)
        layout, offset, size = self._look(tensor, owner)
        digest = None if pending else _digest(tensor, owner, size)
        covers = owner is tensor or _is_whole(tensor, owner)
        block.watched = blank or block.shared or (block.watched and not covers)
        if covers and owner is not tensor and digest is not None:
            block.content = owner.nbytes(), digest
        else:
            block.content = None if pending else _content(tensor, owner, block, digest)
        block.remembered.clear()
        return (digest, layout, offset, *(NOBODY if covers else block.writer))

    def credit(self, tensors: list[Tensor], step: int) -> None:
        for slot, tensor in enumerate(tensors):
            self._block(owner_of(tensor)).writer = (step, slot)

    def is_weight(self, tensor: Tensor) -> bool:
        return self._block(owner_of(tensor)).weight

    def expose(self, tensor: Tensor, *, lasting: bool) -> None:
        """Code outside torch has been given the memory, for one call or for good."""
        owner = owner_of(tensor)
        block = self._block(owner)
        block.watched = True
        block.shared |= lasting
        block.remembered.clear()
        if lasting and block.content is None:
            block.content = _content(tensor, owner, block, None)

    def forget_weights(self) -> None:
        for block in list(self._blocks.values()):
            block.remembered.clear()

    def _read_afresh(self, tensor: Tensor, owner: Any, block: Block, size: int) -> int | None:
        digest = _digest(tensor, owner, size)
        if block.content != (size, digest) or digest is None:
            self._check(tensor, owner, block, digest)
        return digest

    def _read_weight(
        self, tensor: Tensor, owner: Any, block: Block, place: tuple[int, int], size: int
    ) -> int | None:
        """Hashed once, until a step, its version, a sample or a pointer given out says not."""
        if tensor.is_cpu:
            if owner.nbytes() < _SMALL_BYTES or owner.is_shared():
                return self._read_afresh(tensor, owner, block, size)
            sample = storage_sample(owner)
            if sample != block.sample:
                block.watched |= bool(block.remembered)
                block.sample = sample
                block.remembered.clear()
        view = (*place, 0 if tensor.is_inference() else tensor._version)
        if view not in block.remembered:
            if len(block.remembered) >= _MOST_VIEWS:
                block.remembered.clear()
            block.remembered[view] = self._read_afresh(tensor, owner, block, size)
        return block.remembered.get(view)

    def _check(self, tensor: Tensor, owner: Any, block: Block, digest: int | None) -> None:
        """Record a write that no step made, so that the last writer is not blamed for it."""
        before = block.content
        if before is None or (digest is not None and before[1] == digest):
            return
        now = _content(tensor, owner, block, digest)
        if now and now != before and now[0] == before[0]:
            output = (now[1], *self._place(tensor, owner), *block.writer)
            site = self._sites.here("a write outside torch", "unseen")
            block.writer = (self._writer.step(site.number, [], [output]), 0)
            block.content = now

    def _met(self, tensor: Tensor, owner: Any, op: str | None = None) -> Block:
        """The tensor's block, after recording its entry if no step has written it."""
        block = self._blocks.get(id(owner)) or self._block(owner)
        if type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter):
            block.weight = True
        if block.writer == NOBODY:
            # torch.from_numpy borrows the array's memory.
            if op == "aten.lift_fresh" and owner is not tensor and not owner.resizable():
                block.shared = block.watched = True
            digest = tensor_digest(tensor) if _size(tensor) <= _HUGE_BYTES else None
            block.content = None if digest is None else _content(tensor, owner, block, digest)
            output = (digest, *self._place(tensor, owner), *NOBODY)
            site = self._sites.here(op or "a tensor made outside torch", "entry")
            block.writer = (self._writer.step(site.number, [], [output]), 0)
        return block

    def _block(self, owner: Any) -> Block:
        key, blocks = id(owner), self._blocks
        block = blocks.get(key)
        if block is None:
            block = blocks[key] = Block(weakref.ref(owner, lambda _: blocks.pop(key, None)))
        return block

    def _place(self, tensor: Tensor, owner: Any) -> tuple[int, int]:
        return self._look(tensor, owner)[:2]

    def _look(self, tensor: Tensor, owner: Any) -> tuple[int, int, int]:
        """The tensor's layout number, its offset and its `flat_size`."""
        if owner is tensor:
            shape, strides, offset = () if tensor.is_nested else tensor.size(), None, 0
        else:
            shape, strides, offset = tensor.size(), tensor.stride(), tensor.storage_offset()
        layout = (tensor.dtype, shape, strides, tensor.is_cpu or tensor.device)
        known = self._layouts.get(layout)
        if known is None:
            number = self._writer.add(
                "layout",
                *(str(tensor.dtype).removeprefix("torch."), tensor.element_size()),
                *(list(shape), strides, str(tensor.device)),
            )
            known = self._layouts[layout] = number, 0 if owner is tensor else flat_size(tensor)
        return known[0], offset, known[1]
