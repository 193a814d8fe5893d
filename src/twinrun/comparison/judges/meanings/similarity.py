"""The limit on the least similar part, which masks, embeddings and images share."""

from collections.abc import Sequence

import numpy as np

from twinrun.comparison.judges.drafts import NO_YARDSTICK
from twinrun.comparison.judges.meanings import TOO_FAR, Limits, MeaningJudge
from twinrun.comparison.judges.meanings.streaming import index_of
from twinrun.contract import Rule
from twinrun.report.meanings import WORST_PARTS, ScoredPart, Similarities
from twinrun.report.rows import Broken
from twinrun.tensors.dtypes import Array


class SimilarityJudge(MeaningJudge[Similarities]):
    """`defaults` holds one limit. A similarity of 1 is perfect, and the error is the rest."""

    reference_factor = 5.0

    def broken(self, figures: Sequence[Similarities], limits: Limits) -> list[list[Broken]]:
        return [
            [Broken(key, row.least, limit) for key, limit in limits.items() if row.below]
            for row in figures
        ]

    def yardstick(self, errors: Sequence[Similarities], factor: float, rule: Rule) -> Limits | str:
        error = 1 - Similarities.pooled(errors).least
        if not error:
            return NO_YARDSTICK
        return TOO_FAR if factor * error >= 1 else dict.fromkeys(self.defaults, 1 - factor * error)

    def doubt(self, figures: Similarities) -> str | None:
        return None if figures.parts else "it is empty, so there is nothing to judge"


def summarise(scores: Array, limits: Limits, shape: Sequence[int], first: int = 0) -> Similarities:
    """`scores` are those of the parts from number `first` on, in a grid of `shape`."""
    scores = np.nan_to_num(scores, nan=0.0)
    least = np.argsort(scores, kind="stable")[:WORST_PARTS]
    worst = tuple(
        ScoredPart(index_of(first + at, shape), float(scores[at])) for at in least.tolist()
    )
    below = sum(int(np.count_nonzero(scores < limit)) for limit in limits.values())
    return Similarities(len(scores), below, worst)
