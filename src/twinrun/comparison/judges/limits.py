"""The plain judge: equal values, or a rule's limits on their difference."""

from collections.abc import Sequence
from contextlib import closing
from operator import ge, le
from typing import Any

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.blind_spots import (
    PLAINLY_DIFFERENT,
    RELATIVE_LIMITS,
    cautions,
    without_mask,
)
from twinrun.comparison.judges.drafts import Draft, measured_drafts, raw_figures
from twinrun.comparison.metrics.figures import Metrics
from twinrun.comparison.pairing import Pair
from twinrun.contract import Rule
from twinrun.report.rows import Broken, Unmasked

_WHOLE_TENSOR_LIMITS = (
    ("max_abs", "max_abs", le),
    ("rmse", "rmse", le),
    ("relative_l2", "relative_l2", le),
    ("psnr_min", "psnr", ge),
    ("cosine_min", "cosine", ge),
)


class LimitsJudge(Judge):
    name = "limits"

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        with closing(measured_drafts(pairs, context)) as drafts:
            rows = [draft.row(self.name, broken_limits(draft)) for draft in drafts]
        return Judgement(rows, cautions=list(cautions(pairs, rows, context.criteria.contract)))


def broken_limits(draft: Draft) -> list[Broken]:
    """Notes in the draft where a limit holds only thanks to a mask."""
    task, metrics, rule = draft.task, draft.metrics, draft.rule
    if task is None or metrics is None or not metrics.differing:
        return []
    if not (limits := rule.limits):
        return [Broken("exact", metrics.differing)]
    broken = _broken(metrics, rule, draft.fields)
    if broken or RELATIVE_LIMITS.isdisjoint(limits):
        return broken
    try:
        rest = without_mask(task, metrics.peak)
    except UnreadableError as error:
        draft.error = str(error)
        return []
    if rest is None or not rest.differing:
        return []
    found = _broken(rest, rule, raw_figures(rest, rule, task))
    if hidden := tuple(each for each in found if each.limit in RELATIVE_LIMITS):
        draft.fields["unmasked"] = Unmasked(rest.relative_l2, metrics.count - rest.count, hidden)
    return (
        [Broken("mask", rest.relative_l2)]
        if hidden and rest.relative_l2 > PLAINLY_DIFFERENT
        else []
    )


def _broken(metrics: Metrics, rule: Rule, figures: dict[str, Any]) -> list[Broken]:
    limits = rule.limits
    broken = []
    for key, figure, holds in _WHOLE_TENSOR_LIMITS:
        if (limit := limits.get(key)) is not None and not holds(figures[figure], limit):
            broken.append(Broken(key, figures[figure], limit))
    share = metrics.outside / metrics.count
    if rule.mismatch_fraction is not None:
        if share > rule.mismatch_fraction:
            broken.append(Broken("mismatch_fraction", share, rule.mismatch_fraction))
    elif rule.elementwise and metrics.outside:
        broken.append(Broken("atol", metrics.excess, rule.atol or 0.0))
    return broken
