"""Whether a candidate is farther from the baseline's launches than they are from each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from twinrun.checks.noise.gaps import CHAOS, Evidence, find_modes, pairs, rms
from twinrun.checks.noise.rounding import intermittent_races, is_rounding, rounding_allowance
from twinrun.checks.noise.statistics import (
    LOWEST_LIMIT,
    SEVERAL,
    WIDEST_LIMIT,
    Allowance,
    Noise,
    allowances,
)
from twinrun.report.noise import Modes

NoiseOutcome = Literal["within", "changed", "spike", "chaos", "too_few_runs", "between_modes"]


@dataclass(frozen=True)
class Finding:
    outcome: NoiseOutcome
    distance: float
    noise: float
    allowed: float
    """The L2 distance above which the candidate has changed."""
    noise_peak: float = 0.0
    modes: Modes = ()


def weigh(rows: Sequence[Evidence]) -> list[Finding]:
    """Judge every row of one report. The last launch of each is the candidate."""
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
    races = intermittent_races(rows, launches)
    findings = []
    for row, found, kept, noise, allowance in zip(
        rows, modes, distinct, noises, allowances(noises), strict=True
    ):
        if noise.typical == 0:
            allowed = rounding_allowance(row, allowance.flips, races)
            distance = float(row.gaps.l2[-1, 0])
            finding = Finding("within" if distance <= allowed else "changed", distance, 0, allowed)
        else:
            finding = _against_noise(row, kept, noise, allowance)
        findings.append(_against_modes(row, found, finding) if found else finding)
    return findings


def _against_noise(row: Evidence, kept: list[int], noise: Noise, allowance: Allowance) -> Finding:
    distance, peak = rms(row.gaps.l2[-1, kept]), rms(row.gaps.peak[-1, kept])
    allowed = math.hypot(allowance.body, min(peak, allowance.peak) if row.size >= SEVERAL else 0)
    seen_before = row.gaps.l2[-1, :-1].min() == 0
    outcome: NoiseOutcome = "within"
    if seen_before:
        allowed = max(allowed, distance)
    if distance > allowed:
        outcome = "changed"
    elif peak > allowance.peak and row.size >= SEVERAL and not seen_before:
        outcome = "spike"
    elif noise.typical >= CHAOS * row.contrast or distance >= 2 * CHAOS * row.contrast:
        outcome = "chaos"
    elif distance > WIDEST_LIMIT * noise.typical:
        outcome = "too_few_runs"
    return Finding(outcome, distance, noise.typical, allowed, noise.peak)


def _against_modes(row: Evidence, modes: Modes, across: Finding) -> Finding:
    """`across` is the finding against the distance between the modes."""
    inner = np.concatenate([pairs(row.gaps.among(mode).l2) for mode in modes])
    distance = min(rms(row.gaps.l2[-1, mode]) for mode in modes)
    allowed = LOWEST_LIMIT * float(inner.max())
    peak = max(float(row.gaps.among(mode).peak.max()) for mode in modes)
    inside = Finding("within", distance, rms(inner), allowed, peak, modes)
    if distance == 0 or distance <= allowed < 2 * CHAOS * row.contrast:
        # A mode that is nothing like the baseline may be a broken launch, and vouches for nothing.
        unlike = row.gaps.l2[-1, 0] >= max(CHAOS * row.contrast, allowed)
        return replace(inside, outcome="chaos") if unlike else inside
    # Results that were seen only once show that new ones keep coming.
    open_ended = sum(len(mode) == 1 for mode in modes) > 1
    if across.outcome == "within" and not open_ended and not is_rounding(row, across.noise):
        return replace(inside, outcome="between_modes")
    return replace(across, modes=modes)
