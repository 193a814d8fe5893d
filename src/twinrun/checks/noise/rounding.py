"""What a row is allowed when its launches agree exactly, in a job that is noisy elsewhere.

They may agree by luck: the noise is mostly rounded away, or the race did not happen. That excuses
a few last-place steps, or a race seen in other rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from twinrun.checks.noise.gaps import CHAOS, MANY, Evidence, Gaps, pairs
from twinrun.checks.noise.statistics import LOWEST_LIMIT
from twinrun.tensors.tensor import Tensor

_ROUNDING_STEPS = 100
"""Reordering a long sum moves it by up to about this many rounding steps."""


def rounding_step(tensor: Tensor, magnitude: float, scale: float) -> float:
    """0 where noise is not rounded away: in ids and counts, and across many precise floats."""
    if tensor.dtype in ("uint8", "int8", "uint16", "int16"):
        return scale if tensor.size >= MANY else 0.0
    if "float" not in tensor.dtype:
        return 0.0
    from ml_dtypes import finfo

    # A Python float saved by a model was most likely computed in float32.
    precision = finfo("float32" if tensor.is_number else tensor.dtype)
    coarse = precision.bits <= 16 or tensor.size < MANY
    return float(precision.eps) * magnitude if coarse else 0.0


def is_rounding(row: Evidence, distance: float) -> bool:
    """In narrower floats, this many steps would be a real change."""
    if row.dtype not in ("float32", "float64"):
        return False
    return distance <= _ROUNDING_STEPS * float(np.finfo(row.dtype).eps) * row.contrast


def intermittent_races(rows: Sequence[Evidence], launches: Sequence[Gaps]) -> dict[str, float]:
    """For each dtype that is noisy, the relative size of rounding noise that comes and goes."""
    races: dict[str, float] = {}
    for row, gaps in zip(rows, launches, strict=True):
        least, most = float(pairs(gaps.l2).min()), float(gaps.l2.max())
        if most > 0:
            race = most / row.contrast if least == 0 and is_rounding(row, most) else 0.0
            races[row.dtype] = max(race, races.get(row.dtype, 0.0))
    return races


def rounding_allowance(row: Evidence, flips: float, races: dict[str, float]) -> float:
    """The L2 distance allowed, if `flips` elements may each be a step off."""
    noisy_elsewhere = row.dtype in races or (bool(races) and "float" in row.dtype)
    steps = math.sqrt(flips) * row.step if noisy_elsewhere else 0.0
    # In a picture that is nearly black, or in a coarse type, a few steps are the whole signal.
    steps = min(steps, CHAOS * row.contrast)
    return max(steps, LOWEST_LIMIT * races.get(row.dtype, 0.0) * row.contrast)
