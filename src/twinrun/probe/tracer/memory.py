"""Which step last wrote each storage, and whether anything has written it unseen since."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple, Optional

import torch

from .digests import (
    PLAIN_TYPES,
    Tensor,
    is_plain,
    is_strided,
    packed_digest,
    packed_size,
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
        self.remembered: dict[tuple[int, ...], int | None] = {}


class _Layout(NamedTuple):
    number: int
    size: int | None


class _Window:
    """A tensor as a part of its storage. One with no storage of its own stands in for it."""

    __slots__ = ("is_whole", "layout", "offset", "owner", "size", "tensor")

    def __init__(self, tensor: Tensor, owner: Any, layout: _Layout) -> None:
        self.tensor, self.owner, self.layout = tensor, owner, layout
        self.offset: int = 0 if owner is tensor else tensor.storage_offset()
        room = 0 if owner is tensor else owner.nbytes()
        # A storage can be shrunk or freed under its tensors, as FSDP does.
        self.size = layout.size if layout.size and layout.size <= room else 0
        self.is_whole = layout.size == room

    def digest(self) -> int | None:
        """That of the storage, if the tensor `is_whole`."""
        return packed_digest(self.tensor, self.size) if self.size else tensor_digest(self.tensor)

    def operand(self, digest: int | None, writer: tuple[int, int]) -> Operand:
        return (digest, self.layout.number, self.offset, *writer)

    def content(self, block: Block, digest: int | None) -> tuple[int, int | None] | None:
        """The size and digest of the whole storage, where they are free or worth their cost."""
        if digest is not None and self.is_whole:
            return self.size, digest
        if block.watched and self.owner is not self.tensor:
            size = self.owner.nbytes()
            if size <= max(_CHEAP_BYTES, 8 * _size(self.tensor)):
                return size, storage_digest(self.owner)
        return None


def owner_of(tensor: Tensor) -> Any:
    if type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested:
        return tensor.untyped_storage()
    return tensor.untyped_storage() if is_strided(tensor) and is_plain(tensor) else tensor


def _size(tensor: Tensor) -> int:
    return int(tensor.numel() * tensor.itemsize)


class Memory:
    def __init__(self, writer: Writer, sites: Sites) -> None:
        self._writer = writer
        self._sites = sites
        self._blocks: dict[int, Block] = {}
        self._layouts: dict[tuple[Any, ...], _Layout] = {}

    def read(self, tensor: Tensor) -> Operand:
        window = self._window(tensor)
        block = self._met(window)
        digest = self._read(window, block)
        return window.operand(digest, block.writer)

    def mention(self, tensor: Tensor, op: str | None = None) -> Operand:
        """An operand whose values the step does not read. `op` may have brought it into torch."""
        window = self._window(tensor)
        return window.operand(None, self._met(window, op).writer)

    def has_changed(self, tensor: Tensor, read: Operand) -> bool:
        return self._window(tensor).digest() != read[0]

    def created(self, result: Any) -> tuple[list[Operand], list[Block]] | None:
        """`written`, in short, for the usual result: tensors that each fill a new storage."""
        outputs, blocks = [], []
        for tensor in result if type(result) is tuple else (result,):
            window = self._window(tensor) if type(tensor) is torch.Tensor else None
            if not (window and window.is_whole) or id(window.owner) in self._blocks:
                return None
            block, digest = self._block(window.owner), window.digest()
            block.content = window.content(block, digest)
            outputs.append(window.operand(digest, NOBODY))
            blocks.append(block)
        return outputs, blocks

    def before_write(self, tensor: Tensor) -> None:
        """Notice an unseen write now, before this one covers its tracks."""
        block = self._block(owner_of(tensor))
        if block.watched and not (window := self._window(tensor)).is_whole:
            self._check(window, block, None)

    def written(self, tensor: Tensor, *, blank: bool = False, pending: bool = False) -> Operand:
        """A step's output: `blank` if uninitialised, `pending` if its values are yet to come."""
        window = self._window(tensor)
        block = self._block(window.owner)
        digest = None if pending else window.digest()
        covers = window.is_whole or window.owner is tensor
        block.watched = blank or block.shared or (block.watched and not covers)
        block.content = None if pending else window.content(block, digest)
        block.remembered.clear()
        return window.operand(digest, NOBODY if covers else block.writer)

    def credit(self, tensors: list[Tensor], step: int) -> None:
        for slot, tensor in enumerate(tensors):
            self._block(owner_of(tensor)).writer = (step, slot)

    def is_weight(self, tensor: Tensor) -> bool:
        return self._block(owner_of(tensor)).weight

    def note_weight(self, parameter: Tensor) -> None:
        """Its views, which the ops get, are not Parameters."""
        self._block(owner_of(parameter)).weight = True

    def expose(self, tensor: Tensor, *, lasting: bool) -> None:
        """Code outside torch has been given the memory, for one call or for good."""
        block = self._block(owner_of(tensor))
        block.watched = True
        block.shared |= lasting
        block.remembered.clear()
        if lasting and block.content is None:
            block.content = self._window(tensor).content(block, None)

    def forget_weights(self) -> None:
        for block in list(self._blocks.values()):
            block.remembered.clear()

    def _read(self, window: _Window, block: Block) -> int | None:
        """A weight is hashed again only after a step, a new version or sample, or `expose`."""
        tensor, owner = window.tensor, window.owner
        if not block.weight or block.shared or owner is tensor:
            return self._read_afresh(window, block)
        if tensor.is_cpu:
            if owner.nbytes() < _SMALL_BYTES or owner.is_shared():
                return self._read_afresh(window, block)
            sample = storage_sample(owner)
            if sample != block.sample:
                block.watched |= bool(block.remembered)
                block.sample = sample
                block.remembered.clear()
        version = 0 if tensor.is_inference() else tensor._version
        view = (version,) if window.is_whole else (version, window.layout.number, window.offset)
        if view not in block.remembered:
            if len(block.remembered) >= _MOST_VIEWS:
                block.remembered.clear()
            block.remembered[view] = self._read_afresh(window, block)
        return block.remembered.get(view)

    def _read_afresh(self, window: _Window, block: Block) -> int | None:
        digest = window.digest()
        if block.content and (digest is None or digest != block.content[1]):
            self._check(window, block, digest)
        return digest

    def _check(self, window: _Window, block: Block, digest: int | None) -> None:
        """Record a write that no step made, so that the last writer is not blamed for it."""
        before = block.content
        now = before and window.content(block, digest)
        if before and now and now != before and now[0] == before[0]:
            output = (now[1], window.layout.number, window.offset, *block.writer)
            site = self._sites.here("a write outside torch", "unseen")
            block.writer = (self._writer.step(site.number, [], [output]), 0)
            block.content = now

    def _met(self, window: _Window, op: str | None = None) -> Block:
        """The tensor's block, after recording its entry if no step has written it."""
        tensor, owner = window.tensor, window.owner
        block = self._blocks.get(id(owner)) or self._block(owner)
        if type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter):
            block.weight = True
        if block.writer is NOBODY:
            # torch.from_numpy borrows the array's memory.
            if op == "aten.lift_fresh" and owner is not tensor and not owner.resizable():
                block.shared = block.watched = True
            block.content = None
            digest = self._read(window, block) if _size(tensor) <= _HUGE_BYTES else None
            block.content = None if digest is None else window.content(block, digest)
            site = self._sites.here(op or "a tensor made outside torch", "entry")
            block.writer = (self._writer.step(site.number, [], [window.operand(digest, NOBODY)]), 0)
        return block

    def _block(self, owner: Any) -> Block:
        key, blocks = id(owner), self._blocks
        block = blocks.get(key)
        if block is None:
            block = blocks[key] = Block(weakref.ref(owner, lambda _: blocks.pop(key, None)))
        return block

    def _window(self, tensor: Tensor) -> _Window:
        owner = owner_of(tensor)
        if owner is tensor:
            shape, strides, lazy = () if tensor.is_nested else tensor.size(), None, False
        else:
            shape, strides = tensor.size(), tensor.stride()
            lazy = tensor.is_conj() or tensor.is_neg()
        key = (tensor.dtype, shape, strides, tensor.is_cpu or tensor.device, lazy)
        layout = self._layouts.get(key)
        if layout is None:
            number = self._writer.add(
                "layout",
                *(str(tensor.dtype).removeprefix("torch."), tensor.element_size()),
                *(list(shape), strides, str(tensor.device)),
            )
            size = None if owner is tensor else packed_size(tensor)
            layout = self._layouts[key] = _Layout(number, size)
        return _Window(tensor, owner, layout)
