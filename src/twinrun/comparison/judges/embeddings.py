"""Embeddings, judged by the cosine of each vector along the last axis."""

from typing import ClassVar

import numpy as np

from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.similarity import SimilarityJudge, summarise
from twinrun.comparison.judges.meanings.streaming import is_float, map_rows
from twinrun.contract import Rule
from twinrun.report.meanings import Similarities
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


def _cosines(before: Array, after: Array) -> Array:
    """1 for equal vectors, even of zeros; NaN where only one has no direction."""
    old, new = before.astype(np.float64), after.astype(np.float64)
    equal = ((old == new) | (np.isnan(old) & np.isnan(new))).all(axis=1)
    for side in (old, new):
        side /= np.abs(side).max(axis=1, keepdims=True)  # So that squares stay in range.
    lengths = np.sqrt(np.einsum("ij,ij->i", old, old) * np.einsum("ij,ij->i", new, new))
    return np.where(equal, 1, np.clip(np.einsum("ij,ij->i", old, new) / lengths, -1, 1))


JUDGE = EmbeddingsJudge()
