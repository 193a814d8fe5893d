"""Values that lie in a record: the hot path of every comparison."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from twinrun.sources.entries import cut_short
from twinrun.sources.storage.records import Record
from twinrun.tensors.dtypes import Array, ElementType, canonical, item_size, numpy_dtype
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor, Values


class ContiguousValues(Struct):
    record: Record
    offset: int
    dtype: ElementType

    @property
    def splittable(self) -> bool:
        return self.record.seekable

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        if start >= stop:
            return
        dtype, width = numpy_dtype(self.dtype), item_size(self.dtype)
        as_stored = dtype.isnative and dtype.kind != "b"
        raw = np.empty(min(size, stop - start) * width, np.uint8)
        buffer, block = raw.data, raw.view(dtype)
        reader = self.record.open()
        try:
            while stop - start > size:
                reader.fill(buffer, self.offset + start * width)
                yield block if as_stored else canonical(block)
                start += size
            if stop - start < block.size:
                buffer, block = buffer[: (stop - start) * width], block[: stop - start]
            reader.fill(buffer, self.offset + start * width)
        finally:
            reader.close()
        # Closed first: a caller need not ask past the last block for its CRC to be counted.
        yield block if as_stored else canonical(block)

    def verify(self) -> None:
        self.record.verify()


class ViewLayout:
    """Where a view's elements lie. Offset and strides are in bytes; no strides means C order."""

    __slots__ = ("axes", "dtype", "end", "offset", "size")

    def __init__(
        self,
        offset: int,
        dtype: ElementType,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> None:
        count, width = math.prod(shape), item_size(dtype)
        in_order = [(count, width)]
        axes = _merge_axes(shape, strides) if strides and count > 1 else in_order
        self.dtype = dtype
        self.size = count * width
        # An empty view may begin past the end of its storage.
        self.offset = offset if count else 0
        self.end = self.offset + sum((size - 1) * stride for size, stride in axes) + width
        self.axes = None if axes == in_order else axes

    def values(self, record: Record) -> Values:
        if self.end > record.size:
            raise cut_short("the data", self.end, record.size)
        record, offset = record.shortcut(self.offset)
        if self.axes is None:
            return ContiguousValues(record, offset, self.dtype)
        from twinrun.sources.values.strided import StridedValues

        sizes, steps = zip(*self.axes, strict=True)
        return StridedValues(record, offset, self.dtype, sizes, steps)


def fortran_strides(shape: Sequence[int], width: int) -> list[int]:
    return [width * math.prod(shape[:axis]) for axis in range(len(shape))]


def _merge_axes(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest (size, stride) axes that visit the same bytes in the same order."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == size * stride:
            axes[-1] = (axes[-1][0] * size, stride)
        else:
            axes.append((size, stride))
    return axes


def bytes_of(record: Record) -> Tensor:
    return Tensor("uint8", (record.size,), ContiguousValues(record, 0, "uint8"))
