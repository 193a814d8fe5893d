"""Masks of class numbers, judged by the IoU of each class, so that a small one cannot vanish."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.similarity import SimilarityJudge
from twinrun.comparison.judges.meanings.streaming import map_rows
from twinrun.comparison.judges.meanings.suggesting import rule_for
from twinrun.comparison.pairing import Pair
from twinrun.contract import Rule
from twinrun.report.meanings import WORST_PARTS, Part, Similarities
from twinrun.tensors.dtypes import Array, is_integer
from twinrun.tensors.tensor import Tensor

_Counts = Counter[tuple[str, int]]
"""Pixels, by side (or `both`) and class."""
_MOST_CLASSES = 65_536
_TAKES = "a class number for each pixel, on two or more axes"
_NAMED = re.compile(r"(?<!attention_)(?<!attn_)mask|seg|label_?map", re.IGNORECASE)
_SHORTEST_SIDE = 16


class MaskJudge(SimilarityJudge):
    name = "mask"
    defaults: ClassVar[Limits] = {"min_iou": 0.95}

    def measure(self, old: Tensor, new: Tensor, rule: Rule, limits: Limits) -> Similarities:
        for tensor in (old, new):
            if len(tensor.shape) < 2 or "complex" in tensor.dtype:
                raise self.refusal(tensor, _TAKES)

        def count(before: Array, after: Array, first: int) -> _Counts:
            before, after = self._classes(before, old), self._classes(after, new)
            counts = _Counts()
            for side, pixels in (("old", before), ("new", after), ("both", after[before == after])):
                classes, totals = np.unique(pixels, return_counts=True)
                counts.update(
                    {(side, int(c)): int(n) for c, n in zip(classes, totals, strict=True)}
                )
            return merge([counts])

        def merge(parts: Sequence[_Counts]) -> _Counts:
            total = _Counts()
            for part in parts:
                total.update(part)
            if len(total) > 3 * _MOST_CLASSES:
                raise self.refusal(old, f"at most {_MOST_CLASSES:,} classes")
            return total

        counts = map_rows(old, new, 1, count, merge)
        classes = []
        for number in sorted({number for _, number in counts}):
            pixels, both = (counts["old", number], counts["new", number]), counts["both", number]
            classes.append(Part((number,), both / (sum(pixels) - both), pixels))
        classes.sort(key=lambda part: part.similarity)
        below = sum(part.similarity < limit for part in classes for limit in limits.values())
        return Similarities(len(classes), below, tuple(classes[:WORST_PARTS]))

    def _classes(self, block: Array, tensor: Tensor) -> Array:
        if not is_integer(tensor.dtype) and np.any(block.astype(np.float64) % 1):
            raise self.refusal(tensor, _TAKES, "Save the argmax, or apply the threshold. ")
        return block.astype(np.int64)

    def suggest(self, pairs: Sequence[Pair]) -> str | None:
        def fits(name: str, tensor: Tensor) -> bool:
            is_plane = len(tensor.shape) > 1 and min(tensor.shape[-2:]) >= _SHORTEST_SIDE
            return (
                is_plane
                and is_integer(tensor.dtype)
                and (bool(_NAMED.search(name)) or _has_regions(tensor))
            )

        return rule_for(self.name, pairs, fits)


def _has_regions(tensor: Tensor) -> bool:
    """In the middle of it, a few values lie in long runs, as token ids and photos do not."""
    start, stop = tensor.size // 2, min(tensor.size // 2 + 4096, tensor.size)
    sample = next(tensor.values.blocks(start, stop, stop - start))
    return 1 < len(np.unique(sample)) <= 32 and bool(np.mean(sample[1:] == sample[:-1]) > 0.9)


JUDGE = MaskJudge()
