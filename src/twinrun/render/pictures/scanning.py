"""Walking two tensors slab by slab, and gathering their difference into small arrays."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from twinrun.tensors.dtypes import Array
from twinrun.tensors.slabs import Box, boxes, slab_extents
from twinrun.tensors.tensor import Tensor

_SLAB = 1 << 19


def paired_slabs(baseline: Tensor, candidate: Tensor) -> Iterator[tuple[Box, Array, Array]]:
    for (box, before), (_, after) in zip(_slabs(baseline), _slabs(candidate), strict=True):
        yield box, before, after


def _slabs(tensor: Tensor) -> Iterator[tuple[Box, Array]]:
    extents = slab_extents(tensor.shape, _SLAB)
    blocks = tensor.values.blocks(0, tensor.size, math.prod(extents))
    held: Array = np.empty(0)
    for box in boxes(tensor.shape, extents):
        shape = [axis.stop - axis.start for axis in box]
        count = math.prod(shape)
        if not held.size:
            held = next(blocks)
        elif held.size < count:
            # The copy is made first: asking for a block reuses the memory of the last.
            held = np.concatenate([held.copy(), next(blocks)])
        yield box, held[:count].reshape(shape)
        held = held[count:]


def difference(before: Array, after: Array) -> Array:
    """Its size at each element: 0 where both are NaN, and infinite where just one is not finite."""
    if before.dtype == after.dtype and before.dtype.kind in "iu":
        gap = np.maximum(before, after) - np.minimum(before, after)
        return gap.view(f"u{gap.itemsize}")
    wide = np.result_type(_exact_type(before), _exact_type(after))
    before, after = before.astype(wide), after.astype(wide)
    with np.errstate(all="ignore"):
        sizes: Array = np.abs(after - before).astype(np.float64, copy=False)
    if (undefined := np.isnan(sizes)).any():
        same = (before == after) | (np.isnan(before) & np.isnan(after))
        sizes[undefined] = np.where(same[undefined], 0, np.inf)
    return sizes


def _exact_type(values: Array) -> type:
    if values.dtype in (np.int64, np.uint64):
        return np.longdouble
    return np.complex128 if values.dtype.kind == "c" else np.float64


class MaxPool:
    """The largest value in each cell of a grid over some axes, whatever the other indices."""

    def __init__(self, shape: Sequence[int], axes: Sequence[int], most_cells: int) -> None:
        """`axes` ascend, and `most_cells` bounds each."""
        self.axes = tuple(axes)
        self.spans = [-(-shape[axis] // most_cells) for axis in axes]
        counts = [-(-shape[axis] // span) for axis, span in zip(axes, self.spans, strict=True)]
        self.cells: Array = np.zeros(counts)

    def add(self, box: Box, values: Array) -> None:
        others = tuple(axis for axis in range(values.ndim) if axis not in self.axes)
        values = values.max(axis=others)
        target = []
        for place, (axis, span) in enumerate(zip(self.axes, self.spans, strict=True)):
            start, stop = box[axis].start, box[axis].stop
            target.append(slice(start // span, -(-stop // span)))
            if span > 1:
                edges = np.arange(-(start % span), stop - start, span).clip(0)
                values = np.maximum.reduceat(values, edges, axis=place)
        cells = self.cells[tuple(target)]
        np.maximum(cells, values, out=cells)
