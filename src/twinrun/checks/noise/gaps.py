"""How far apart some launches are in one tensor, and what that says about their noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from twinrun.report.noise import Modes
from twinrun.tensors.dtypes import Array

CHAOS = 0.25
"""Noise of this share of the signal leaves nothing to judge by."""
MANY = 32
"""Fewer differing elements than this may be rare flips, which come and go by chance."""
_MODE_GAP = 10.0


@dataclass(frozen=True)
class Gaps:
    """Symmetric matrices with a row and a column for each launch."""

    l2: Array
    peak: Array
    """The largest difference in one element."""
    differing: Array

    @property
    def count(self) -> int:
        return len(self.l2)

    def among(self, launches: Sequence[int]) -> "Gaps":
        cells = np.ix_(launches, launches)
        return Gaps(self.l2[cells], self.peak[cells], self.differing[cells])

    def without_peaks(self) -> Array:
        """Distances less their largest element, which heavy tails would otherwise rule."""
        share = np.divide(self.peak, self.l2, out=np.ones_like(self.l2), where=self.l2 > 0)
        trimmed: Array = self.l2 * np.sqrt(np.maximum(1 - share**2, 0))
        return trimmed


@dataclass(frozen=True)
class Evidence:
    """One row's measurements."""

    gaps: Gaps
    size: int
    dtype: str
    signal: float
    """The baseline's L2 norm."""
    contrast: float
    """The part of `signal` that noise could drown: a mask or an offset does not count."""
    step: float
    """The dtype's smallest step, or 0 where rounding hides no noise."""


def pairs(matrix: Array) -> Array:
    """Each pair's entry, once."""
    above_diagonal: Array = matrix[~np.tri(len(matrix), dtype=bool)]
    return above_diagonal


def rms(values: Array) -> float:
    return math.hypot(*values) / math.sqrt(len(values))


def unevenness(distances: Array) -> float:
    """An estimate of one over the number of independent directions that the noise takes.

    Noise in many directions puts all launches equally far apart, which gives 0. Noise in one
    direction, such as a common gain, puts them on a line, which gives 1; so does noise whose size
    swings from launch to launch. This is the ratio of the unbiased estimates of tr(S²) and
    tr(S)² for the noise's covariance S. It takes three launches or more.
    """
    count = len(distances)
    centring = np.eye(count) - 1 / count
    gram = centring @ (distances / distances.max()) ** 2 @ centring
    ratio = min(float(np.sum(gram**2) / np.trace(gram) ** 2), 1.0)
    return max(((count - 1) * ratio - 1) / (count - 2 * ratio), 0.0)


def find_modes(gaps: Gaps) -> Modes:
    """Groups of launches that are far closer to each other than to the rest; empty if none."""
    levels = np.unique([0.0, *pairs(gaps.l2)])
    for inner, outer in zip(levels[-2::-1], levels[:0:-1], strict=True):
        if outer < _MODE_GAP * inner:
            continue
        near = gaps.l2 <= inner
        modes = tuple(sorted({tuple(np.flatnonzero(row).tolist()) for row in near}))
        disjoint = sum(map(len, modes)) == gaps.count
        if disjoint and len(modes) < gaps.count and _are_real(modes, gaps, near):
            return modes
    return ()


def _are_real(modes: Modes, gaps: Gaps, near: Array) -> bool:
    """Rare flips and points on a line bunch up by chance, and that is plain noise."""
    if gaps.differing[~near].min() < MANY:
        return False
    return all(
        np.abs(gaps.l2[one] - gaps.l2[other])[~near[one]].max() <= 0.8 * gaps.l2[one, other]
        for mode in modes
        for one, other in combinations(mode, 2)
    )
