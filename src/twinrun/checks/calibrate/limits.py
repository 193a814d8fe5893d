"""Limits from the noise between several launches of one job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from twinrun.base.errors import TwinrunError
from twinrun.checks.noise.gaps import CHAOS, Evidence, find_modes
from twinrun.checks.noise.launches import RowLaunches, is_same_run, measure_launches
from twinrun.checks.noise.rounding import intermittent_races, rounding_allowance
from twinrun.checks.noise.statistics import WIDEST_LIMIT, Noise, allowances
from twinrun.comparison.compare import as_rows
from twinrun.comparison.evidence import skipped_items, unjudged_caveats
from twinrun.comparison.judges import Context
from twinrun.comparison.judges.text import TextJudge, is_text
from twinrun.comparison.metrics.measure import Progress
from twinrun.comparison.pairing import pair_up
from twinrun.comparison.selection import selected_pairs
from twinrun.contract import Contract, Criteria
from twinrun.report.evidence import SkippedItem
from twinrun.report.noise import Modes
from twinrun.tensors.tensor import Collection

_HIGHEST_RELATIVE_L2 = 0.75
"""A relative_l2 much above this would pass a tensor of zeros."""


@dataclass(frozen=True)
class RowLimit:
    """Both figures are a relative_l2."""

    name: str
    noise: float
    """The largest distance between two launches."""
    limit: float
    widened: bool = False
    """The margin alone would let too many reruns fail."""
    modes: Modes = ()
    has_nans: bool = False
    refusal: str | None = None


@dataclass(frozen=True)
class Calibration:
    launches: int
    margin: float
    exclude: tuple[str, ...]
    rows: list[RowLimit]
    all_files: bool = False
    caveats: tuple[str, ...] = ()
    """About files that differ between launches, and gave no row."""


def calibrate(
    runs: Sequence[Collection],
    margin: float,
    exclude: tuple[str, ...] = (),
    *,
    all_files: bool = False,
    progress: Progress | None = None,
) -> Calibration:
    for one, other in combinations(runs, 2):
        if is_same_run(one, other):
            raise TwinrunError(f"{other.origin} is given twice. Give separate launches of one job.")
    labels = [run.origin or f"run {number}" for number, run in enumerate(runs, 1)]
    # The contract shows excluded rows without judging them, so they have to be rows here too.
    runs = [as_rows(run, Criteria(Contract(all_files=all_files)), "run") for run in runs]
    criteria = Criteria(exclude=exclude)
    rows, texts, caveats = _line_up(runs, labels, criteria)
    measure_launches(rows, labels, Context(Criteria(), progress))
    for row in rows:
        for trouble in row.troubles:
            if trouble.status == "error":
                raise TwinrunError(
                    f"{row.name}: {trouble.message}. Give complete launches of one job."
                )
    usable = [row for row in rows if not row.troubles]
    evidence = [row.evidence() for row in usable]
    races = intermittent_races(evidence, [each.gaps for each in evidence])
    noises = [Noise(each.gaps, each.size) for each in evidence]
    limits = []
    for row, each, noise, allowance in zip(
        usable, evidence, noises, allowances(noises), strict=True
    ):
        if noise.typical:
            stray = math.hypot(allowance.body, noise.peak)
        else:
            stray = rounding_allowance(each, allowance.flips, races)
        limits.append(_limit(row, each, margin, stray))
    refused = [
        RowLimit(row.name, math.inf, math.inf, refusal=row.troubles[0].message)
        for row in rows
        if row.troubles
    ]
    return Calibration(len(runs), margin, exclude, limits + refused + texts, all_files, caveats)


def _line_up(
    runs: Sequence[Collection], labels: Sequence[str], criteria: Criteria
) -> tuple[list[RowLaunches], list[RowLimit], tuple[str, ...]]:
    """The rows of numbers; those of text, which must agree; and the caveats about other files."""
    texts: dict[str, RowLimit] = {}
    skipped: dict[str, SkippedItem] = {}
    rows: dict[str, RowLaunches] = {}
    for number, run in enumerate(runs[1:], 1):
        every_pair = pair_up(runs[0], run)
        for glob in criteria.exclude:
            if all(Criteria(exclude=(glob,)).selects(pair.name) for pair in every_pair):
                raise TwinrunError(f"--exclude '{glob}' fits no row. Fix it, or leave it out.")
        others = skipped_items(runs[0], run, every_pair, criteria)
        skipped |= {item.name: item for item in others if item.differs}
        for pair in selected_pairs(every_pair, criteria):
            if pair.errors:
                raise TwinrunError(pair.errors[0].message)
            if pair.baseline is None:
                raise TwinrunError(
                    f"{labels[0]} lacks {pair.name}. Give complete launches of one job."
                )
            if is_text(pair.baseline):
                (judged,) = TextJudge().judge([pair], Context(Criteria())).rows
                if not judged.passed:
                    refusal = f"it is text or a table, and differs in {labels[number]}"
                    texts[pair.name] = RowLimit(pair.name, math.inf, math.inf, refusal=refusal)
                texts.setdefault(pair.name, RowLimit(pair.name, 0.0, 0.0))
                continue
            row = rows.setdefault(pair.name, RowLaunches(pair.name, {0: pair.baseline}))
            row.add(number, labels[number], pair)
    caveats = tuple(unjudged_caveats(list(skipped.values()), criteria))
    return list(rows.values()), list(texts.values()), caveats


def _limit(row: RowLaunches, evidence: Evidence, margin: float, stray: float) -> RowLimit:
    """`stray` is the farthest that a rerun may be expected to be, as an L2 distance."""
    largest = max(metrics.relative_l2 for metrics in row.metrics.values())
    has_nans = bool(row.with_baseline.found("both_nan"))
    if largest == 0:
        return RowLimit(row.name, 0.0, stray and stray / evidence.signal, has_nans=has_nans)
    if largest >= CHAOS or evidence.gaps.l2.max() >= CHAOS * evidence.contrast:
        refusal = f"launches differ by relative_l2 {largest:.3g}, about as much as the signal"
        return RowLimit(row.name, largest, math.inf, refusal=refusal)
    modes = find_modes(evidence.gaps)
    needed = 0.0 if modes else min(stray / evidence.signal, WIDEST_LIMIT * largest)
    widened = needed > 1.2 * margin * largest
    limit = needed if widened else margin * largest
    if limit > _HIGHEST_RELATIVE_L2:
        refusal = f"noise of relative_l2 {largest:.3g} needs a limit of {limit:.3g}"
        return RowLimit(row.name, largest, limit, refusal=refusal)
    return RowLimit(row.name, largest, limit, widened, modes, has_nans)
