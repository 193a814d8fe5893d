"""Values that differ from their stored bytes: conjugated, packed, quantised or encoded."""

import math
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from twinrun.sources.entries import Refusal, damaged
from twinrun.sources.storage.records import Record
from twinrun.tensors.dtypes import Array, canonical, numpy_dtype
from twinrun.tensors.lazy import np
from twinrun.tensors.slabs import reblock
from twinrun.tensors.tensor import Tensor, Values


class _Derived(Struct):
    stored: Values

    @property
    def splittable(self) -> bool:
        return self.stored.splittable

    def verify(self) -> None:
        self.stored.verify()


class MappedValues(_Derived):
    convert: Callable[[Array], Array]
    """Element by element."""

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return map(self.convert, self.stored.blocks(start, stop, size))


def widen_complex32(block: Array) -> Array:
    return block.view(np.float16).astype(np.float32).view(np.complex64)


class PackedValues(_Derived):
    """Every `width` stored bytes hold `count` values."""

    unpack: Callable[[Array], Array]
    count: int
    width: int

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return reblock(self._pieces(start, stop, -(-size // self.count)), size)

    def _pieces(self, start: int, stop: int, at_once: int) -> Iterator[Array]:
        first, last = start // self.count, -(-stop // self.count)
        position = first * self.count
        for data in self.stored.blocks(first * self.width, last * self.width, at_once * self.width):
            values = self.unpack(data)
            yield values[max(0, start - position) : stop - position]
            position += values.size


def float4_values(stored: Values) -> Values:
    """Two in each stored byte, the first in the low bits."""

    def unpack(data: Array) -> Array:
        return np.stack([data & 0xF, data >> 4], axis=1).ravel().view(numpy_dtype("float4_e2m1fn"))

    return PackedValues(stored, unpack, 2, 1)


class DequantisedValues(_Derived):
    """(stored - zero point) * scale, with one of each for the tensor or for each channel."""

    scales: Tensor
    zero_points: Tensor
    channel_stride: int

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        scales = self.scales.read().reshape(-1).astype(np.float32)
        zero_points = self.zero_points.read().reshape(-1).astype(np.float64)
        for block in self.stored.blocks(start, stop, size):
            channels: Array | int = 0
            if scales.size > 1:
                channels = np.arange(start, start + block.size) // self.channel_stride % scales.size
            with np.errstate(all="ignore"):
                values = (block - zero_points[channels]).astype(np.float32) * scales[channels]
            yield values
            start += block.size


class LoadedValues(Struct):
    """Values that a library decodes whole, or frame by frame, each time they are wanted."""

    load: Callable[[], Iterable[Array]]
    record: Record
    shape: tuple[int, ...]
    splittable: bool = False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        return reblock(self._pieces(start, stop), size)

    def _pieces(self, start: int, stop: int) -> Iterator[Array]:
        position = 0
        try:
            for array in self.load():
                yield canonical(array.ravel()[max(0, start - position) : max(0, stop - position)])
                position += array.size
            if position != math.prod(self.shape):
                raise damaged("its data does not fit the shape in its header")
        except Refusal as refusal:
            raise refusal.naming(self.record.name) from None

    def verify(self) -> None:
        self.record.verify()
