"""A language model's answers, each judged up to the token at which its two sides part."""

from collections.abc import Iterator, Sequence

import msgspec

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges import Context
from twinrun.comparison.judges.drafts import Draft
from twinrun.comparison.judges.generations.answers import largest_change, measure_answers
from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.tokens import TokenJudge, tie_margin
from twinrun.comparison.pairing import Pair
from twinrun.contract import Rule
from twinrun.report.meanings import TokenFigures
from twinrun.report.rows import Broken
from twinrun.sources.formats.generations import Answer, unpack
from twinrun.tensors.tensor import Tensor

_DOUBTS = {
    "logprobs": "the texts differ, and without log-probabilities nothing says whether that matters",
    "top_logprobs": "the answers fork, and the log has too few top log-probabilities to say "
    "whether at a tie",
    "equal_length": "one answer was cut off before the other, so the rest cannot be judged",
}


class GenerationsJudge(TokenJudge):
    name = "generations"

    def drafts(self, pairs: Sequence[Pair], context: Context) -> Iterator[Draft]:
        for pair in pairs:
            draft = Draft(pair, context.criteria, forgiven=("shape", "dtype"))
            try:
                self._describe(draft)
            except UnreadableError as error:
                draft.error = draft.error or str(error)
            yield draft

    def _describe(self, draft: Draft) -> None:
        """A row tells of the answer's tokens, not of the bytes that carry them."""
        fields, answers = draft.fields, []
        for side in ("baseline", "candidate"):
            if tensor := getattr(draft.pair, side):
                answers.append(answer := self._answer(tensor))
                fields[f"{side}_shape"] = (len(answer.tokens or ()),)
                fields[f"{side}_dtype"], fields[f"{side}_nans"] = "tokens", _nans(answer)
        if len(answers) == 2:
            old, new = answers
            fields["exact_equal"] = (old.text, old.tokens) == (new.text, new.tokens)
            fields["max_abs"] = largest_change(old, new)
            if nans := fields["baseline_nans"] + fields["candidate_nans"]:
                draft.faults += (Broken("nan", nans),)

    def _answer(self, tensor: Tensor) -> Answer:
        try:
            if tensor.dtype == "uint8":
                return unpack(tensor.read())
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise self.refusal(tensor, "a log of chat or completion responses")

    def measure(self, old: Tensor, new: Tensor, rule: Rule, limits: Limits) -> TokenFigures:
        return measure_answers(self._answer(old), self._answer(new), tie_margin(rule, limits))

    def broken(self, figures: Sequence[TokenFigures], limits: Limits) -> list[list[Broken]]:
        """Text that parts where the tokens do not was decoded or parsed differently."""
        return [
            [*broken, Broken("text")] if row.fork and not (row.fork.at or row.lacks) else broken
            for row, broken in zip(figures, super().broken(figures, limits), strict=True)
        ]

    def doubt(self, figures: TokenFigures) -> str | None:
        if figures.lacks == "content":
            return "both answers are empty"
        return _DOUBTS[figures.lacks] if figures.lacks and figures.fork else None


def _nans(answer: Answer) -> int:
    """The first token of an echoed prompt has no log-probability, and no rivals."""
    return sum(
        any(each.logprob is None for each in (token, *token.top))
        for at, token in enumerate(answer.tokens or ())
        if at or token.top
    )


JUDGE = GenerationsJudge()
