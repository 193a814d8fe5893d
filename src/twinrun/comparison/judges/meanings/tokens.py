"""The limits on token distributions, which logits and generations share."""

from collections.abc import Sequence
from typing import ClassVar

from twinrun.comparison.judges.drafts import NO_YARDSTICK
from twinrun.comparison.judges.meanings import TOO_FAR, Limits, MeaningJudge
from twinrun.contract import Rule
from twinrun.report.meanings import TokenFigures
from twinrun.report.rows import Broken

TIE_MARGIN = 0.5
_WORST_SPREAD = 5
"""The largest KL of an honest build varies much more than its mean does."""
_UNRELATED_KL = 1.5
"""A limit on the mean from here up would pass another model."""


class TokenJudge(MeaningJudge[TokenFigures]):
    defaults: ClassVar[Limits] = {"mean_kl_max": 0.005, "kl_max": 0.1, "top1_min": 1.0}
    reference_factor = 2.0

    def broken(self, figures: Sequence[TokenFigures], limits: Limits) -> list[list[Broken]]:
        """A mean or a share is taken over all rows. If it fails, so do the rows that fail alone."""
        pooled = {each.limit for each in _beyond(TokenFigures.pooled(figures), limits)}
        return [[each for each in _beyond(row, limits) if each.limit in pooled] for row in figures]

    def yardstick(self, errors: Sequence[TokenFigures], factor: float, rule: Rule) -> Limits | str:
        own = TokenFigures.pooled(errors)
        if not own.mean_kl:
            return NO_YARDSTICK
        if own.mean_kl * self.reference_factor >= _UNRELATED_KL:
            return TOO_FAR
        kl_max = factor * _WORST_SPREAD * own.max_kl
        # A swap of two even tokens across a margin m has a KL of about m * m / 8 or more.
        margin = max(tie_margin(rule, {}), (8 * kl_max) ** 0.5)
        mean = factor * own.mean_kl
        return {"mean_kl_max": mean, "kl_max": kl_max, "top1_min": 1.0, "tie_margin": margin}


def tie_margin(rule: Rule, limits: Limits) -> float:
    return limits.get("tie_margin", TIE_MARGIN if rule.tie_margin is None else rule.tie_margin)


def _beyond(figures: TokenFigures, limits: Limits) -> list[Broken]:
    broken = [
        Broken(key, value, limits[key])
        for key, value in (("mean_kl_max", figures.mean_kl), ("kl_max", figures.max_kl))
        if key in limits and value > limits[key]
    ]
    if figures.top1 < limits.get("top1_min", 0):
        broken.append(Broken("top1_min", figures.top1, limits["top1_min"]))
    return [*broken, Broken("masked", figures.remasked)] if figures.remasked else broken
