"""Embeddings, judged by the cosine of each vector along the last axis."""

import math
from typing import ClassVar

import numpy as np

from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.similarity import SimilarityJudge, summarise
from twinrun.comparison.judges.meanings.streaming import is_float, leading_rows, map_rows
from twinrun.contract import Caution, Rule
from twinrun.report.meanings import Meaning, Similarities
from twinrun.report.rows import Row
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor


class EmbeddingsJudge(SimilarityJudge):
    name = "embeddings"
    defaults: ClassVar[Limits] = {"cosine_min": 0.99}

    def measure(self, old: Tensor, new: Tensor, rule: Rule, limits: Limits) -> Similarities:
        for tensor in (old, new):
            is_signed = is_float(tensor) or tensor.dtype == "int8"
            if not is_signed or not tensor.shape or tensor.shape[-1] < 2:
                raise self.refusal(tensor, "floats or int8, with each vector on the last axis")

        def measure(before: Array, after: Array, first: int) -> Similarities:
            return summarise(_cosines(before, after), limits, old.shape[:-1], first)

        return map_rows(old, new, old.shape[-1], measure, Similarities.pooled)

    def caution(self, baseline: Tensor, row: Row, meaning: Meaning) -> Caution | None:
        limit = meaning.limits["cosine_min"]
        allowed = math.sqrt(2 - 2 * limit)  # The distance between two vectors of one length.
        if (row.relative_l2 or 0) > max(2 * allowed, 0.05):
            return Caution(
                "the vectors changed in length",
                f"the vectors of {row.name} changed in length, which a cosine ignores. "
                "Check their normalisation, and add relative_l2 to the rule",
            )
        vectors = next(leading_rows(baseline, baseline.shape[-1], 1 << 16))
        distinct = (vectors[1:] != vectors[:-1]).any(axis=1)
        with np.errstate(all="ignore"):
            alike = _cosines(vectors[1:], vectors[:-1])[distinct] >= limit
        if not alike.size or alike.mean() <= 0.5:
            return None
        return Caution(
            "the limit cannot tell one vector from the next",
            f"neighbouring vectors of {row.name} have a cosine over {limit:g} with each other, "
            "so a mix-up would pass. Raise cosine_min, or give --reference",
        )


def _cosines(before: Array, after: Array) -> Array:
    """1 for equal vectors, even of zeros; NaN where only one has no direction."""
    old, new = before.astype(np.float64), after.astype(np.float64)
    equal = ((old == new) | (np.isnan(old) & np.isnan(new))).all(axis=1)
    for side in (old, new):
        side /= np.abs(side).max(axis=1, keepdims=True)  # So that squares stay in range.
    lengths = np.sqrt(np.einsum("ij,ij->i", old, old) * np.einsum("ij,ij->i", new, new))
    return np.where(equal, 1, np.clip(np.einsum("ij,ij->i", old, new) / lengths, -1, 1))


JUDGE = EmbeddingsJudge()
