"""`join = "same"`: copies must be equal, whatever the limits allow."""

from collections.abc import Sequence

from msgspec.structs import replace

from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.drafts import Draft
from twinrun.comparison.judges.limits import LimitsJudge
from twinrun.comparison.mapping.views import copies_in, shard_at
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria
from twinrun.report.rows import Broken, Row


class CopiesJudge(Judge):
    """Claims only the pairs whose copies disagree. The others go on to their own judge."""

    name = "copies"

    def __init__(self, context: Context) -> None:
        self._exact = replace(context, criteria=Criteria(equal_nan=True))
        self._rows: dict[str, Row] = {}

    def claim(self, pairs: Sequence[Pair], criteria: Criteria) -> Sequence[Pair]:
        for pair in pairs:
            checks = [
                Pair(f"{other.name} against {first.name}", "", first, other)
                for side in filter(None, (pair.baseline, pair.candidate))
                for first, *others in copies_in(side)
                for other in others
            ]
            rows = LimitsJudge().judge(checks, self._exact).rows if checks else []
            if odd := [row for row in rows if not row.passed]:
                self._rows[pair.name] = self._failure(Draft(pair, criteria), odd)
        return [pair for pair in pairs if pair.name in self._rows]

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        return Judgement([self._rows[pair.name] for pair in pairs])

    def _failure(self, draft: Draft, odd: Sequence[Row]) -> Row:
        draft.error = next((row.message for row in odd if row.status == "error"), None)
        draft.faults += (Broken("copies", len(odd)),)
        lines = [f"its copies differ: {row.name}{_where(row)}" for row in odd if row.broken]
        shown = [*lines[:3], f"and {len(lines) - 3} more"] if len(lines) > 4 else lines
        return draft.row(self.name, findings=tuple(shown))


def name_shards(pairs: Sequence[Pair], rows: Sequence[Row]) -> None:
    """Say which shard holds the worst element of each joined row that differs."""
    for pair, row in zip(pairs, rows, strict=True):
        for side in (pair.baseline, pair.candidate):
            fits = side and row.worst and len(row.worst.index) == len(side.shape)
            if fits and side and row.worst and (found := shard_at(side, row.worst.index)):
                row.findings += (f"that element is {found[1]} of {found[0].name}",)


def _where(row: Row) -> str:
    if (worst := row.worst) is None:
        return ", in shape or dtype"
    return f", at {list(worst.index)}: {worst.candidate_text} for {worst.baseline_text}"
