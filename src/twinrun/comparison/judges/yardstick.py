"""With a reference, the baseline's own error sets the limit for the candidate's."""

import math
from collections.abc import Sequence

from twinrun.base.errors import UnreadableError
from twinrun.base.threads import thread_pool
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.drafts import NO_YARDSTICK, Draft, measured_drafts
from twinrun.comparison.judges.limits import broken_limits
from twinrun.comparison.metrics.errors import reference_errors
from twinrun.comparison.metrics.masks import has_mask
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution
from twinrun.report.rows import Broken, Row, are_labels
from twinrun.report.yardstick import ReferenceErrors, RowYardstick

DEFAULT_FACTOR = 3.0
_CHANCE = 0.001
_WIDEST_CHANCE = 25.0
_FEW = 32
_TOO_FAR = (
    "the baseline is so far from the reference that a tensor of zeros would pass. "
    "Check that the reference was made from the same inputs and weights."
)
_TOO_FEW = (
    "beyond the yardstick, but in so few elements that it may be chance. "
    "Save more values, or give this tensor limits."
)
_IS_THE_REFERENCE = Caution.of(
    "the candidate equals the reference",
    ". Check that it is another run, in the precision you meant",
)


class YardstickJudge(Judge):
    """Limits that a rule gives must hold too, from the baseline."""

    name = "reference"

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        drafts = list(measured_drafts(pairs, context))  # Or two pools would run at once.
        with thread_pool() as pool:
            rows = list(pool.map(self.row, drafts))
        sides = [row.yardstick.candidate for row in rows if row.yardstick and not row.holds_labels]
        is_the_reference = sides and not any(side.differing for side in sides)
        return Judgement(rows, cautions=[_IS_THE_REFERENCE] if is_the_reference else [])

    def row(self, draft: Draft) -> Row:
        task, metrics, reference = draft.task, draft.metrics, draft.pair.reference
        if not (task and metrics and metrics.differing and reference) or draft.error:
            return draft.row(self.name)
        try:
            masked = has_mask(task.baseline, metrics.peak / task.tolerance.scale)
            old, new, unmatched = reference_errors(reference, *task[:2], masked=masked)
        except UnreadableError as error:
            draft.error = str(error)
            return draft.row(self.name)
        labels = are_labels(task.baseline.dtype) or task.baseline.dtype == "bool"
        factor = draft.rule.reference_factor or DEFAULT_FACTOR
        ratios = _ratios(old, new, ["differing"] if labels else ["relative_l2", "row", "max_abs"])
        ratio = max(ratios.values(), default=0.0)
        error_size = old.differing / metrics.count if labels else old.relative_l2 or 0.0
        broken, doubt = broken_limits(draft) if draft.rule.limits else [], None
        if not old.differing and not labels:
            doubt = NO_YARDSTICK
        elif ratio > max(factor, 0 if labels else _by_chance(metrics.count)):
            broken.append(Broken("reference", ratio, factor))
        elif ratio > factor:
            doubt = _TOO_FEW
        elif new.differing and factor * error_size >= 1:
            doubt = _TOO_FAR
        if draft.rule.limits:  # They have judged what the yardstick cannot.
            doubt = None
        if unmatched:
            doubt = f"in {unmatched:,} places, either the reference or the two sides are not finite"
        yardstick = RowYardstick(old, new, factor, dict(ratios))
        return draft.row(self.name, broken, doubt=doubt, yardstick=yardstick)


def _ratios(old: ReferenceErrors, new: ReferenceErrors, figures: Sequence[str]) -> dict[str, float]:
    if old.relative_l2 == math.inf:  # The reference is all zeros.
        figures = [figure for figure in figures if figure != "relative_l2"]
    both = {figure: (getattr(old, figure), getattr(new, figure)) for figure in figures}
    return {
        figure: after / before if before else math.inf
        for figure, (before, after) in both.items()
        if before or after
    }


def _by_chance(count: int) -> float:
    """The ratio that two equally good results of so few elements can reach by luck."""
    if count >= _FEW:
        return 0.0
    from scipy.special import fdtri

    return min(math.sqrt(fdtri(count, count, 1 - _CHANCE)), _WIDEST_CHANCE)
