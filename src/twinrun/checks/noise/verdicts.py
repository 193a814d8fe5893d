"""Judging a candidate against the baseline's own noise, as other launches of it show that."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.checks.noise.launches import RowLaunches, is_same_run, measure_launches
from twinrun.checks.noise.weighing import Finding, weigh
from twinrun.checks.snapshot import is_snapshot
from twinrun.comparison.compare import compare_collections, require_tensors
from twinrun.comparison.judges.limits import STRUCTURAL, judge
from twinrun.comparison.pairing import Pair, pair_up
from twinrun.contract import Criteria, Rule
from twinrun.report.document import Report, amend
from twinrun.report.noise import NoiseFindings, RowNoise
from twinrun.report.rows import Broken, Row
from twinrun.tensors.tensor import Collection

_DOUBTS = {
    "chaos": "the noise is about as large as the signal, so a real change could hide in it",
    "too_few_runs": "far outside the noise seen, but so few launches cannot rule out chance",
    "between_modes": "near none of the launches' modes: a change, or a mode not seen yet",
}


def compare_with_noise(
    baseline: Collection,
    candidate: Collection,
    noise: Sequence[Collection],
    criteria: Criteria,
    *,
    hash_files: bool = False,
    **options: Any,
) -> Report:
    """Being within noise takes the place of exact equality. Limits, where set, still decide."""
    runs, warnings = _separate_launches(baseline, candidate, noise)
    report = compare_collections(baseline, candidate, criteria, hash_files=hash_files, **options)
    names = [run.origin or f"#{number}" for number, run in enumerate(runs, 1)]
    labels = ["the baseline", *(f"the noise run {name}" for name in names), "the candidate"]
    launches = _line_up(report.rows, baseline, runs, candidate, labels)
    measure_launches(list(launches.values()), labels, criteria, **options)

    rules = {row.name: criteria.contract.rule_at(row.rule) for row in report.rows}
    last = len(labels) - 1
    usable = [row for row in launches.values() if last in row.tensors and len(row.tensors) > 2]
    evidence = [row.evidence() for row in usable]
    by_name = {
        row.name: (finding, _row_noise(finding, row, each.signal))
        for row, each, finding in zip(usable, evidence, weigh(evidence), strict=True)
    }
    rows = [
        _judged(row, rules[row.name], launches[row.name], *by_name.get(row.name, (None, None)))
        if row.name in launches
        else row
        for row in report.rows
    ]
    groupings = Counter(row.noise.modes for row in rows if row.noise and row.noise.modes)
    modes = groupings.most_common(1)[0][0] if groupings else ()
    if len(modes) == 2 and (alone := [mode[0] for mode in modes if len(mode) == 1]):
        warnings.append(
            f"{labels[alone[0]]} stands apart from the other launches. "
            "Check that all of them ran the baseline's code"
        )
    warnings += _launch_warnings(list(launches.values()), usable, labels)
    warnings += _tight_limit_warnings(usable, rules, criteria)
    return amend(
        report,
        rows=rows,
        noise=NoiseFindings(names, modes),
        warnings=list(dict.fromkeys(report.warnings + warnings)),
        suggested_contract=report.suggested_contract if any(row.broken for row in rows) else None,
    )


def _separate_launches(
    baseline: Collection, candidate: Collection, noise: Sequence[Collection]
) -> tuple[list[Collection], list[str]]:
    """The noise runs that are launches of their own, and warnings about them."""
    runs: list[Collection] = []
    warnings: list[str] = []
    for run in noise:
        if run.origin and is_snapshot(run.origin):
            raise TwinrunError(f"{run.origin} is a snapshot. Give the noise run's own files.")
        require_tensors(run, "noise run")
        if is_same_run(run, candidate):
            raise TwinrunError(
                f"the noise run {run.origin} is the candidate, whose change would then count as "
                "noise. Give other launches of the baseline."
            )
        if any(is_same_run(run, other) for other in (baseline, *runs)):
            warnings.append(f"{run.origin} is given more than once, and counts as one launch")
        else:
            runs.append(run)
            warnings += run.warnings
    if not runs:
        raise TwinrunError(
            f"the noise run {baseline.origin} is the baseline itself, so it shows no noise. "
            "Launch the baseline again, and give that."
        )
    return runs, warnings


def _line_up(
    rows: Sequence[Row],
    baseline: Collection,
    runs: Sequence[Collection],
    candidate: Collection,
    labels: Sequence[str],
) -> dict[str, RowLaunches]:
    """Each row that noise has a bearing on, with the candidate as its last launch."""
    *reruns, compared = (
        {pair.name: pair for pair in pair_up(baseline, other)} for other in (*runs, candidate)
    )
    launches = {}
    for row in rows:
        pair = compared[row.name]
        structural = any(broken.limit in STRUCTURAL for broken in row.broken)
        if row.rmse is None or structural or not (pair.baseline and pair.candidate):
            continue
        launches[row.name] = found = RowLaunches(row.name, {0: pair.baseline})
        for number, rerun in enumerate(reruns, 1):
            found.add(number, labels[number], rerun.get(row.name))
        found.tensors[len(runs) + 1] = pair.candidate
    return launches


def _judged(
    row: Row, rule: Rule, launches: RowLaunches, finding: Finding | None, noise: RowNoise | None
) -> Row:
    if rule.limits or row.status != "differs":
        return amend(row, noise=noise)
    if finding and noise and finding.outcome in ("changed", "spike"):
        broken = Broken("noise", noise.ratio, noise.limit)
        return amend(row, noise=noise, broken=(broken,))
    row = amend(row, noise=noise, broken=())
    if launches.troubles or finding is None:
        gravest = min(launches.troubles)
        return amend(row, status=gravest.status, message=gravest.message)
    doubt = _DOUBTS.get(finding.outcome)
    return amend(row, status="inconclusive" if doubt else "within", message=doubt)


def _row_noise(finding: Finding, launches: RowLaunches, signal: float) -> RowNoise:
    numbers = list(launches.tensors)
    return RowNoise(
        ratio=_over(finding.distance, finding.noise),
        limit=_over(finding.allowed, finding.noise),
        relative_l2=_over(finding.noise, signal),
        max_abs=finding.noise_peak,
        modes=tuple(tuple(numbers[place] for place in mode) for mode in finding.modes),
    )


def _over(above: float, below: float) -> float:
    return above / below if below else math.inf if above else 0.0


def _launch_warnings(
    rows: Sequence[RowLaunches], usable: Sequence[RowLaunches], labels: Sequence[str]
) -> Iterator[str]:
    if troubled := [row for row in rows if row.troubles]:
        yield (
            f"a noise run is of no use for {_some(troubled)}: {troubled[0].troubles[0].message}. "
            "Replace it with a complete launch of the baseline"
        )
    last = len(labels) - 1
    if last == 2:
        yield "one noise run cannot show how the noise varies. Give three for a steady gate"
    moved = [row for row in usable if row.metrics[0, last].differing]
    for number in range(1, last if moved else 0):
        if all(number in row.tensors and not row.metrics[number, last].differing for row in moved):
            yield f"the candidate equals {labels[number]}. If that is its copy, this proves nothing"
            break


def _tight_limit_warnings(
    rows: Sequence[RowLaunches], rules: dict[str, Rule], criteria: Criteria
) -> Iterator[str]:
    def fails_a_rerun(row: RowLaunches) -> bool:
        *launches, _candidate = row.tensors
        return any(
            judge(Pair(row.name, "", row.tensors[one], row.tensors[other]), criteria, found).broken
            for (one, other), found in row.metrics.items()
            if one in launches and other in launches
        )

    if tight := [row for row in rows if rules[row.name].limits and fails_a_rerun(row)]:
        yield (
            f"the limits are tighter than the noise for {_some(tight)}: launches of the baseline "
            "break them too. twinrun calibrate writes limits from the noise"
        )


def _some(rows: Sequence[RowLaunches]) -> str:
    return rows[0].name + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")
