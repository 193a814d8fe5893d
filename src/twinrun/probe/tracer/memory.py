"""Which step last wrote each storage, and whether anything has written it unseen since."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple, Optional

import torch

from .digests import (
    PLAIN_TYPES,
    TorchTensor,
    address_of,
    is_plain,
    is_strided,
    packed_digest,
    packed_size,
    storage_digest,
    tensor_digest,
)
from .hashing import digest_at, sample_at
from .sites import Sites
from .writer import Writer

NO_WRITER = (-1, 0)
_SMALL_BYTES = 1 << 16
_CHEAP_BYTES = 1 << 20
_HUGE_BYTES = 1 << 30
_MOST_VIEWS = 64


OperandFields = tuple[Optional[int], int, int, int, int]
"""Digest, layout, offset, the last step to write the storage, and which of its outputs did."""


class StorageState:
    """What is known of one storage."""

    writer = NO_WRITER
    content: tuple[int, int | None] | None = None
    """The size and digest of the whole, as the last step left it."""
    watched = False
    """Likely to be written outside torch, so worth reading whole when only part is used."""
    shared = False
    """Code outside torch can write it at any time, so no digest is remembered."""
    weight = False
    sample = b""
    """Of a weight as it was last read, or of a large result as its op left it."""

    def __init__(self, owner: weakref.ref[Any]) -> None:
        self.owner = owner
        self.remembered: dict[tuple[int, ...], int | None] = {}


class _Layout(NamedTuple):
    number: int
    size: int | None


class _Window:
    """A tensor as a part of its storage. One with no storage of its own stands in for it."""

    __slots__ = ("address", "is_whole", "layout", "offset", "owner", "size", "tensor")

    def __init__(self, tensor: TorchTensor, owner: Any, layout: _Layout) -> None:
        self.tensor, self.owner, self.layout = tensor, owner, layout.number
        self.offset: int = 0 if owner is tensor else tensor.storage_offset()
        room = 0 if owner is tensor else owner.nbytes()
        # A storage can be shrunk or freed under its tensors, as FSDP does.
        self.size = layout.size if layout.size and layout.size <= room else 0
        self.is_whole = layout.size == room
        self.address: int = address_of(tensor) if self.size and tensor.is_cpu else 0

    def digest(self) -> int | None:
        """That of the storage, if the tensor `is_whole`."""
        if self.address:
            return digest_at(self.address, self.size)
        return packed_digest(self.tensor) if self.size else tensor_digest(self.tensor)

    def operand(self, digest: int | None, writer: tuple[int, int]) -> OperandFields:
        return (digest, self.layout, self.offset, *writer)

    def content(self, state: StorageState, digest: int | None) -> tuple[int, int | None] | None:
        """The size and digest of the whole storage, where they are free or worth their cost."""
        if digest is not None and self.is_whole:
            return self.size, digest
        if state.watched and self.owner is not self.tensor:
            size = self.owner.nbytes()
            if size <= max(_CHEAP_BYTES, 8 * _size(self.tensor)):
                return size, storage_digest(self.owner)
        return None


def owner_of(tensor: TorchTensor) -> Any:
    if type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested:
        return tensor.untyped_storage()
    return tensor.untyped_storage() if is_strided(tensor) and is_plain(tensor) else tensor


def _is_as_made(owner: Any, state: StorageState) -> bool:
    """Nothing outside torch was given this result, and its sampled bytes are the same."""
    if not state.sample or state.watched or owner.is_shared():
        return False
    return sample_at(owner.data_ptr(), owner.nbytes()) == state.sample


def _size(tensor: TorchTensor) -> int:
    return int(tensor.numel() * tensor.itemsize)


class Storages:
    def __init__(self, writer: Writer, sites: Sites) -> None:
        self._writer = writer
        self._sites = sites
        self._states: dict[int, StorageState] = {}
        self._layouts: dict[tuple[Any, ...], _Layout] = {}

    def read(self, tensor: TorchTensor) -> OperandFields:
        window = self._window(tensor)
        state = self._entered(window)
        if state.weight:
            digest = self._read_weight(window, state)
        elif state.content and window.is_whole and _is_as_made(window.owner, state):
            digest = state.content[1]
        else:
            digest = self._read_afresh(window, state)
        return (digest, window.layout, window.offset, *state.writer)

    def mention(self, tensor: TorchTensor, op: str | None = None) -> OperandFields:
        """An operand whose values the step does not read. `op` may have brought it into torch."""
        window = self._window(tensor)
        return window.operand(None, self._entered(window, op).writer)

    def has_changed(self, tensor: TorchTensor, read: OperandFields) -> bool:
        return self._window(tensor).digest() != read[0]

    def created(
        self, result: Any, *, computed: bool
    ) -> tuple[list[OperandFields], list[StorageState]] | None:
        """`written`, in short, for the usual result: tensors that each fill a new storage.

        One that was not `computed` from inputs may be a buffer for an extension to write into.
        """
        outputs, states = [], []
        for tensor in result if type(result) is tuple else (result,):
            window = self._window(tensor) if type(tensor) is torch.Tensor else None
            if not (window and window.is_whole) or id(window.owner) in self._states:
                return None
            state, digest = self._state_of(window.owner), window.digest()
            if digest is not None:
                state.content = window.size, digest
                if computed and window.address and window.size >= _SMALL_BYTES:
                    state.sample = sample_at(window.address, window.size)
            outputs.append((digest, window.layout, 0, -1, 0))
            states.append(state)
        return outputs, states

    def read_next_time(self, tensor: TorchTensor) -> None:
        """A custom op may write to a result of torch's without declaring so."""
        if not (state := self._state_of(owner_of(tensor))).weight:
            state.sample = b""

    def before_write(self, tensor: TorchTensor) -> None:
        """Notice an unseen write now, before this write hides it."""
        state = self._state_of(owner_of(tensor))
        if state.watched and not (window := self._window(tensor)).is_whole:
            self._check(window, state, None)

    def written(
        self, tensor: TorchTensor, *, blank: bool = False, pending: bool = False
    ) -> OperandFields:
        """A step's output: `blank` if uninitialised, `pending` if its values are yet to come."""
        window = self._window(tensor)
        state = self._state_of(window.owner)
        digest = None if pending else window.digest()
        covers = window.is_whole or window.owner is tensor
        state.watched = blank or state.shared or (state.watched and not covers)
        state.content = None if pending else window.content(state, digest)
        state.remembered.clear()
        state.sample = b""
        return window.operand(digest, NO_WRITER if covers else state.writer)

    def set_writer(self, tensors: list[TorchTensor], step: int) -> None:
        for slot, tensor in enumerate(tensors):
            self._state_of(owner_of(tensor)).writer = (step, slot)

    def is_weight(self, tensor: TorchTensor) -> bool:
        return self._state_of(owner_of(tensor)).weight

    def note_weight(self, parameter: TorchTensor) -> None:
        """Its views, which the ops get, are not Parameters."""
        self._state_of(owner_of(parameter)).weight = True

    def expose(self, tensor: TorchTensor, *, lasting: bool) -> None:
        """Code outside torch has been given the memory, for one call or for good."""
        state = self._state_of(owner_of(tensor))
        state.watched = True
        state.shared |= lasting
        state.remembered.clear()
        if lasting and state.content is None:
            state.content = self._window(tensor).content(state, None)

    def forget_weights(self) -> None:
        for state in list(self._states.values()):
            state.remembered.clear()

    def _read_weight(self, window: _Window, state: StorageState) -> int | None:
        """It is hashed again only after a step, a new version or sample, or `expose`."""
        tensor, owner = window.tensor, window.owner
        if state.shared or owner is tensor:
            return self._read_afresh(window, state)
        if tensor.is_cpu:
            if (size := owner.nbytes()) < _SMALL_BYTES or owner.is_shared():
                return self._read_afresh(window, state)
            sample = sample_at(owner.data_ptr(), size)
            if sample != state.sample:
                state.watched |= bool(state.remembered)
                state.sample = sample
                state.remembered.clear()
        version = 0 if tensor.is_inference() else tensor._version
        view = (version,) if window.is_whole else (version, window.layout, window.offset)
        if view not in state.remembered:
            if len(state.remembered) >= _MOST_VIEWS:
                state.remembered.clear()
            state.remembered[view] = self._read_afresh(window, state)
        return state.remembered.get(view)

    def _read_afresh(self, window: _Window, state: StorageState) -> int | None:
        digest = window.digest()
        if state.content and (digest is None or digest != state.content[1]):
            self._check(window, state, digest)
        return digest

    def _check(self, window: _Window, state: StorageState, digest: int | None) -> None:
        """Record a write that no step made, so that the last writer is not blamed for it."""
        before = state.content
        now = before and window.content(state, digest)
        if before and now and now != before and now[0] == before[0]:
            output = (now[1], window.layout, window.offset, *state.writer)
            site = self._sites.here("a write outside torch", "unseen")
            state.writer = (self._writer.step(site.number, [], [output]), 0)
            state.content = now

    def _entered(self, window: _Window, op: str | None = None) -> StorageState:
        """Its storage's state, after recording its entry if no step has written it."""
        tensor, owner = window.tensor, window.owner
        state = self._states.get(id(owner)) or self._state_of(owner)
        if type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter):
            state.weight = True
        if state.writer is NO_WRITER:
            # torch.from_numpy borrows the array's memory.
            if op == "aten.lift_fresh" and owner is not tensor and not owner.resizable():
                state.shared = state.watched = True
            state.content = None
            read = self._read_weight if state.weight else self._read_afresh
            digest = read(window, state) if _size(tensor) <= _HUGE_BYTES else None
            state.content = None if digest is None else window.content(state, digest)
            site = self._sites.here(op or "a tensor made outside torch", "entry")
            state.writer = (
                self._writer.step(site.number, [], [window.operand(digest, NO_WRITER)]),
                0,
            )
        return state

    def _state_of(self, owner: Any) -> StorageState:
        key, states = id(owner), self._states
        state = states.get(key)
        if state is None:
            state = states[key] = StorageState(weakref.ref(owner, lambda _: states.pop(key, None)))
        return state

    def _window(self, tensor: TorchTensor) -> _Window:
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
