"""The distance between two tensors, from their fingerprints, with the bounds that it lies in."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from twinrun.checks.snapshot.fingerprint import DIGITS, Fingerprint
from twinrun.checks.snapshot.sketch import RELATIVE_ERROR, WIDTH
from twinrun.comparison.metrics.figures import Metrics, Tolerance
from twinrun.comparison.metrics.measure import Task

_STORED_ERROR = Fraction(2, 10 ** (DIGITS - 1))
"""Covers the rounding of a stored norm, squared, and of a stored sum."""
_RESOLUTION = Fraction(1, 2**44)
"""Covers the rounding in the sums of a sketch, as a share of the tensor's norm."""


class Estimate(NamedTuple):
    """Of each, only `rmse` and `relative_l2` have a meaning."""

    low: Metrics
    likely: Metrics
    high: Metrics
    relative_error: float


def estimate(baseline: Fingerprint, candidate: Fingerprint, task: Task) -> Estimate:
    """For the task's two tensors, which must be finite in the same places.

    The arithmetic is in fractions, which neither overflow nor vanish.
    """
    size, tolerance = task.baseline.size, task.tolerance
    count = size - sum(places.count for places in (baseline.nans, baseline.infinities) if places)
    parts = size * (2 if "complex" in task.baseline.dtype else 1)
    relative_error = RELATIVE_ERROR if parts > WIDTH else 0.0
    distance, norms = _sketch_distance(baseline, candidate), _norm(baseline) + _norm(candidate)
    # A small tensor is stored whole, and only 64-bit values beyond 2 ** 53 are rounded on the way.
    narrow = not any("64" in side.dtype for side in (task.baseline, task.candidate))
    rounding = 0 if parts <= WIDTH and (narrow or norms <= 2**53) else norms * _RESOLUTION
    error = Fraction(relative_error) + _STORED_ERROR
    signal, doubt = _squared_signal(baseline, count, tolerance)

    def metrics(distance: Fraction, squared_signal: Fraction) -> Metrics:
        return Metrics(
            count=count,
            max_abs=math.inf,
            squared_error=(distance * Fraction(tolerance.scale)) ** 2,
            squared_baseline=max(squared_signal, Fraction()),
        )

    return Estimate(
        metrics(max(distance - rounding, Fraction()) / (1 + error), signal + doubt),
        metrics(distance, signal),
        metrics((distance + rounding) / (1 - error), signal - doubt),
        relative_error,
    )


def _norm(values: Fingerprint) -> Fraction:
    return Fraction(values.norm) * Fraction(2) ** values.exponent


def _sketch_distance(one: Fingerprint, other: Fingerprint) -> Fraction:
    exponent = max((side.exponent for side in (one, other) if side.norm), default=0)
    left, right = (np.ldexp(side.numbers, side.exponent - exponent) for side in (one, other))
    return Fraction(math.hypot(*(left - right))) * Fraction(2) ** exponent


def _squared_signal(
    values: Fingerprint, count: int, tolerance: Tolerance
) -> tuple[Fraction, Fraction]:
    """The sum of (value * scale + offset) ** 2, and how far stored digits leave it in doubt."""
    scale, offset = Fraction(tolerance.scale), Fraction(tolerance.offset)
    squares = (scale * _norm(values)) ** 2
    cross = 2 * scale * offset * Fraction(values.sum) * Fraction(2) ** values.exponent
    return squares + cross + count * offset**2, (squares + abs(cross)) * _STORED_ERROR
