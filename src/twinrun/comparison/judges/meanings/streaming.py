"""Reading two tensors side by side, a few whole rows at a time, on several threads."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from twinrun.base.threads import thread_pool
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

Result = TypeVar("Result")
_BLOCK_ELEMENTS = 1 << 16
_SPAN_BLOCKS = 64
"""Fixed, so that sums do not depend on the threads."""


def map_rows(
    old: Tensor,
    new: Tensor,
    width: int,
    measure: Callable[[Array, Array, int], Result],
    merge: Callable[[Sequence[Result]], Result],
) -> Result:
    """`measure` gets each side's block, as rows of `width`, and the number of the first row."""
    block = max(_BLOCK_ELEMENTS // width, 1) * width

    def measure_span(start: int, stop: int) -> Result:
        sides = (side.values.blocks(start, stop, block) for side in (old, new))
        with np.errstate(all="ignore"):
            return merge(
                [
                    measure(before.reshape(-1, width), after.reshape(-1, width), first // width)
                    for before, after, first in zip(*sides, range(start, stop, block), strict=True)
                ]
            )

    span = _SPAN_BLOCKS * block
    if old.size > span and old.values.splittable and new.values.splittable:
        starts = range(0, old.size, span)
        with thread_pool() as pool:
            result = merge(list(pool.map(measure_span, starts, [*starts[1:], old.size])))
    else:
        result = measure_span(0, old.size)
    old.values.verify()
    new.values.verify()
    return result


def index_of(row: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(row, shape))) if shape else ()


def is_float(tensor: Tensor) -> bool:
    return "float" in tensor.dtype


def leading_rows(tensor: Tensor, width: int, elements: int) -> Iterator[Array]:
    """Rows of `width` in float64, in blocks of about `elements`, for a look at the first few."""
    step = max(elements // width, 1) * width
    # The first is asked for alone: to give all of a large transposed view, a reader copies it.
    for start, stop in pairwise(sorted({0, min(step, tensor.size), tensor.size})):
        for block in tensor.values.blocks(start, stop, step):
            yield block.astype(np.float64).reshape(-1, width)
