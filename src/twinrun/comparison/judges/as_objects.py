"""Judging a detector's outputs as sets of objects, in place of element by element."""

from collections.abc import Sequence

from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.detections import compare_detections, suggest_table
from twinrun.comparison.judges.detections.grouping import group_outputs
from twinrun.comparison.judges.detections.outputs import output_names
from twinrun.comparison.judges.drafts import measured_drafts
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria


class DetectionsJudge(Judge):
    name = "detections"

    def claim(self, pairs: Sequence[Pair], criteria: Criteria) -> Sequence[Pair]:
        assert criteria.contract.detections
        groups = group_outputs(pairs, output_names(criteria.contract.detections))
        if not groups:
            compare_detections(pairs, criteria.contract.detections)  # Raises, with the reason.
        return [pair for group in groups for pair in group.pairs.values()]

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        assert context.criteria.contract.detections
        images = compare_detections(pairs, context.criteria.contract.detections)[0] if pairs else []
        rows = [
            draft.row(self.name, not_judged="judged as detections")
            for draft in measured_drafts(pairs, context, forgiven=("shape", "infinity"))
        ]
        return Judgement(rows, findings={"detections": images})

    def needs_together(self, criteria: Criteria) -> set[str]:
        assert criteria.contract.detections
        return set(output_names(criteria.contract.detections))

    def suggest(self, pairs: Sequence[Pair]) -> str | None:
        return suggest_table(pairs)


JUDGE = DetectionsJudge()
