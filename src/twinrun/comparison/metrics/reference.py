"""The arithmetic of a comparison in NumPy, for finite values of every type and magnitude.

It checks the kernel, stands in for it without a compiler, and takes what the kernel declines.
"""

import math
import sys
from fractions import Fraction

import numpy as np

from twinrun.comparison.metrics.figures import BlockFigures, Sum, Tolerance
from twinrun.tensors.dtypes import Array

_SAFE_EXPONENT = 400  # Squares of magnitudes within 2 ** ±400 sum safely in float64.


@np.errstate(all="ignore")
def measure_finite(baseline: Array, candidate: Array, tolerance: Tolerance) -> BlockFigures:
    if not baseline.size:
        return (0, 0, 0.0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0.0, 0.0)
    atol, rtol, scale, offset, cosine = tolerance
    wide = np.result_type(baseline.dtype, candidate.dtype, np.float64)
    b, c = baseline.astype(wide), candidate.astype(wide)
    difference, lost = c - b, None
    if _is_64_bit_integer(baseline) or _is_64_bit_integer(candidate):
        difference, lost = _long_difference(baseline, candidate, wide)
    error = np.abs(difference) * scale
    stored_b, stored_c = b, c
    if (scale, offset) != (1, 0):
        b, c, lost = b * scale + offset, c * scale + offset, None
    size = np.abs(b)
    slack = rtol * size
    if np.isinf(peak := size.max()):  # The modulus of a finite complex value can overflow.
        slack = np.where(np.isinf(size), 2 * (rtol * np.abs(b / 2)), slack)
    outside = error > atol + slack
    excess = error - slack

    largest = int(error.argmax())
    differing = int(np.count_nonzero(difference))
    max_abs = max(float(error[largest]), math.ulp(0.0)) if differing else 0.0
    if lost is not None and max_abs >= 2**53:
        outside |= (error == atol + slack) & (lost > 0)
        largest = int(np.where(error == max_abs, lost, -np.inf).argmax())
        max_abs = int(max_abs) + int(lost[largest])
    if np.isfinite(error[largest]):
        squared_error = _sum_of_products(error, error)
    else:  # The difference of two finite values overflowed. A quarter of it cannot.
        quarter = np.abs(stored_c / 4 - stored_b / 4)
        squared_error = (4 * Fraction(scale)) ** 2 * Fraction(_sum_of_products(quarter, quarter))
        quarter_slack = rtol * np.abs(stored_b / 4 * scale + offset / 4)
        outside = np.where(np.isinf(error), quarter * scale > atol / 4 + quarter_slack, outside)
        excess = np.where(np.isinf(error), 4 * (quarter * scale - quarter_slack), excess)

    furthest = int(excess.argmax()) if excess.max() > 0 else 0
    return (
        differing,
        int(np.count_nonzero(outside)),
        max_abs,
        largest,
        max(float(excess[furthest]), 0.0),
        furthest,
        min(float(peak), sys.float_info.max),
        squared_error,
        _sum_of_products(b, b),
        _sum_of_products(c, c) if cosine else 0.0,
        _sum_of_products(b, c) if cosine else 0.0,
    )


def _is_64_bit_integer(block: Array) -> bool:
    return block.dtype.kind in "iu" and block.itemsize == 8


def _long_difference(
    baseline: Array, candidate: Array, wide: np.dtype[np.generic]
) -> tuple[Array, Array | None]:
    """The difference, rounded once; and for two integers, what its size lost in that rounding."""

    def halves(block: Array) -> tuple[Array, Array]:
        if block.dtype.kind not in "iu":
            return block.astype(wide), np.zeros(1, wide)
        block = block if block.itemsize == 8 else block.astype(np.int64)
        low = np.fmod(block, block.dtype.type(2**32))
        return (block - low).astype(wide), low.astype(wide)

    (b_high, b_low), (c_high, c_low) = halves(baseline), halves(candidate)
    high, low = c_high - b_high, c_low - b_low
    difference = high + low
    if baseline.dtype.kind in "iub" and candidate.dtype.kind in "iub":
        return difference, ((high - difference) + low) * np.sign(difference)
    return difference, None


def _sum_of_products(x: Array, y: Array) -> Sum:
    """The real inner product, taken at a scale where nothing overflows or vanishes."""
    (x, x_exponent), (y, y_exponent) = _normalised(x), _normalised(y)
    total = float((x * y).sum())
    if not np.isfinite(total):
        raise OverflowError("rescaling takes a value beyond the range of float64")
    if x_exponent or y_exponent:
        return Fraction(total) * Fraction(2) ** (x_exponent + y_exponent)
    return total


def _normalised(values: Array) -> tuple[Array, int]:
    parts = values.view(values.real.dtype)
    exponent = int(np.frexp(max(parts.max(), -parts.min()))[1])
    return (parts, 0) if abs(exponent) < _SAFE_EXPONENT else (np.ldexp(parts, -exponent), exponent)
