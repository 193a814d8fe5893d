"""Judging a detector's outputs as sets of objects, in place of element by element."""

from collections.abc import Sequence

from msgspec.structs import replace

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.detections.frames import compare_group
from twinrun.comparison.judges.detections.grouping import Group, group_outputs
from twinrun.comparison.judges.detections.suggesting import suggest_table
from twinrun.comparison.judges.drafts import measured_drafts
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria
from twinrun.contract.detections import MAX_SCORE_DELTA, MIN_IOU, DetectionRule

_SAME_OBJECT = ("matched", "borderline", "drifted")
_REFERENCE_SPREAD = 3
"""The candidate may err twice as much as the baseline, and in the other direction."""


class DetectionsJudge(Judge):
    """The verdicts are the images'. A row keeps its raw figures, and fails for its form alone."""

    name = "detections"

    def claim(self, pairs: Sequence[Pair], criteria: Criteria) -> Sequence[Pair]:
        outputs = _table(criteria).outputs
        groups = group_outputs(pairs, outputs)
        if not groups and not any(pair.hides_names for pair in pairs):
            raise TwinrunError(_why_no_group(pairs, outputs))
        return [pair for group in groups for pair in group.pairs.values()]

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        rule = _table(context.criteria)
        drafts = list(measured_drafts(pairs, context, forgiven=("shape", "infinity")))
        rows = [draft.row(self.name, not_judged="judged as detections") for draft in drafts]
        groups = group_outputs(pairs, rule.outputs)
        widened = _widened(groups, rule) if any(pair.reference for pair in pairs) else {}
        rule = replace(rule, **widened)
        images = [image for group in groups for image in compare_group(group, rule)]
        for image in images:
            image.widened = widened
        return Judgement(rows, findings={"detections": images})

    def needs_together(self, criteria: Criteria) -> set[str]:
        return set(_table(criteria).outputs)

    def suggest(self, pairs: Sequence[Pair]) -> str | None:
        return suggest_table(pairs)


def _table(criteria: Criteria) -> DetectionRule:
    assert criteria.contract.detections
    return criteria.contract.detections


def _widened(groups: Sequence[Group], rule: DetectionRule) -> dict[str, float]:
    """The default limits that the baseline's own error calls for loosening.

    None is tightened, since the error of a few objects says too little.
    """
    images = (i for group in groups for i in compare_group(group, rule, ("reference", "baseline")))
    kept = [m for image in images for m in image.objects if m.outcome in _SAME_OBJECT]
    overlaps = (each for m in kept for each in (m.iou, m.mask_iou) if each is not None)
    min_iou = max(1 - _REFERENCE_SPREAD * (1 - min(overlaps, default=1)), 0.5)
    delta = _REFERENCE_SPREAD * max((match.score_delta or 0 for match in kept), default=0)
    delta, widened = min(delta, rule.min_score / 2), {}
    if min_iou < rule.min_iou == MIN_IOU:
        widened["min_iou"] = min_iou
    if delta > rule.max_score_delta == MAX_SCORE_DELTA:
        widened["max_score_delta"] = delta
    return widened


def _why_no_group(pairs: Sequence[Pair], outputs: Sequence[str]) -> str:
    known = dict.fromkeys(pair.name.rpartition(":")[2].rpartition("/")[2] for pair in pairs)
    for name in outputs:
        if not group_outputs(pairs, [name]):
            hint = suggestion(name, list(known)[:20])
            return f"[detections] names '{name}', and no output has that name. {hint}"
    return (
        f"[detections] names {' and '.join(map(repr, outputs))}, but no image has them "
        "all. Save them in one file, or under names that differ in nothing else."
    )


JUDGE = DetectionsJudge()
