"""Shards as the one tensor that they were cut from: a view that is read in blocks."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from twinrun.tensors.dtypes import Array, as_words
from twinrun.tensors.slabs import reblock
from twinrun.tensors.tensor import Tensor

Placed = tuple[Sequence[int], Tensor]
"""A shard, after the index of its first element in the whole."""
_SLAB_BLOCKS = 2
"""Short rows are gathered this many blocks at a time: more would fall out of the cache."""


class Joined(Struct, frozen=True):
    """In C order the whole is rows that each hold one run of every part, so parts read forward."""

    parts: tuple[Tensor, ...]
    axis: int

    @property
    def splittable(self) -> bool:
        return all(part.values.splittable for part in self.parts)

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return reblock(self._pieces(start, stop, size), size)

    def _pieces(self, start: int, stop: int, size: int) -> Iterator[Array]:
        runs = [math.prod(part.shape[self.axis :]) for part in self.parts]
        period, position = sum(runs), start
        while position < stop:
            row, column = divmod(position, period)
            rows = 0 if column else (stop - position) // period
            at_once = _SLAB_BLOCKS * size // period
            # A part that is decoded from its start must not be opened again for every row.
            if rows > 1 and (at_once or not self.splittable):
                yield from self._gathered(runs, row, row + rows, max(at_once, 1))
                position += rows * period
                continue
            for part, run, end in zip(self.parts, runs, accumulate(runs), strict=True):
                if (count := min(row * period + end, stop) - position) > 0:
                    first = row * run + position - (row * period + end - run)
                    # The block under way is filled first, so that the rest need no copy.
                    aligned = first + min(count, (start - position) % size)
                    for low, high in ((first, aligned), (aligned, first + count)):
                        yield from part.values.blocks(low, high, size) if low < high else ()
                    position += count

    def _gathered(self, runs: list[int], first: int, last: int, at_once: int) -> Iterator[Array]:
        """Whole rows. Every part is read once, forward."""
        filled = [(part, run) for part, run in zip(self.parts, runs, strict=True) if run]
        streams = (part.values.blocks(first * n, last * n, at_once * n) for part, n in filled)
        slab: Array | None = None
        for pieces in zip(*streams, strict=True):
            rows = pieces[0].size // filled[0][1]
            slab = np.empty((rows, sum(runs)), pieces[0].dtype) if slab is None else slab[:rows]
            columns = [as_words(piece).reshape(rows, -1) for piece in pieces]
            np.concatenate(columns, axis=1, out=as_words(slab))
            yield slab.reshape(-1)

    def verify(self) -> None:
        for part in self.parts:
            part.values.verify()


def join(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Named as the first part is. Raises ValueError, with the cause, if they do not fit."""
    head = parts[0]
    if not -len(head.shape) <= axis < len(head.shape):
        raise ValueError(f"{head.name} has shape {list(head.shape)}, with no axis {axis}")
    axis %= len(head.shape)
    require_alike(parts, axis)
    shape = (*head.shape[:axis], sum(part.shape[axis] for part in parts), *head.shape[axis + 1 :])
    return replace(head, shape=shape, values=Joined(tuple(parts), axis))


def require_alike(parts: Sequence[Tensor], but_for_axis: int | None = None) -> None:
    def form(part: Tensor) -> tuple[object, ...]:
        return part.dtype, *(-1 if axis == but_for_axis else n for axis, n in enumerate(part.shape))

    if odd := next((part for part in parts if form(part) != form(parts[0])), None):
        sides = (f"{part.name} is {part.dtype} {list(part.shape)}" for part in (parts[0], odd))
        raise ValueError(", but ".join(sides))


def tile(shape: Sequence[int], shards: Sequence[Placed]) -> Tensor:
    """The whole, from shards made by cutting along axes. Raises ValueError at a gap or overlap."""
    filled = [shard for shard in shards if shard[1].size]
    if shards and not filled and not math.prod(shape):
        return replace(shards[0][1], shape=tuple(shape))
    return _tile([0] * len(shape), list(shape), filled)


def _tile(low: list[int], high: list[int], shards: Sequence[Placed]) -> Tensor:
    if len(shards) == 1:
        corner, shard = shards[0]
        if list(corner) == low and [a + n for a, n in zip(low, shard.shape, strict=True)] == high:
            return shard
    for axis in range(len(low)):
        groups: dict[int, list[Placed]] = {}
        cut = reached = low[axis]
        for corner, shard in sorted(shards, key=lambda placed: placed[0][axis]):
            cut = reached if corner[axis] >= reached else cut
            groups.setdefault(cut, []).append((corner, shard))
            reached = max(reached, corner[axis] + shard.shape[axis])
        if len(groups) > 1:
            parts = (
                _tile(_with(low, axis, begin), _with(high, axis, end), groups[begin])
                for begin, end in zip(groups, [*list(groups)[1:], high[axis]], strict=True)
            )
            return join(list(parts), axis)
    raise ValueError(f"its shards leave a gap, or overlap, between {low} and {high}")


def _with(corner: list[int], axis: int, value: int) -> list[int]:
    return [*corner[:axis], value, *corner[axis + 1 :]]
