"""Each side's distance from a reference: as a whole, at its worst element and in its worst row."""

import math
from operator import itemgetter

import numpy as np

from twinrun.comparison.metrics.masks import shared_mask, wide_blocks
from twinrun.report.yardstick import ReferenceErrors
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_BLOCK = 1 << 16
_NARROWEST_ROW = 32
"""Shorter rows are taken together, as the error of a few elements is mostly chance."""
_WIDEST_ROW = 4096
"""A longer row is judged in pieces, so that a wrong tail is not lost in it."""
_QUIET = 0.1
"""No row's norm counts as less than this share of the usual one."""


class _Tally:
    """One side's errors so far, in units of the reference's peak so that no square overflows."""

    def __init__(self) -> None:
        self.squares, self.differing = 0.0, 0
        self.largest = self.worst_row = (0.0, 0)

    def add(self, errors: Array, first: int, starts: Array, norms: Array) -> None:
        squares = np.add.reduceat(errors * errors, starts)
        self.squares += float(squares.sum())
        self.differing += int(np.count_nonzero(errors))
        at = int(errors.argmax())
        self.largest = max(self.largest, (float(errors[at]), first + at), key=itemgetter(0))
        shares = np.sqrt(squares / norms)
        at = int(shares.argmax())
        self.worst_row = max(
            self.worst_row, (float(shares[at]), first + int(starts[at])), key=itemgetter(0)
        )


@np.errstate(all="ignore")
def reference_errors(
    reference: Tensor, baseline: Tensor, candidate: Tensor, *, masked: bool
) -> tuple[ReferenceErrors, ReferenceErrors, int]:
    """The errors of both sides, which must be finite in the same places.

    Also counts the places where the reference is finite and they are not, or the reverse.
    """
    tensors, shape = (reference, baseline, candidate), reference.shape
    width = shape[-1] if shape else 1
    width *= math.ceil(_NARROWEST_ROW / width)
    size = max(_BLOCK // width, 1) * width if width <= 16 * _BLOCK else _BLOCK
    unit, usual = _scale(tensors, masked)
    tallies, signal, unmatched, first, rows = (_Tally(), _Tally()), 0.0, 0, 0, 0
    for blocks in wide_blocks(tensors, size):
        truth, *sides = blocks
        unmatched += int(np.count_nonzero(np.isfinite(truth) != np.isfinite(sides[0])))
        kept = _kept(blocks, masked)
        magnitudes = np.where(kept, np.abs(truth) / unit, 0)
        starts = _row_starts(truth.size, width)
        norms = np.add.reduceat(magnitudes * magnitudes, starts)
        signal += float(norms.sum())
        norms = np.maximum(norms, (_QUIET * usual) ** 2 * np.diff(starts, append=truth.size))
        for tally, side in zip(tallies, sides, strict=True):
            tally.add(np.where(kept, np.abs(side - truth) / unit, 0), first, starts, norms)
        first, rows = first + truth.size, rows + len(starts)
    reference.values.verify()

    def errors(tally: _Tally) -> ReferenceErrors:
        relative = math.sqrt(tally.squares / signal) if signal else math.inf
        return ReferenceErrors(
            relative_l2=relative if tally.differing else 0.0,
            max_abs=tally.largest[0] * unit,
            max_abs_at=tuple(map(int, np.unravel_index(tally.largest[1], shape))),
            row=tally.worst_row[0] if rows > 1 else 0.0,
            row_at=tuple(map(int, np.unravel_index(tally.worst_row[1], shape))),
            differing=tally.differing,
        )

    return errors(tallies[0]), errors(tallies[1]), unmatched


def _kept(blocks: list[Array], masked: bool) -> Array:
    kept: Array = np.isfinite(blocks[0]) & np.isfinite(blocks[1])
    return kept & ~shared_mask(blocks) if masked else kept


def _scale(tensors: tuple[Tensor, ...], masked: bool) -> tuple[float, float]:
    """The reference's largest magnitude, and its mean magnitude as a share of that."""
    peak, total, count = 0.0, 0.0, 0
    for blocks in wide_blocks(tensors if masked else tensors[:1]):
        kept = _kept(blocks, masked) if masked else np.isfinite(blocks[0])
        magnitudes = np.abs(blocks[0][kept])
        peak = max(peak, float(magnitudes.max(initial=0)))
        total += float((magnitudes / tensors[0].size).sum())
        count += magnitudes.size
    return (peak, total / peak * tensors[0].size / count) if peak else (1.0, 1.0)


def _row_starts(size: int, width: int) -> Array:
    """Where each row of a block starts. A short remainder joins the row before it."""
    pieces = math.ceil(width / _WIDEST_ROW)
    starts = (np.arange(0, size, width)[:, None] + np.arange(pieces) * width // pieces).ravel()
    kept: Array = starts[(starts == 0) | (starts <= size - _NARROWEST_ROW)]
    return kept
