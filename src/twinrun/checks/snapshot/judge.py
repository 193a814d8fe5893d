"""Judging a candidate against a snapshot: by digest, and else by what the sketches estimate."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from twinrun.base.errors import UnreadableError
from twinrun.checks.snapshot.document import Recorded
from twinrun.checks.snapshot.estimate import Estimate, estimate
from twinrun.checks.snapshot.fingerprint import Fingerprint, fingerprint_all
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.blind_spots import PLAINLY_DIFFERENT, cautions, without_mask
from twinrun.comparison.judges.drafts import Draft
from twinrun.comparison.judges.text import exact_draft, is_text
from twinrun.comparison.metrics.figures import Oddity
from twinrun.comparison.metrics.measure import Task, measure_all
from twinrun.comparison.pairing import Pair
from twinrun.contract import Rule
from twinrun.report.rows import Broken, Row, RowEstimate, Unmasked
from twinrun.sources.formats.tables.cells import Cells

_ONLY_A_DIGEST = (
    "it differs, and a snapshot holds no cells to apply limits to. Give the full baseline."
)
_MASKED = (
    "relative_l2 holds only thanks to a mask, and the other values may be plainly different\n"
    "limit rmse, or give the full baseline"
)
_READ_HERE = "against a snapshot, the candidate is read on this machine"
_ESTIMATED = ("rmse", "relative_l2")
_NO_DIFFERENCE = dict.fromkeys(("differing", "outside"), 0) | dict.fromkeys(
    ("max_abs", "rmse", "relative_l2", "atol_needed"), 0.0
)


class SnapshotJudge(Judge):
    name = "snapshot"
    has_values = False

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        drafts = [_draft(pair, context) for pair in pairs]
        wanted = [(d.task.candidate, d.task.baseline.dtype) for d in drafts if d.task]
        outcomes = iter(fingerprint_all(wanted, context.progress))
        rows = []
        for draft in drafts:
            found = next(outcomes) if draft.task else None
            if draft.task and isinstance(found, Fingerprint):
                rows.append(self._row(draft, draft.task, found))
                continue
            if found:
                draft.error = str(found)
            rows.append(draft.row(self.name))
        warnings = [] if context.measure is measure_all else [_READ_HERE]
        return Judgement(rows, warnings, {}, list(cautions(pairs, rows, context.criteria.contract)))

    def _row(self, draft: Draft, task: Task, candidate: Fingerprint) -> Row:
        assert isinstance(task.baseline.values, Recorded)
        baseline, rule = task.baseline.values.fingerprint, draft.rule
        draft.take_oddities(_oddities(baseline, candidate))
        draft.fields["exact_equal"] = baseline.digest == candidate.digest
        if baseline.digest == candidate.digest:
            draft.fields.update(_NO_DIFFERENCE, psnr=None if rule.psnr_min is None else math.inf)
            return draft.row(self.name)
        if is_text(task.candidate):
            is_table = isinstance(task.candidate.values, Cells)
            if is_table and rule.limits:
                return draft.row(self.name, doubt=_ONLY_A_DIGEST)
            return draft.row(self.name, [Broken("exact")])
        if (baseline.nans, baseline.infinities) != (candidate.nans, candidate.infinities):
            return draft.row(self.name)
        if ("complex" in task.baseline.dtype) != ("complex" in task.candidate.dtype):
            return draft.row(self.name, doubt="a snapshot cannot compare real with complex values")
        bounds = estimate(baseline, candidate, task)
        broken, doubt = () if draft.faults else _broken_limits(rule, bounds), _doubt(rule, bounds)
        if not (broken or doubt or draft.faults):
            doubt = _behind_a_mask(draft, task, bounds)
        return draft.row(
            self.name,
            broken,
            doubt=doubt,
            rmse=bounds.likely.rmse,
            relative_l2=bounds.likely.relative_l2,
            estimate=RowEstimate(
                bounds.relative_error,
                rmse=(bounds.low.rmse, bounds.high.rmse),
                relative_l2=(bounds.low.relative_l2, bounds.high.relative_l2),
            ),
        )


def _draft(pair: Pair, context: Context) -> Draft:
    if not (is_text(pair.baseline) or is_text(pair.candidate)):
        return Draft(pair, context.criteria)
    draft = exact_draft(pair, context.criteria)
    old, new = pair.baseline, pair.candidate
    draft.task = Task(old, new) if old and new and not (draft.faults or draft.error) else None
    return draft


def _oddities(baseline: Fingerprint, candidate: Fingerprint) -> dict[Oddity, int]:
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
    return {kind: count for kind, count in counts.items() if count}


def _broken_limits(rule: Rule, bounds: Estimate) -> tuple[Broken, ...]:
    """The values are known to differ, so a limit of 0 is broken whatever the sketch says."""
    if not rule.limits:
        return (Broken("exact"),)
    return tuple(
        Broken(key, getattr(bounds.likely, key), limit)
        for key, limit in rule.limits.items()
        if key in _ESTIMATED and (limit == 0 or getattr(bounds.low, key) > limit)
    )


def _behind_a_mask(draft: Draft, task: Task, bounds: Estimate) -> str | None:
    """The snapshot's norm includes any mask, so the candidate's other values give the scale."""
    if (limit := draft.rule.relative_l2) is None:
        return None
    whole = bounds.likely
    try:
        rest = without_mask(task._replace(baseline=task.candidate), whole.baseline_norm)
    except UnreadableError as error:
        draft.error = str(error)
        return None
    if rest is None:
        return None
    likely, high = (
        replace(each, squared_baseline=rest.squared_baseline).relative_l2
        for each in (whole, bounds.high)
    )
    if likely > limit:
        hidden = (Broken("relative_l2", likely, limit),)
        draft.fields["unmasked"] = Unmasked(likely, whole.count - rest.count, hidden)
    return _MASKED if high > max(limit, PLAINLY_DIFFERENT) else None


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
