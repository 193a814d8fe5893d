"""The steps whose writes an input still holds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from twinrun.checks.trace.records import Operand, TensorLayout
from twinrun.checks.trace.traces import At, Trace

_LARGEST_MASK = 1 << 27
_LONG_CHAIN = 16


class Write(NamedTuple):
    at: At
    slot: int

    @property
    def output(self) -> Operand:
        return self.at.step.outputs[self.slot]


def last_write(trace: Trace, operand: Operand) -> Write | None:
    return Write(At(trace, operand.step), operand.slot) if operand.step >= 0 else None


def live_writes(trace: Trace, read: Operand, is_followed: Callable[[At], bool]) -> list[Write]:
    """Newest first. Writes to other parts of the storage, and overwritten ones, are left out.

    A cache that grows by a row a step would take quadratic time, so a long chain ends at a step
    that `is_followed` already.
    """
    write = last_write(trace, read)
    if write is None or write.output.step < 0:
        return [write] if write else []
    unexplained = _Elements(trace.layout(read), read.offset)
    live, seen = [], 0
    while write and unexplained.remain:
        output = write.output
        whole = output.step < 0 or write.at.site.kind == "unseen"
        if whole or unexplained.take(trace.layout(output), output.offset):
            live.append(write)
            if whole or (seen >= _LONG_CHAIN and is_followed(write.at)):
                break
        seen += 1
        write = last_write(trace, output)
    return live


def _span(layout: TensorLayout) -> int:
    """In elements, from the first to the last."""
    if 0 in layout.shape:
        return 0
    return 1 + sum(
        (n - 1) * step for n, step in zip(layout.shape, layout.strides or (), strict=False)
    )


class _Elements:
    """The elements of a view that no write has accounted for yet."""

    def __init__(self, layout: TensorLayout, offset: int) -> None:
        self._item_size = layout.item_size
        self._start, self._stop = offset, offset + _span(layout)
        self._mask: np.ndarray | None = None
        self.remain = 1
        if self._stop - self._start <= _LARGEST_MASK:
            self._mask = np.zeros(self._stop - self._start, np.bool_)
            _view(self._mask, layout, 0)[...] = True
            self.remain = int(np.count_nonzero(self._mask))

    def take(self, layout: TensorLayout, offset: int) -> bool:
        """Strike off what a write covers, and say whether it covered any."""
        size = layout.item_size
        start, stop = offset * size, (offset + _span(layout)) * size
        if stop <= self._start * self._item_size or start >= self._stop * self._item_size:
            return False
        # The mask grows to hold a write that sticks out of the view, if that is affordable.
        before, after = max(0, self._start - offset), max(0, offset + _span(layout) - self._stop)
        comparable = size == self._item_size and layout.strides is not None
        if self._mask is None or not comparable or before + after + len(self._mask) > _LARGEST_MASK:
            return True
        if before or after:
            self._mask = np.pad(self._mask, (before, after))
            self._start, self._stop = self._start - before, self._stop + after
        covered = _view(self._mask, layout, offset - self._start)
        count = int(np.count_nonzero(covered))
        covered[...] = False
        self.remain = max(0, self.remain - count)
        return count > 0


def _view(mask: np.ndarray, layout: TensorLayout, offset: int) -> np.ndarray:
    axes = [(n, step) for n, step in zip(layout.shape, layout.strides or (), strict=False) if step]
    if not _span(layout):
        return mask[:0]
    return as_strided(mask[offset:], [n for n, _ in axes], [step for _, step in axes])
