"""Judging a candidate against the baseline's own noise, as other launches of it show that."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from twinrun.base.errors import TwinrunError, first_of
from twinrun.checks.noise.launches import RowLaunches, is_same_run, measure_launches
from twinrun.checks.noise.weighing import Finding, weigh
from twinrun.checks.snapshot import is_snapshot
from twinrun.comparison.compare import as_rows
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.drafts import Draft, measured_drafts
from twinrun.comparison.judges.limits import broken_limits
from twinrun.comparison.pairing import Pair, pair_up
from twinrun.contract import Caution, Criteria
from twinrun.report.noise import Modes, NoiseFindings, RowNoise
from twinrun.report.rows import Broken, Row
from twinrun.tensors.tensor import Collection

_DOUBTS = {
    "chaos": "the noise is about as large as the signal, so a real change could hide in it",
    "too_few_runs": "far outside the noise seen, but so few launches cannot rule out chance",
    "between_modes": "near none of the launches' modes: a change, or a mode not seen yet",
}


class NoiseJudge(Judge):
    """Being within noise takes the place of exact equality. Limits, where set, still decide."""

    name = "noise"

    def __init__(
        self, baseline: Collection, candidate: Collection, noise: Sequence[Collection]
    ) -> None:
        self._baseline = baseline
        self._runs, self._warnings = _separate_launches(baseline, candidate, noise)
        self._names = [run.origin or f"#{number}" for number, run in enumerate(self._runs, 1)]
        reruns = (f"the noise run {name}" for name in self._names)
        self._labels = ["the baseline", *reruns, "the candidate"]

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        drafts, labels = list(measured_drafts(pairs, context)), self._labels
        launches = self._line_up(drafts, context.criteria)
        measure_launches(list(launches.values()), labels, context)
        last = len(labels) - 1
        usable = [row for row in launches.values() if last in row.tensors and len(row.tensors) > 2]
        evidence = [row.evidence() for row in usable]
        weighed = {
            row.name: (finding, _row_noise(finding, row, each.signal))
            for row, each, finding in zip(usable, evidence, weigh(evidence), strict=True)
        }
        rows = [
            self._row(d, launches.get(d.pair.name), *weighed.get(d.pair.name, (None, None)))
            for d in drafts
        ]
        groupings = Counter(row.noise.modes for row in rows if row.noise and row.noise.modes)
        modes = groupings.most_common(1)[0][0] if groupings else ()
        warnings = [
            *self._warnings,
            *_launch_warnings(list(launches.values()), usable, labels, modes),
            *_tight_limit_warnings(usable, context.criteria),
        ]
        cautions = [
            Caution.of(f"--noise has no bearing on the rows that the {name} judge takes")
            for name in context.criteria.contract.judges
        ]
        return Judgement(rows, warnings, {"noise": NoiseFindings(self._names, modes)}, cautions)

    def _line_up(self, drafts: Sequence[Draft], criteria: Criteria) -> dict[str, RowLaunches]:
        """Each row that noise has a bearing on, with the candidate as its last launch."""
        baseline, *runs = (
            as_rows(run, criteria, "noise run") for run in (self._baseline, *self._runs)
        )
        reruns = [{pair.name: pair for pair in pair_up(baseline, run)} for run in runs]
        launches = {}
        for draft in drafts:
            if draft.task and draft.metrics and not draft.faults:
                name = draft.pair.name
                launches[name] = found = RowLaunches(name, {0: draft.task.baseline})
                for number, rerun in enumerate(reruns, 1):
                    found.add(number, self._labels[number], rerun.get(name))
                found.tensors[len(reruns) + 1] = draft.task.candidate
        return launches

    def _row(
        self,
        draft: Draft,
        launches: RowLaunches | None,
        finding: Finding | None,
        noise: RowNoise | None,
    ) -> Row:
        broken = broken_limits(draft)
        if launches is None or draft.rule.limits or not (broken and draft.rule.gate):
            return draft.row(self.name, broken, noise=noise)
        if finding and noise and finding.outcome in ("changed", "spike"):
            return draft.row(self.name, [Broken("noise", noise.ratio, noise.limit)], noise=noise)
        if finding and not launches.troubles:
            return draft.row(self.name, doubt=_DOUBTS.get(finding.outcome), noise=noise)
        gravest = min(launches.troubles)
        if gravest.status == "error":
            draft.error = gravest.message
        return draft.row(self.name, doubt=gravest.message, noise=noise)


def _separate_launches(
    baseline: Collection, candidate: Collection, noise: Sequence[Collection]
) -> tuple[list[Collection], list[str]]:
    """The noise runs that are launches of their own, and warnings about them."""
    runs: list[Collection] = []
    warnings: list[str] = []
    for run in noise:
        if run.origin and is_snapshot(run.origin):
            raise TwinrunError(f"{run.origin} is a snapshot. Give the noise run's own files.")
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
    rows: Sequence[RowLaunches], usable: Sequence[RowLaunches], labels: Sequence[str], modes: Modes
) -> Iterator[str]:
    if len(modes) == 2 and (alone := [mode[0] for mode in modes if len(mode) == 1]):
        yield (
            f"{labels[alone[0]]} stands apart from the other launches. "
            "Check that all of them ran the baseline's code"
        )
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


def _tight_limit_warnings(rows: Sequence[RowLaunches], criteria: Criteria) -> Iterator[str]:
    def fails_a_rerun(row: RowLaunches) -> bool:
        for (one, other), found in row.metrics.items():
            draft = Draft(Pair(row.name, "", row.tensors[one], row.tensors[other]), criteria)
            if draft.rule.limits and draft.rule.gate and other < max(row.tensors):
                draft.take(found)
                if broken_limits(draft):
                    return True
        return False

    if tight := [row for row in rows if fails_a_rerun(row)]:
        yield (
            f"the limits are tighter than the noise for {_some(tight)}: launches of the baseline "
            "break them too. twinrun calibrate writes limits from the noise"
        )


def _some(rows: Sequence[RowLaunches]) -> str:
    return first_of([row.name for row in rows])
