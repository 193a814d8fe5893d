"""Two views that are transposed alike, read in the order in which they are stored.

A comparison may take the elements in any order, as long as it is the same on both sides.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from twinrun.sources.values.stored import ViewLayout
from twinrun.sources.values.strided import StridedValues
from twinrun.tensors.tensor import Tensor

Place = Callable[[int], int]
"""From an element's position as it was read to its position in C order."""


def in_stored_order(baseline: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor, Place] | None:
    old, new = baseline.values, candidate.values
    if not (isinstance(old, StridedValues) and isinstance(new, StridedValues)):
        return None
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
