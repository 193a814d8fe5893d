"""How far apart two tensors are."""

import math
from functools import cache
from typing import Any

import numpy as np

from twinrun.tensors.dtypes import Array, dtype_name

MASKED = -5e3
"""Attention masks are -10,000, a type's least value or -inf. Any of them would swamp a norm."""


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype_name(dtype)


def widened(array: Array) -> Array:
    """Flat and in float64. A complex number becomes two."""
    flat = array.reshape(-1)
    return (
        flat.astype(np.complex128).view(np.float64)
        if flat.dtype.kind == "c"
        else flat.astype(float)
    )


def relative_error(candidate: Array, baseline: Array) -> float:
    """Relative L2, leaving out what both sides mask. An inf or NaN on one side only gives inf."""
    if candidate.size != baseline.size:
        return math.inf
    if baseline.dtype.kind in "OSU":
        return 0.0 if np.array_equal(candidate, baseline) else math.inf
    if baseline.dtype.kind in "iu" and baseline.itemsize >= 4:
        # Class 30,001 is no nearer to class 30,000 than any other is.
        return math.sqrt(
            np.count_nonzero(candidate.ravel() != baseline.ravel()) / (baseline.size or 1)
        )
    ours, theirs = widened(candidate), widened(baseline)
    with np.errstate(all="ignore"):
        if not (theirs.min(initial=0) > MASKED and theirs.max(initial=0) < math.inf):
            alike = np.isposinf(ours) & np.isposinf(theirs) | np.isnan(ours) & np.isnan(theirs)
            kept = ~((ours < MASKED) & masks(theirs) | alike)
            ours, theirs = ours[kept], theirs[kept]
        distance = _norm(ours - theirs)
        return (
            distance and distance / (_norm(theirs) or _norm(ours))
            if distance < math.inf
            else math.inf
        )


def _norm(flat: Array) -> float:
    # Not `flat @ flat`: BLAS wakes its threads for that, and they spin on the runtime's cores.
    return math.sqrt(np.einsum("i,i", flat, flat))


def masks(array: Array) -> Array:
    """Large negative values are masks only beside small ones, or where they cannot be data."""
    low = array < MASKED
    rest = np.abs(array[~low & np.isfinite(array)])
    beside_small = rest.size and rest.max() < -MASKED / 2
    return np.asarray(low if beside_small else np.isneginf(array) | _at_least_value(array))


def masked_error(candidate: Array, baseline: Array) -> float:
    """Of what `relative_error` leaves out. The least values of all types are alike."""
    if candidate.size != baseline.size or not all(is_float(a.dtype) for a in (candidate, baseline)):
        return 0.0
    low = candidate.ravel() < MASKED
    if not (low.any() and (low := low & masks(widened(baseline))).any()):
        return 0.0
    ours, theirs = (widened(each.ravel()[low]) for each in (candidate, baseline))
    with np.errstate(invalid="ignore"):
        apart = 1 - np.maximum(ours, theirs) / np.minimum(ours, theirs)
    has_room = [(each > -1e38) & (each <= -1e9) for each in (ours, theirs)]
    apart[_at_least_value(ours) & _at_least_value(theirs) & ~(has_room[0] & has_room[1])] = 0
    return _norm(apart) / math.sqrt(ours.size)


def _at_least_value(array: Array) -> Array:
    """At float16's least value, give or take a score, or near that of a wider type."""
    return np.asarray((np.abs(array + 65504) < 1e3) | (array <= -1e9))


def same_bits(left: Array, right: Array) -> bool:
    return (
        left.dtype == right.dtype
        and left.shape == right.shape
        and left.tobytes() == right.tobytes()
    )


def finite_or_none(error: float) -> float | None:
    return error if math.isfinite(error) else None
