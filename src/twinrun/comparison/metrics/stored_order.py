"""Transposed views: in their stored order where both sides share it, and else tile by tile.

A comparison may take the elements in any order, as long as it is the same on both sides.
"""

import math
from collections.abc import Callable

from msgspec.structs import replace

from twinrun.sources.storage.records import is_local
from twinrun.sources.values.arrays import c_strides
from twinrun.sources.values.stored import ContiguousValues, ViewLayout
from twinrun.sources.values.strided import StridedValues, tiled_alike
from twinrun.tensors.dtypes import item_size
from twinrun.tensors.tensor import Tensor

Place = Callable[[int], int]
"""From an element's position as it was read to its position in C order."""


def in_stored_order(baseline: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor, Place] | None:
    old, new = baseline.values, candidate.values
    if not (isinstance(old, StridedValues) and isinstance(new, StridedValues)):
        return _in_tiles(baseline, candidate)
    shape, order = old.shape, old.stored_order()
    if (shape, order) != (new.shape, new.stored_order()):
        return None

    def reordered(tensor: Tensor, view: StridedValues) -> Tensor:
        lengths, strides = zip(*((shape[axis], view.strides[axis]) for axis in order), strict=True)
        layout = ViewLayout(view.offset, view.dtype, lengths, strides)
        return replace(tensor, shape=lengths, values=layout.values(view.record))

    def place(position: int) -> int:
        whole = 0
        for axis in reversed(order):
            position, index = divmod(position, shape[axis])
            whole += index * math.prod(shape[axis + 1 :])
        return whole

    return reordered(baseline, old), reordered(candidate, new), place


def _in_tiles(baseline: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor, Place] | None:
    """One side is a view and the other is in C order, so no one order suits both."""
    swapped = isinstance(candidate.values, StridedValues)
    view, plain = (side.values for side in (baseline, candidate)[:: -1 if swapped else 1])
    if not (isinstance(view, StridedValues) and isinstance(plain, ContiguousValues)):
        return None
    is_in_order = view.stored_order() == list(range(len(view.shape)))
    if is_in_order or not (is_local(view.record) and is_local(plain.record)):
        return None
    strides = tuple(c_strides(view.shape, item_size(plain.dtype)))
    other = StridedValues(plain.record, plain.offset, plain.dtype, view.shape, strides)
    old, new = tiled_alike(view, other)[:: -1 if swapped else 1]
    return replace(baseline, values=old), replace(candidate, values=new), old.place
