"""Whether a candidate is farther from the baseline's launches than they are from each other.

A rerun's squared distance from the launches' mean, over their variance, follows an F
distribution whose degrees of freedom are the independent directions that the noise takes. Those
are estimated from the launches, so the limit is low for dense noise and high for a scalar. Heavy
tails are met by judging each distance's largest element apart, as if its tail were a cubic one.

A row's noise is its own, so a noisy late chunk cannot hide a change in an early one. Other rows
only say how far to trust its estimate of the degrees of freedom, and whether to expect rounding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from twinrun.checks.noise.gaps import Gaps, find_modes, pairs, rms, unevenness
from twinrun.report.noise import Modes

CHAOS = 0.25
"""Noise of this share of the signal leaves nothing to judge by."""

_FALSE_ALARMS = 0.002
"""The chance that a rerun fails, over the whole report, if the model is right. Real noise is
wilder than the model, so this is a tenth of the rate that is promised."""
_LOWEST_LIMIT = 2.0
_HIGHEST_PASS = 25.0
_TAIL_INDEX = 3
_SEVERAL = 4
"""From this many elements on, a distance's largest one is judged apart."""
_ROUNDING_STEPS = 100
"""Reordering a long sum moves it by up to about this many rounding steps."""

Outcome = Literal["within", "changed", "spike", "chaos", "too_few_runs", "between_modes"]


@dataclass(frozen=True)
class Evidence:
    """One row's measurements."""

    gaps: Gaps
    """The baseline's launches, and then the candidate."""
    size: int
    signal: float
    """The baseline's L2 norm."""
    dtype: str = "float64"
    step: float = 0.0
    """The dtype's smallest step at the candidate's worst element, if rounding can explain it."""


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    distance: float
    noise: float
    allowed: float
    """The L2 distance above which the candidate has changed."""
    noise_peak: float = 0.0
    modes: Modes = ()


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
        return rms(pairs(self.gaps.without_peaks())) if self.size >= _SEVERAL else self.typical

    @cached_property
    def unevenness(self) -> float | None:
        """None when the launches cannot show it."""
        if self.gaps.count < 3 or self.body == 0:
            return None
        return unevenness(self.gaps.without_peaks() if self.size >= _SEVERAL else self.gaps.l2)

    def limit(self, risk: float, usual: Usual) -> float:
        """The multiple of the noise that a rerun exceeds with chance `risk`."""
        from scipy.special import fdtri

        if self.typical == 0:
            return _LOWEST_LIMIT
        if (own := self.unevenness) is None:
            doubted = (self.peak / self.typical) ** 2
        else:
            # A few launches often look more even than they are. Allow for that, by a factor that
            # is small if all rows look as even, and large if most do not. The factors were set by
            # simulation; benchmarks/gate.py measures the result.
            doubted = max(2 * own, min(12 * own, usual.high), min(60 * own, 2 * usual.median))
        freedom = 1 / min(max(doubted, 1 / self.gaps.differing.max()), 1)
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
    wide = [noise.limit(risk, usual) > _LOWEST_LIMIT for noise in noises]
    return [
        _allowance(noise, _FALSE_ALARMS / sum(wide) if is_wide else risk, usual)
        for noise, is_wide in zip(noises, wide, strict=True)
    ]


def _allowance(noise: Noise, risk: float, usual: Usual) -> Allowance:
    count = noise.gaps.count
    limit = noise.limit(risk, usual)
    # Each rare flip is the candidate's with chance 1 / (count + 1).
    flips = math.log(risk) / -math.log(count + 1)
    stray = math.sqrt(flips) * noise.peak if noise.size >= _SEVERAL else 0.0
    return Allowance(
        body=max(math.hypot(limit * noise.body, stray), _LOWEST_LIMIT * noise.body),
        peak=noise.peak * max(limit, (count * risk) ** (-1 / _TAIL_INDEX)),
        flips=flips,
    )


def weigh(rows: Sequence[Evidence]) -> list[Finding]:
    """Judge every row of one report."""
    launches = [row.gaps.among(range(row.gaps.count - 1)) for row in rows]
    modes = [find_modes(gaps) for gaps in launches]
    # Launches of one mode count once: the noise is then the distance between modes.
    distinct = [
        [mode[0] for mode in found] or list(range(gaps.count))
        for gaps, found in zip(launches, modes, strict=True)
    ]
    noises = [
        Noise(row.gaps.among(kept), row.size) for row, kept in zip(rows, distinct, strict=True)
    ]
    races = _intermittent_races(rows, launches)
    findings = []
    for row, found, kept, noise, allowance in zip(
        rows, modes, distinct, noises, allowances(noises), strict=True
    ):
        if noise.typical == 0:
            allowed = _rounding_allowance(row, allowance, races)
            distance = float(row.gaps.l2[-1, 0])
            finding = Finding("within" if distance <= allowed else "changed", distance, 0, allowed)
        else:
            finding = _against_noise(row, kept, noise, allowance)
        findings.append(_against_modes(row, found, finding) if found else finding)
    return findings


def _against_noise(row: Evidence, kept: list[int], noise: Noise, allowance: Allowance) -> Finding:
    distance, peak = rms(row.gaps.l2[-1, kept]), rms(row.gaps.peak[-1, kept])
    allowed = math.hypot(allowance.body, min(peak, allowance.peak) if row.size >= _SEVERAL else 0)
    outcome: Outcome = "within"
    if row.gaps.l2[-1, :-1].min() == 0:
        allowed = max(allowed, distance)  # A launch of the baseline gave these very values.
    elif distance > allowed:
        outcome = "changed"
    elif peak > allowance.peak and row.size >= _SEVERAL:
        outcome = "spike"
    elif noise.typical >= CHAOS * row.signal or distance >= 2 * CHAOS * row.signal:
        outcome = "chaos"
    elif distance > _HIGHEST_PASS * noise.typical:
        outcome = "too_few_runs"
    return Finding(outcome, distance, noise.typical, allowed, noise.peak)


def _against_modes(row: Evidence, modes: Modes, across: Finding) -> Finding:
    """`across` is the finding against the distance between the modes."""
    inner = np.concatenate([pairs(row.gaps.among(mode).l2) for mode in modes])
    distance = min(rms(row.gaps.l2[-1, mode]) for mode in modes)
    allowed = _LOWEST_LIMIT * float(inner.max())
    peak = max(float(row.gaps.among(mode).peak.max()) for mode in modes)
    inside = Finding("within", distance, rms(inner), allowed, peak, modes)
    if distance == 0 or distance <= allowed < 2 * CHAOS * row.signal:
        return inside
    # Results that were seen only once show that new ones keep coming.
    open_ended = sum(len(mode) == 1 for mode in modes) > 1
    if across.outcome == "within" and not open_ended and not _is_rounding(row, across.noise):
        return replace(inside, outcome="between_modes")
    return replace(across, modes=modes)


def _is_rounding(row: Evidence, distance: float) -> bool:
    """In narrower floats, this many steps would be a real change."""
    if row.dtype not in ("float32", "float64"):
        return False
    return distance <= _ROUNDING_STEPS * float(np.finfo(row.dtype).eps) * row.signal


def _intermittent_races(rows: Sequence[Evidence], launches: Sequence[Gaps]) -> dict[str, float]:
    """For each dtype that is noisy, the relative size of rounding noise that comes and goes."""
    races: dict[str, float] = {}
    for row, gaps in zip(rows, launches, strict=True):
        least, most = float(pairs(gaps.l2).min()), float(gaps.l2.max())
        if most > 0:
            race = most / row.signal if least == 0 and _is_rounding(row, most) else 0.0
            races[row.dtype] = max(race, races.get(row.dtype, 0.0))
    return races


def _rounding_allowance(row: Evidence, allowance: Allowance, races: dict[str, float]) -> float:
    """The distance allowed in a row where the launches agree exactly.

    In a job that is noisy elsewhere they may agree by luck: the noise is mostly rounded away, or
    the race did not happen. That excuses a few last-place steps, or a race seen in other rows.
    """
    noisy_elsewhere = row.dtype in races or (bool(races) and "float" in row.dtype)
    flips = math.sqrt(allowance.flips) * row.step if noisy_elsewhere else 0.0
    return max(flips, _LOWEST_LIMIT * races.get(row.dtype, 0.0) * row.signal)
