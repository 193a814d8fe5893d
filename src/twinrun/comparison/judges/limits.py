"""The plain judge: equal values, or a rule's limits on their difference."""

from collections.abc import Sequence
from operator import ge, le

from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.drafts import Draft, measured_drafts
from twinrun.comparison.pairing import Pair
from twinrun.report.rows import Broken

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
        drafts = measured_drafts(pairs, context)
        return Judgement([draft.row(self.name, broken_limits(draft)) for draft in drafts])


def broken_limits(draft: Draft) -> list[Broken]:
    metrics, rule, figures = draft.metrics, draft.rule, draft.fields
    if metrics is None or not metrics.differing:
        return []
    if not (limits := rule.limits):
        return [Broken("exact", metrics.differing)]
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
