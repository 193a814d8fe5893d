"""What the judges of meaning share: which limits apply, and the reference as their yardstick."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import ClassVar, Generic, NamedTuple, TypeVar

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.drafts import Draft, measured_drafts
from twinrun.comparison.judges.limits import broken_limits
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution, Rule
from twinrun.report.meanings import Meaning, Similarities, TokenFigures
from twinrun.report.rows import Broken, Row
from twinrun.tensors.tensor import Tensor

Figures = TypeVar("Figures", TokenFigures, Similarities)
Limits = dict[str, float]
TOO_FAR = (
    "the baseline is so far from the reference that any candidate would pass. "
    "Check the reference, or drop --reference."
)


class _Ruling(NamedTuple):
    meaning: Meaning | None = None
    broken: Sequence[Broken] = ()
    doubt: str | None = None


class MeaningJudge(Judge, Generic[Figures]):
    """The rows of one rule are judged together, so that a mean covers them all."""

    defaults: ClassVar[Limits]
    """The limits of a rule that gives none, and has no reference."""
    reference_factor: ClassVar[float]

    @abstractmethod
    def measure(self, old: Tensor, new: Tensor, rule: Rule, limits: Limits) -> Figures:
        """Raises UnreadableError for tensors that are not what this judge takes."""

    @abstractmethod
    def broken(self, figures: Sequence[Figures], limits: Limits) -> list[list[Broken]]:
        """For each row of a rule, the limits that it breaks."""

    @abstractmethod
    def yardstick(self, errors: Sequence[Figures], factor: float, rule: Rule) -> Limits | str:
        """The limits that the baseline's errors set, or why they set none."""

    @abstractmethod
    def doubt(self, figures: Figures) -> str | None:
        """Why a row that breaks no limit still cannot pass."""

    def caution(self, baseline: Tensor, row: Row, meaning: Meaning) -> Caution | None:
        """What a row that passed, and is not identical, could still be hiding."""
        return None

    def drafts(self, pairs: Sequence[Pair], context: Context) -> Iterable[Draft]:
        return measured_drafts(pairs, context, forgiven=("dtype",))

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        drafts = list(self.drafts(pairs, context))
        by_rule: dict[Rule, list[Draft]] = defaultdict(list)
        for draft in drafts:
            if draft.pair.baseline and draft.pair.candidate and not (draft.error or draft.faults):
                by_rule[draft.rule].append(draft)
        rulings: dict[Draft, _Ruling] = {}
        for rule, group in by_rule.items():
            rulings.update(self._rule_on(group, rule))
        rows: list[Row] = []
        cautions: dict[str, Caution] = {}
        for draft in drafts:
            meaning, broken, doubt = rulings.get(draft, _Ruling())
            if draft.rule.limits:
                broken = list(chain(broken, broken_limits(draft)))
            row = draft.row(self.name, broken, doubt=doubt, meaning=meaning)
            rows.append(row)
            baseline = draft.pair.baseline if row.status == "within" else None
            if baseline and meaning and (caution := self.caution(baseline, row, meaning)):
                cautions.setdefault(caution.caveat, caution)
        return Judgement(rows, cautions=list(cautions.values()))

    def _rule_on(self, drafts: Sequence[Draft], rule: Rule) -> dict[Draft, _Ruling]:
        """Limits that the rule gives hold from the baseline, with a reference or without."""
        given = {key: limit for key in self.defaults if (limit := getattr(rule, key)) is not None}
        if not any(draft.pair.reference for draft in drafts):
            return self._within(drafts, "baseline", given or self.defaults)
        rulings = self._within(drafts, "baseline", given) if given else {}
        if any(ruling.broken for ruling in rulings.values()):
            return rulings
        errors = self._measure_all(drafts, "reference", "baseline", {})
        factor = self.reference_factor if rule.reference_factor is None else rule.reference_factor
        limits = self.yardstick(list(errors.values()), factor, rule)
        if given and isinstance(limits, str):  # They have judged what the yardstick cannot.
            return rulings
        no_yardstick, limits = (limits, {}) if isinstance(limits, str) else (None, limits)
        return {
            draft: _Ruling(
                meaning and Meaning(meaning.figures, meaning.limits, errors[draft], factor),
                broken,
                doubt or (None if draft.fields.get("exact_equal") else no_yardstick),
            )
            for draft, (meaning, broken, doubt) in self._within(errors, "reference", limits).items()
        }

    def _within(self, drafts: Iterable[Draft], side: str, limits: Limits) -> dict[Draft, _Ruling]:
        measured = self._measure_all(drafts, side, "candidate", limits)
        broken = self.broken(list(measured.values()), limits)
        return {
            draft: _Ruling(Meaning(figures, limits), faults, self.doubt(figures))
            for (draft, figures), faults in zip(measured.items(), broken, strict=True)
        }

    def _measure_all(
        self, drafts: Iterable[Draft], old: str, new: str, limits: Limits
    ) -> dict[Draft, Figures]:
        measured = {}
        for draft in drafts:
            sides = getattr(draft.pair, old), getattr(draft.pair, new)
            try:
                measured[draft] = self.measure(*sides, draft.rule, limits)
            except UnreadableError as error:
                draft.error = str(error)
        return measured

    def refusal(self, tensor: Tensor, takes: str, step: str = "") -> UnreadableError:
        return UnreadableError(
            f"{tensor.path or 'the tensor'} holds {tensor.dtype} {list(tensor.shape)}, and the "
            f"{self.name} judge takes {takes}. {step}If it is another kind "
            f"of output, name the ones to judge, as in --judge 'GLOB={self.name}'."
        )
