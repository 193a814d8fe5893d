"""Taking a snapshot of a run, and judging a candidate against one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.ordering import natural_key
from twinrun.checks.snapshot.document import Entry, Recorded, Snapshot, read_snapshot
from twinrun.checks.snapshot.estimate import Estimate, estimate
from twinrun.checks.snapshot.fingerprint import Fingerprint, fingerprint_all
from twinrun.comparison.compare import compare_collections, require_tensors
from twinrun.comparison.metrics.figures import Found, Metrics, Oddity, Spot
from twinrun.comparison.metrics.measure import Outcome, Progress, Task
from twinrun.contract import Criteria, Rule
from twinrun.report.document import Report, amend
from twinrun.report.rows import Broken, Row, Status
from twinrun.report.snapshot import RowEstimate
from twinrun.tensors.tensor import Collection

_ESTIMATED = ("rmse", "relative_l2")
_UNKNOWN = dict.fromkeys(("max_abs", "differing", "outside", "atol_needed", "psnr", "cosine"))


def take_snapshot(run: Collection, *, progress: Progress | None = None) -> Snapshot:
    """Raises UnreadableError rather than leave out a tensor, which would then go unguarded."""
    require_tensors(run, "run")
    problems = [item.message for item in run.unreadable]
    tensors = [] if problems else sorted(run.tensors, key=lambda tensor: natural_key(tensor.name))
    outcomes = fingerprint_all([(tensor, tensor.dtype) for tensor in tensors], progress)
    problems += [str(outcome) for outcome in outcomes if isinstance(outcome, UnreadableError)]
    if problems:
        raise UnreadableError("\n".join([*dict.fromkeys(problems), "No snapshot was written."]))
    entries = (
        Entry(
            file=tensor.stem,
            key=tensor.key,
            dtype=tensor.dtype,
            shape=tensor.shape,
            is_number=tensor.is_number,
            values=values,
        )
        for tensor, values in zip(tensors, outcomes, strict=True)
        if isinstance(values, Fingerprint)
    )
    return Snapshot(single_file=run.single_file, tensors=tuple(entries))


def compare_with_snapshot(
    path: Path, candidate: Collection, criteria: Criteria, **options: Any
) -> Report:
    """`options` are those of `compare_collections`, which judges all but the finite values."""
    if criteria.contract.detections:
        raise TwinrunError(
            f"{path} is a snapshot, which holds no boxes for [detections] to match. "
            "Give the full baseline."
        )
    baseline = read_snapshot(path).as_collection(path)
    measured: dict[str, tuple[Task, Fingerprint]] = {}

    def measure(tasks: Sequence[Task], progress: Progress | None) -> list[Outcome]:
        wanted = [(task.candidate, task.baseline.dtype) for task in tasks]
        outcomes: list[Outcome] = []
        for task, found in zip(tasks, fingerprint_all(wanted, progress), strict=True):
            if isinstance(found, Fingerprint):
                measured[task.baseline.name] = task, found
                outcomes.append(Metrics(oddities=_oddities(_recorded(task), found)))
            else:
                outcomes.append(found)
        return outcomes

    elsewhere = options.pop("measure", None)
    report = compare_collections(baseline, candidate, criteria, measure=measure, **options)
    if elsewhere:
        report.warnings.append("against a snapshot, the candidate is read on this machine")
    rows = [
        _judged(row, criteria.contract.rule_at(row.rule), *measured[row.name])
        if row.name in measured
        else row
        for row in report.rows
    ]
    return amend(report, rows=rows)


def _recorded(task: Task) -> Fingerprint:
    assert isinstance(task.baseline.values, Recorded)
    return task.baseline.values.fingerprint


def _oddities(baseline: Fingerprint, candidate: Fingerprint) -> dict[Oddity, Found]:
    """How many values are not finite, and whether in the same places. Which places is unknown."""
    counts: dict[Oddity, int] = {}
    nans = [side.nans.count if side.nans else 0 for side in (baseline, candidate)]
    if baseline.nans == candidate.nans:
        counts["both_nan"] = nans[0]
    else:
        counts["baseline_nan"], counts["candidate_nan"] = nans
    same = baseline.infinities == candidate.infinities
    counts["same_infinity" if same else "other_infinity"] = max(
        side.infinities.count if side.infinities else 0 for side in (baseline, candidate)
    )
    return {kind: Found(count, Spot(0, 0, 0)) for kind, count in counts.items() if count}


def _judged(row: Row, rule: Rule, task: Task, candidate: Fingerprint) -> Row:
    """`row` was judged as if its finite values were equal."""
    baseline = _recorded(task)
    row = amend(row, worst=None, cosine=None)
    if baseline.digest == candidate.digest:
        return row
    row = amend(row, exact_equal=False, rmse=None, relative_l2=None, **_UNKNOWN)
    if (baseline.nans, baseline.infinities) != (candidate.nans, candidate.infinities):
        return row
    bounds = None
    if ("complex" in task.baseline.dtype) == ("complex" in task.candidate.dtype):
        bounds = estimate(baseline, candidate, task)
        row = amend(
            row,
            rmse=bounds.likely.rmse,
            relative_l2=bounds.likely.relative_l2,
            estimate=RowEstimate(
                bounds.relative_error,
                rmse=(bounds.low.rmse, bounds.high.rmse),
                relative_l2=(bounds.low.relative_l2, bounds.high.relative_l2),
            ),
        )
    if row.broken or not rule.gate:
        return row
    if bounds is None:
        reason = "a snapshot cannot compare real values with complex ones"
        return amend(row, status="inconclusive", message=reason)
    broken = _broken_limits(rule, bounds)
    doubt = None if broken else _doubt(rule, bounds)
    status: Status = "differs" if broken else "inconclusive" if doubt else "within"
    return amend(row, status=status, broken=broken, message=doubt)


def _broken_limits(rule: Rule, bounds: Estimate) -> tuple[Broken, ...]:
    """The values are known to differ, so a limit of 0 is broken whatever the sketch says."""
    if not rule.limits:
        return (Broken("exact"),)
    return tuple(
        Broken(key, getattr(bounds.likely, key), limit)
        for key, limit in rule.limits.items()
        if key in _ESTIMATED and (limit == 0 or getattr(bounds.low, key) > limit)
    )


def _doubt(rule: Rule, bounds: Estimate) -> str | None:
    if beyond := [key for key in rule.limits if key not in _ESTIMATED]:
        return (
            f"the values differ, and a snapshot cannot judge {' or '.join(beyond)}\n"
            "limit only rmse or relative_l2, as calibrate does, or give the full baseline"
        )
    for key, limit in rule.limits.items():
        if getattr(bounds.high, key) <= limit:
            continue
        if not getattr(bounds.low, key):
            return (
                f"{key} {limit:g} is finer than a snapshot resolves beside this tensor's largest "
                "values\nleave out any mask, or give the full baseline"
            )
        return f"{key} is too close to its limit of {limit:g} to tell without the full baseline"
    return None
