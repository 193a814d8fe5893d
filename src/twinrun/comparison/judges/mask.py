"""Masks of class numbers, judged by the IoU of each class, so that a small one cannot vanish."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.similarity import SimilarityJudge
from twinrun.comparison.judges.meanings.streaming import index_of, leading_rows, map_rows
from twinrun.comparison.judges.meanings.suggesting import rule_for
from twinrun.comparison.pairing import Pair
from twinrun.contract import Rule
from twinrun.report.meanings import WORST_PARTS, ScoredPart, Similarities
from twinrun.tensors.dtypes import Array, is_integer
from twinrun.tensors.tensor import Tensor

_Counts = Counter[tuple[str, int]]
"""Pixels, by side (or `both`) and class."""
_Tally = tuple[_Counts, list[ScoredPart]]
"""The whole tensor's counts, and each class at its worst in a single image."""
_PIXELS_TO_JUDGE_ALONE = 1000
"""In one image of many, a smaller region would fail for a ragged border."""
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

        # The images are the last two axes, or those before a channel of 1.
        leading = old.shape[: -3 if old.shape[-1] == 1 else -2]
        plane = old.size // (math.prod(leading) or 1)
        grid = [size for size in leading if size > 1]
        by_image = _PIXELS_TO_JUDGE_ALONE <= plane < old.size

        def tally(before: Array, after: Array, first: int) -> _Tally:
            before, after = self._classes(before, old), self._classes(after, new)
            if not by_image:
                return merge([(_count(before, after), [])])
            images = enumerate(map(_count, before, after), first)
            return merge(
                [
                    (counts, list(_ious(counts, index_of(at, grid), _PIXELS_TO_JUDGE_ALONE)))
                    for at, counts in images
                ]
            )

        def merge(tallies: Sequence[_Tally]) -> _Tally:
            total = _Counts()
            for counts, _ in tallies:
                total.update(counts)
            if len(total) > 3 * _MOST_CLASSES:
                raise self.refusal(old, f"at most {_MOST_CLASSES:,} classes")
            return total, _worst_of_each_class(part for _, parts in tallies for part in parts)

        counts, in_images = map_rows(old, new, plane if by_image else 1, tally, merge)
        classes = _worst_of_each_class([*_ious(counts), *in_images])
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


def _count(before: Array, after: Array) -> _Counts:
    counts = _Counts()
    for side, pixels in (("old", before), ("new", after), ("both", after[before == after])):
        classes, totals = np.unique(pixels, return_counts=True)
        counts.update({(side, int(c)): int(n) for c, n in zip(classes, totals, strict=True)})
    return counts


def _ious(counts: _Counts, image: tuple[int, ...] = (), fewest: int = 0) -> Iterator[ScoredPart]:
    for number in sorted({number for _, number in counts}):
        pixels, both = (counts["old", number], counts["new", number]), counts["both", number]
        if max(pixels) >= fewest:
            yield ScoredPart((*image, number), both / (sum(pixels) - both), pixels)


def _worst_of_each_class(parts: Iterable[ScoredPart]) -> list[ScoredPart]:
    """The least similar first."""
    worst: dict[int, ScoredPart] = {}
    for part in sorted(parts, key=lambda part: part.similarity):
        worst.setdefault(part.index[-1], part)
    return list(worst.values())


def _has_regions(tensor: Tensor) -> bool:
    """A few values lie in long runs, as token ids and photos do not."""
    sample = next(leading_rows(tensor, 1, 1 << 20), np.empty(0))
    return 1 < len(np.unique(sample)) <= 32 and bool(np.mean(sample[1:] == sample[:-1]) > 0.9)


JUDGE = MaskJudge()
