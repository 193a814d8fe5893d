"""What a map makes of its parts. Each result is a view that is read in blocks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from twinrun.contract.maps import Join
from twinrun.sources.storage.scratch import Scratch
from twinrun.sources.values.stored import ContiguousValues, ViewLayout
from twinrun.tensors.dtypes import STRING, Array, is_integer, item_size
from twinrun.tensors.joined import Joined, join, require_alike, tile
from twinrun.tensors.tensor import ArrayValues, Tensor, Values

_STAGED_ELEMENTS = 1 << 18


class _View(Struct):
    parts: tuple[Tensor, ...]

    @property
    def splittable(self) -> bool:
        return all(part.values.splittable for part in self.parts)

    def verify(self) -> None:
        for part in self.parts:
            part.values.verify()


class Copies(_View):
    """The first part stands for all, and `CopiesJudge` holds the others to it."""

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return self.parts[0].values.blocks(start, stop, size)


class Summed(_View):
    """Added in 64 bits. Floats are then rounded once, to their own type; integers never wrap."""

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        wide = np.int64 if is_integer(self.parts[0].dtype) else np.float64
        streams = (part.values.blocks(start, stop, size) for part in self.parts)
        for first, *others in zip(*streams, strict=True):
            with np.errstate(all="ignore"):
                total = first.astype(np.complex128 if first.dtype.kind == "c" else wide)
                for other in others:
                    total += other.astype(total.dtype)
                block = total if wide is np.int64 else total.astype(first.dtype)
            yield block


class Permuted(_View):
    order: tuple[int, ...]

    @property
    def splittable(self) -> bool:
        return False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return self._reordered().blocks(start, stop, size) if start < stop else iter(())

    def _reordered(self) -> Values:
        (tensor,), order = self.parts, self.order
        if isinstance(tensor.values, ArrayValues):
            return ArrayValues(tensor.values.array.transpose(order))
        stored = tensor.values if isinstance(tensor.values, ContiguousValues) else _staged(tensor)
        shape = [tensor.shape[axis] for axis in order]
        strides = [item_size(stored.dtype) * math.prod(tensor.shape[axis + 1 :]) for axis in order]
        return ViewLayout(stored.offset, stored.dtype, shape, strides).values(stored.record)


def _staged(tensor: Tensor) -> ContiguousValues:
    """A copy in a scratch file, since other values cannot be read out of order."""
    staged = None
    blocks = tensor.values.blocks(0, tensor.size, _STAGED_ELEMENTS)
    for index, block in enumerate(blocks):
        if index == 0:
            scratch = Scratch(tensor.path or tensor.name, tensor.size * block.itemsize)
            staged = ContiguousValues(scratch, 0, block.dtype)
        scratch.write(block.view(np.uint8).data, index * _STAGED_ELEMENTS * block.itemsize)
    assert staged is not None
    return staged


def combine(parts: Sequence[Tensor], how: Join | None, order: Sequence[int] | None) -> Tensor:
    """Named as the first part is. Raises ValueError, with the cause, if the parts do not fit."""
    tensor = parts[0]
    if tensor.dtype == STRING and (how == "sum" or order):
        raise ValueError("strings cannot be summed or permuted")
    places = [part.shard for part in parts if part.shard]
    if how is not None and places and len(parts) < places[0].ranks:
        raise ValueError(f"its files record {places[0].ranks} ranks, but it has {len(parts)} parts")
    if isinstance(how, int):
        tensor = (
            _placed(parts)
            if places and len(places) == places[0].ranks == len(parts)
            else join(parts, how)
        )
    elif how == "same":
        tensor = replace(tensor, values=Copies(tuple(parts)))
    elif how == "sum":
        require_alike(parts)
        tensor = replace(tensor, values=Summed(tuple(parts)))
    if how is not None:
        tensor = replace(tensor, shard=None, label=None)
    if order is None:
        return tensor
    if len(order) != len(tensor.shape):
        raise ValueError(f"permute has {len(order)} axes, but the shape is {list(tensor.shape)}")
    shape = tuple(tensor.shape[axis] for axis in order)
    return replace(tensor, shape=shape, values=Permuted((tensor,), tuple(order)))


def _placed(parts: Sequence[Tensor]) -> Tensor:
    """A DTensor's shards record their own places, which a mesh of several dimensions needs."""
    shape: tuple[int, ...] = ()
    at: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
    for part in parts:
        assert part.shard
        if part.shard.is_partial:
            raise ValueError(f'{part.name} is one term of a sum, and needs join = "sum"')
        shape = part.shard.shape
        if part.size or not math.prod(shape):
            at[part.shard.corner].append(part)
    copies = [(c, replace(same[0], values=Copies(tuple(same)))) for c, same in at.items()]
    return tile(shape, copies)


def copies_in(tensor: Tensor) -> Iterator[Sequence[Tensor]]:
    """Each set of copies that the tensor was made from, through any number of entries."""
    if isinstance(tensor.values, Copies):
        yield tensor.values.parts
    if isinstance(tensor.values, _View | Joined):
        for part in tensor.values.parts:
            yield from copies_in(part)


def shard_at(tensor: Tensor, index: Sequence[int]) -> tuple[Tensor, list[int]] | None:
    """The joined part that holds an element, and the element's index there."""
    inner = list(index)
    match tensor.values:
        case Joined(parts, axis):
            for part in parts:
                if inner[axis] < part.shape[axis]:
                    return shard_at(part, inner) or (part, inner)
                inner[axis] -= part.shape[axis]
        case Permuted((part,), order):
            return shard_at(part, [index[order.index(axis)] for axis in range(len(order))])
        case Copies(parts):
            return shard_at(parts[0], index)
    return None
