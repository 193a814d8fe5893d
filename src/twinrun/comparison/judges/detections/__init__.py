"""Judging a detector's outputs as sets of objects, in place of element by element."""

from collections.abc import Sequence

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.detections.frames import compare_group
from twinrun.comparison.judges.detections.grouping import group_outputs
from twinrun.comparison.judges.detections.suggesting import suggest_table
from twinrun.comparison.judges.drafts import measured_drafts
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria
from twinrun.contract.detections import DetectionRule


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
        drafts = measured_drafts(pairs, context, forgiven=("shape", "infinity"))
        rows = [draft.row(self.name, not_judged="judged as detections") for draft in drafts]
        groups = group_outputs(pairs, rule.outputs)
        images = [image for group in groups for image in compare_group(group, rule)]
        return Judgement(rows, findings={"detections": images})

    def needs_together(self, criteria: Criteria) -> set[str]:
        return set(_table(criteria).outputs)

    def suggest(self, pairs: Sequence[Pair]) -> str | None:
        return suggest_table(pairs)


def _table(criteria: Criteria) -> DetectionRule:
    assert criteria.contract.detections
    return criteria.contract.detections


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
