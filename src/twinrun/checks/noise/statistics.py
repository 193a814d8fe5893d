"""How far a rerun may stray, given how far some launches are from each other.

A rerun's squared distance from the launches' mean, over their variance, follows an F
distribution whose degrees of freedom are the independent directions that the noise takes. Those
are estimated from the launches, so the limit is low for dense noise and high for a scalar. Heavy
tails are met by judging each distance's largest element apart, as if its tail were a cubic one.

A row's noise is its own, so a noisy late chunk cannot hide a change in an early one. Other rows
only say how far to trust its estimate of the degrees of freedom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twinrun.checks.noise.gaps import MANY, Gaps, pairs, rms, unevenness

_FALSE_ALARMS = 0.002
"""The chance that a rerun fails, over the whole report, if the model is right. Real noise is
wilder than the model, so this is a tenth of the 2% that is aimed at."""
_TAIL_INDEX = 3
LOWEST_LIMIT = 2.0
WIDEST_LIMIT = 25.0
"""More than this multiple of the noise never passes, however little the launches say."""
SEVERAL = 4
"""From this many elements on, a distance's largest one is judged apart."""


class Usual(NamedTuple):
    """The unevenness of a report's rows. The defaults say nothing."""

    median: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Noise:
    """What launches say about one row before any candidate is seen."""

    gaps: Gaps
    size: int

    @cached_property
    def typical(self) -> float:
        return rms(pairs(self.gaps.l2))

    @cached_property
    def peak(self) -> float:
        return float(self.gaps.peak.max())

    @cached_property
    def body(self) -> float:
        return rms(pairs(self.gaps.without_peaks())) if self.size >= SEVERAL else self.typical

    @cached_property
    def unevenness(self) -> float | None:
        """None when the launches cannot show it."""
        if self.gaps.count < 3 or self.body == 0:
            return None
        return unevenness(self.gaps.without_peaks() if self.size >= SEVERAL else self.gaps.l2)

    def limit(self, risk: float, usual: Usual) -> float:
        """The multiple of the noise that a rerun exceeds with chance `risk`."""
        from scipy.special import fdtri

        if self.typical == 0:
            return LOWEST_LIMIT
        differing = self.gaps.differing.max()
        if (own := self.unevenness) is None:
            doubted = (self.peak / self.typical) ** 2
        else:
            # A few launches often look more even than they are. Allow for that, by a factor that
            # is small if all rows look as even, and large if most do not. Where many elements
            # differ, unevenness can mean that the noise's size swings, which has longer tails.
            # The factors were set by simulation; benchmarks/gate.py measures the result.
            common = (3 if differing >= MANY else 2) * usual.median
            doubted = max(2 * own, min(12 * own, usual.high), min(60 * own, common))
        freedom = 1 / min(max(doubted, 1 / differing), 1)
        count = self.gaps.count
        quantile = float(fdtri(freedom, (count - 1) * freedom, 1 - risk))
        return math.sqrt(((count + 1) * quantile + count - 1) / (2 * count))


@dataclass(frozen=True)
class Allowance:
    """How far a rerun may stray in one row."""

    body: float
    """In L2 distance, less the largest element where there are several."""
    peak: float
    flips: float
    """How many elements may differ in a rerun although none did among the launches."""


def allowances(noises: Sequence[Noise]) -> list[Allowance]:
    """Share the report's false-alarm rate among its rows."""
    known = [noise.unevenness for noise in noises if noise.unevenness is not None]
    usual = Usual(*np.quantile(known, [0.5, 0.9]).tolist()) if len(known) >= 10 else Usual()
    risk = _FALSE_ALARMS / max(len(noises), 1)
    # Rows held at the lowest limit use next to none of their share, so the others get it.
    wide = [noise.limit(risk, usual) > LOWEST_LIMIT for noise in noises]
    return [
        _allowance(noise, _FALSE_ALARMS / sum(wide) if is_wide else risk, usual)
        for noise, is_wide in zip(noises, wide, strict=True)
    ]


def _allowance(noise: Noise, risk: float, usual: Usual) -> Allowance:
    count = noise.gaps.count
    limit = noise.limit(risk, usual)
    # Each rare flip is the candidate's with chance 1 / (count + 1).
    flips = math.log(risk) / -math.log(count + 1)
    stray = math.sqrt(flips) * noise.peak if noise.size >= SEVERAL else 0.0
    return Allowance(
        body=max(math.hypot(limit * noise.body, stray), LOWEST_LIMIT * noise.body),
        peak=noise.peak * max(limit, (count * risk) ** (-1 / _TAIL_INDEX)),
        flips=flips,
    )
