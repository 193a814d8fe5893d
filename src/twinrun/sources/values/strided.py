"""Transposed, stepped and expanded views of a record, gathered in bounded memory.

A view is read in slabs that follow C order. Where each slab would touch much of the record,
as in a large transpose, the cost would be quadratic. Such a view is first copied to a scratch
file in C order, by tiles that make long runs on both sides.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate

from msgspec import Struct

from twinrun.sources.storage.records import Reader, Record, fill_runs
from twinrun.sources.storage.scratch import Scratch, seekable
from twinrun.sources.values.arrays import c_strides
from twinrun.tensors.dtypes import Array, ElementType, canonical, item_size, numpy_dtype
from twinrun.tensors.lazy import np
from twinrun.tensors.slabs import Box, boxes, reblock, slab_extents, slabs

SLAB_BYTES = 8 << 20
TILE_BYTES = 2 << 20
READ_BYTES = 1 << 20
CALL_BYTES = 4096
"""A system call costs about as much as copying this many bytes, so smaller gaps are read."""
_STAGING_COST = 8
"""Of writing a byte to the scratch file and reading it back, in bytes read."""


class StridedValues(Struct):
    record: Record
    offset: int
    dtype: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    splittable: bool = False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return reblock(map(canonical, self._pieces(start, stop)), size)

    def verify(self) -> None:
        self.record.verify()

    def _pieces(self, start: int, stop: int) -> Iterator[Array]:
        width = item_size(self.dtype)
        most = max(1, SLAB_BYTES // width)
        buffer = np.empty(min(most, math.prod(self.shape)), numpy_dtype(self.dtype))
        with closing(seekable(self.record).open()) as reader:
            if stop - start <= most or not self._staging_pays(most):
                for box, wanted in slabs(self.shape, most, start, stop):
                    yield self._gather(reader, box, buffer).reshape(-1)[wanted]
                return
            ordered = self._stage(reader, buffer)
        for chunk in ordered.chunks(start * width, stop * width):
            yield np.frombuffer(chunk, numpy_dtype(self.dtype))

    def _gather(self, reader: Reader, box: Box, buffer: Array) -> Array:
        extents = [axis.stop - axis.start for axis in box]
        out = buffer[: math.prod(extents)].reshape(extents)
        corner = _corner(box, self.strides)
        order = self.stored_order()
        # As plain words: NumPy copies ml_dtypes' types one call at a time.
        words = out.view(f"u{out.itemsize}") if out.itemsize in (1, 2, 4, 8) else out
        _fill(reader, words.transpose(order), self.offset + corner, sorted(self.strides)[::-1])
        return out

    def stored_order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def is_dense(self) -> bool:
        """Whether its elements fill a range of the record, each once."""
        sizes = tuple(self.shape[axis] for axis in self.stored_order())
        return sorted(self.strides) == sorted(c_strides(sizes, item_size(self.dtype)))

    def _cost(self, extents: Sequence[int]) -> float:
        """Bytes read, or their worth in calls, for each byte of a box."""
        order = self.stored_order()
        sizes = [extents[axis] for axis in order]
        outer, run = _runs(sizes, sorted(self.strides)[::-1], item_size(self.dtype))
        return (run + CALL_BYTES) / (math.prod(sizes[outer:]) * item_size(self.dtype))

    def _staging_pays(self, most: int) -> bool:
        staged = self._cost(self._tile(most)) + _STAGING_COST
        return self._cost(slab_extents(self.shape, most)) > staged

    def _tile(self, most: int) -> list[int]:
        """Grown in turn along the innermost unfilled axis of the record, and of C order."""
        tile = [1] * len(self.shape)
        orders = (self.stored_order()[::-1], list(range(len(tile)))[::-1])
        while True:
            for order in orders:
                axis = next((axis for axis in order if tile[axis] < self.shape[axis]), None)
                if axis is None or 2 * math.prod(tile) > most:
                    return tile
                tile[axis] = min(2 * tile[axis], self.shape[axis])

    def _stage(self, reader: Reader, buffer: Array) -> Record:
        width = item_size(self.dtype)
        ordered = Scratch(self.record.name, math.prod(self.shape) * width)
        steps = c_strides(self.shape, width)
        for box in boxes(self.shape, self._tile(buffer.size)):
            tile = self._gather(reader, box, buffer)
            outer = max((a for a, size in enumerate(tile.shape) if size < self.shape[a]), default=0)
            data, run = tile.reshape(-1).view(np.uint8).data, math.prod(tile.shape[outer:]) * width
            offsets = _offsets(_corner(box, steps), tile.shape[:outer], steps[:outer])
            for index, offset in enumerate(offsets.tolist()):
                ordered.write(data[index * run : (index + 1) * run], offset)
        return ordered


class TiledValues(Struct):
    """A view's elements tile by tile, and in C order within each: not the order of a tensor."""

    view: StridedValues
    tiles: list[Box]
    starts: list[int]
    """The position of each tile's first element, and then the number of all."""
    crc_shares: dict[int, int]
    """Of the tiles that the kernel has read, by the offset of their last element."""
    splittable: bool = True

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return reblock(map(canonical, self._pieces(start, stop)), size)

    def verify(self) -> None:
        self.view.verify()

    def _pieces(self, start: int, stop: int) -> Iterator[Array]:
        buffer = np.empty(self.starts[1], numpy_dtype(self.view.dtype))
        with closing(self.view.record.open()) as reader:
            for at in range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)):
                tile, first = self.view._gather(reader, self.tiles[at], buffer), self.starts[at]
                yield tile.reshape(-1)[max(start - first, 0) : stop - first]

    def place(self, position: int) -> int:
        """From a position in this order to that in C order."""
        at = bisect_right(self.starts, position) - 1
        rest, whole, step = position - self.starts[at], 0, 1
        for axis, length in zip(self.tiles[at][::-1], self.view.shape[::-1], strict=True):
            rest, index = divmod(rest, axis.stop - axis.start)
            whole, step = whole + (axis.start + index) * step, step * length
        return whole

    def layout(self, start: int) -> tuple[int, list[tuple[int, int, int]]]:
        """Where the tile that begins at `start` lies in the record, and its axes in stored order.

        Each is a size above 1, and a stride in bytes in the record and in the tile.
        """
        view, tile = self.view, self.tiles[bisect_left(self.starts, start)]
        sizes = tuple(axis.stop - axis.start for axis in tile)
        steps = c_strides(sizes, item_size(view.dtype))
        axes = [(sizes[a], view.strides[a], steps[a]) for a in view.stored_order() if sizes[a] > 1]
        return view.offset + _corner(tile, view.strides), axes


def tiled_alike(view: StridedValues, other: StridedValues) -> tuple[TiledValues, TiledValues]:
    """In tiles that make long runs in the view's record, and in one that is in C order."""
    most = TILE_BYTES // max(item_size(view.dtype), item_size(other.dtype))
    tiles = list(boxes(view.shape, view._tile(most)))
    sizes = (math.prod(axis.stop - axis.start for axis in tile) for tile in tiles)
    starts = [0, *accumulate(sizes)]
    return TiledValues(view, tiles, starts, {}), TiledValues(other, tiles, starts, {})


def _corner(box: Box, strides: Sequence[int]) -> int:
    return sum(axis.start * stride for axis, stride in zip(box, strides, strict=True))


def _runs(sizes: Sequence[int], strides: Sequence[int], width: int) -> tuple[int, int]:
    """How many leading axes need a read for each index, and the bytes in one such read."""
    outer, run = len(sizes), width
    while outer and (sizes[outer - 1] == 1 or strides[outer - 1] - run <= CALL_BYTES):
        outer -= 1
        run += (sizes[outer] - 1) * strides[outer]
    return outer, run


def _offsets(corner: int, sizes: Sequence[int], strides: Sequence[int]) -> Array:
    offsets = np.array([corner], np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        offsets = (offsets[:, None] + np.arange(size) * stride).ravel()
    return offsets


def _fill(reader: Reader, out: Array, offset: int, strides: Sequence[int]) -> None:
    """Read a box whose axes are in order of falling stride."""
    outer, run = _runs(out.shape, strides, out.itemsize)
    count = math.prod(out.shape[:outer])
    if out.flags.c_contiguous and out.strides[outer:] == tuple(strides[outer:]):
        offsets = _offsets(offset, out.shape[:outer], strides[:outer])
        fill_runs(reader, out.reshape(-1).view(np.uint8).data, offsets, run)
        return
    if count * run > READ_BYTES and out.size > 1:
        axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
        first, second = np.array_split(out, 2, axis)
        _fill(reader, first, offset, strides)
        _fill(reader, second, offset + first.shape[axis] * strides[axis], strides)
        return
    # Rows a power of two apart would evict one another from the cache, at four times the cost.
    pitch = run + 64 if run % 256 == 0 else run
    raw = np.empty(count * pitch, np.uint8)
    fill_runs(reader, raw.data, _offsets(offset, out.shape[:outer], strides[:outer]), run)
    packed = [pitch * math.prod(out.shape[axis + 1 : outer]) for axis in range(outer)]
    out[...] = np.ndarray(out.shape, out.dtype, raw, strides=(*packed, *strides[outer:]))
