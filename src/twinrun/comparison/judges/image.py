"""Pictures and video, judged by the SSIM of each frame."""

import math
import re
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from twinrun.base.errors import UnreadableError, import_extra
from twinrun.comparison.judges.meanings import Limits
from twinrun.comparison.judges.meanings.similarity import SimilarityJudge, summarise
from twinrun.comparison.judges.meanings.streaming import is_float, map_rows
from twinrun.contract import Rule
from twinrun.report.meanings import Similarities
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_WINDOW = 7
_AXES = re.compile(r"C?HN*T*W")
"""In alphabetical order."""
_CHANNELS = (3, 4, 1)
"""The sizes of a channel axis, the likeliest first."""
_WIDEST_USUAL_SPAN, _FAINT = 3, 0.05
"""SSIM cannot see what is faint against the range. Within [-1, 1], nor can a viewer."""


class ImageJudge(SimilarityJudge):
    name = "image"
    defaults: ClassVar[Limits] = {"ssim_min": 0.95}

    def measure(self, old: Tensor, new: Tensor, rule: Rule, limits: Limits) -> Similarities:
        axes = self._axes(old, new, rule)
        ssim = import_extra("skimage.metrics", "image", "the image judge").structural_similarity
        height, width, (black, span, used) = axes.index("H"), axes.index("W"), _levels(old)
        outer = min(height, width)
        plane = (old.shape[height], old.shape[width])

        def planes(block: Array) -> Array:
            values = ((block.astype(np.float64) - black) / span).reshape(-1, *old.shape[outer:])
            moved = np.moveaxis(values, (height - outer + 1, width - outer + 1), (-2, -1))
            return moved.reshape(-1, *plane)

        def measure(before: Array, after: Array, first: int) -> list[float]:
            return [
                1.0 if np.array_equal(a, b, equal_nan=True) else ssim(a, b, data_range=1)
                for a, b in zip(planes(before), planes(after), strict=True)
            ]

        def merge(parts: Sequence[list[float]]) -> list[float]:
            return [score for part in parts for score in part]

        others = [
            (axis, size) for axis, size in zip(axes, old.shape, strict=True) if axis not in "HW"
        ]
        scores = np.reshape(
            map_rows(old, new, math.prod(old.shape[outer:]), measure, merge),
            [size for _, size in others],
        )
        if span > _WIDEST_USUAL_SPAN and used < _FAINT * span and np.any(scores < 1):
            raise UnreadableError(
                f"nearly all values of {old.path or 'the tensor'} lie within {used:.3g} of each "
                f"other, in a range of {span:.3g}, so SSIM would pass any picture. Clip the "
                "outliers or remove the offset, or give plain limits."
            )
        frames = scores.mean(axis=tuple(at for at, (axis, _) in enumerate(others) if axis == "C"))
        return summarise(np.ravel(frames), limits, [size for size in frames.shape if size > 1])

    def _axes(self, old: Tensor, new: Tensor, rule: Rule) -> str:
        for tensor in (old, new):
            if len(tensor.shape) < 2 or not (
                is_float(tensor) or tensor.dtype in ("uint8", "uint16")
            ):
                raise self.refusal(tensor, "floats, uint8 or uint16, with a height and a width")
        if old.dtype != new.dtype and not (is_float(old) and is_float(new)):
            raise UnreadableError(
                f"one side is {old.dtype} and the other {new.dtype}, so their levels have "
                "different scales. Save both in one type."
            )
        axes = _likely_axes(old.shape) if rule.axes is None else rule.axes.upper()
        if len(axes) != len(old.shape) or not _AXES.fullmatch("".join(sorted(axes))):
            raise UnreadableError(
                f"axes = '{axes}' does not fit the shape {list(old.shape)}. Give each axis a "
                "letter: H and W, C for the channels, and N or T for those that count frames."
            )
        if min(old.shape[axes.index("H")], old.shape[axes.index("W")]) < _WINDOW:
            step = f"It was read as {axes}; to read it otherwise, set axes in the rule. "
            raise self.refusal(old, f"frames of at least {_WINDOW} by {_WINDOW} pixels", step)
        return axes


def _likely_axes(shape: tuple[int, ...]) -> str:
    """Letters as in NCTHW. Raises UnreadableError where two axes could hold the colours."""
    if len(shape) > 2 and shape[-1] in _CHANNELS:
        return "N" * (len(shape) - 3) + "HWC"
    leading = shape[:-2]
    size = next((size for size in _CHANNELS if size in leading), 1)
    if size > 1 and leading.count(size) > 1:
        raise UnreadableError(
            f"in the shape {list(shape)}, more than one axis could hold the colours. Name them in "
            f'the rule, as in axes = "{"NCHW" if len(shape) == 4 else "NCTHW"}".'
        )
    if size == 4 and 1 in leading[leading.index(4) + 1 :]:
        size = 1  # Four grey frames.
    return "".join("C" if each == size > 1 else "N" for each in leading) + "HW"


def _levels(tensor: Tensor) -> tuple[float, float, float]:
    """Black, how far white lies from it, and how much of it is used, but for outliers and masks."""
    if tensor.dtype == "uint8":
        return 0.0, 255.0, 255.0
    low = high = used = 0.0
    for block in tensor.values.blocks(0, tensor.size, 1 << 18):
        values = block.astype(np.float64)
        if (values := values[np.isfinite(values)]).size:
            low, high = values.min(initial=low), values.max(initial=high)
            used = max(used, np.ptp(np.percentile(np.unique(values[::7]), [2, 98])))
    return float(low), float(high - low) or 1.0, float(used)


JUDGE = ImageJudge()
