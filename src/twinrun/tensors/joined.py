"""Shards as the one tensor that they were cut from: a view that is read in blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

Placed = tuple[Sequence[int], Tensor]
"""A shard, after the index of its first element in the whole."""
_BUFFERED_BLOCKS = 8
"""Shards that are read in turns share this much memory."""


class Cursor:
    """Hands out a run of a tensor's elements in pieces of any length."""

    def __init__(self, tensor: Tensor, start: int, stop: int, size: int) -> None:
        self._blocks = tensor.values.blocks(start, stop, size)
        self._held: Array = np.empty(0)

    def take(self, count: int) -> Array:
        """Valid until the next call."""
        pieces = []
        while count > self._held.size:
            if self._held.size:
                pieces.append(self._held.copy())
                count -= self._held.size
            self._held = next(self._blocks)
        last, self._held = self._held[:count], self._held[count:]
        return np.concatenate([*pieces, last]) if pieces else last


@dataclass(frozen=True, slots=True)
class Joined:
    """In C order the whole is rows that each hold one run of every part, so parts read forward."""

    parts: tuple[Tensor, ...]
    axis: int

    @property
    def splittable(self) -> bool:
        return all(part.values.splittable for part in self.parts)

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        if start >= stop:
            return
        out: Array | None = None
        cursors: dict[int, Cursor] = {}
        runs = [math.prod(part.shape[self.axis :]) for part in self.parts]
        *firsts, period = accumulate(runs, initial=0)
        share = max(1, min(size, size * _BUFFERED_BLOCKS // len(runs)))

        def before(position: int, index: int) -> int:
            rows, column = divmod(position, period)
            return rows * runs[index] + min(max(column - firsts[index], 0), runs[index])

        for first in range(start, stop, size):
            length = min(size, stop - first)
            for at, rows, column, width in _rectangles(first, length, period):
                for index, part in enumerate(self.parts):
                    low = max(firsts[index] - column, 0)
                    high = min(firsts[index] + runs[index] - column, width)
                    if low >= high:
                        continue
                    end = before(stop, index)
                    if index not in cursors:
                        cursors[index] = Cursor(part, before(start, index), end, share)
                    piece = cursors[index].take(rows * (high - low))
                    out = np.empty(length, piece.dtype) if out is None else out
                    target = _words(out)[at : at + rows * width].reshape(rows, width)
                    target[:, low:high] = _words(piece).reshape(rows, -1)
                    if before(first + at + rows * width, index) == end:
                        del cursors[index]
            assert out is not None
            yield out[:length]

    def verify(self) -> None:
        for part in self.parts:
            part.values.verify()


def _rectangles(first: int, length: int, period: int) -> Iterator[tuple[int, int, int, int]]:
    """A run of elements as whole rows and pieces of rows: offset, rows, first column, width."""
    at = 0
    while at < length:
        column = (first + at) % period
        width = min(period - column, length - at)
        rows = (length - at) // period if width == period else 1
        yield at, rows, column, width
        at += rows * width


def _words(block: Array) -> Array:
    """NumPy copies ml_dtypes' types one call at a time, and plain integers in bulk."""
    return block.view(f"u{block.itemsize}") if block.dtype.isbuiltin == 2 else block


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
