"""The part of a tensor that noise could drown, which its norm can far overstate.

Unrelated pictures are close beside their common grey, and any two sets of logits are close beside
a mask of -1e9.
"""

import math
from typing import NamedTuple

import numpy as np

from twinrun.checks.noise.gaps import CHAOS, MANY
from twinrun.comparison.metrics.masks import SMALLEST_MASK, wide_blocks
from twinrun.tensors.tensor import Tensor

_LEAST_SHARE = 0.1
"""Of the norm. Without it, any noise at all would drown a constant tensor."""


class Contrast(NamedTuple):
    norm: float
    """The L2 norm, without a mask and less a common offset."""
    peak: float
    """The largest magnitude outside a mask."""


def contrast_of(tensor: Tensor, whole: Contrast, noise: float, scale: float) -> Contrast:
    """`whole` has the figures of all values, times `scale`. They stand unless it may matter."""
    may_be_masked = "float" in tensor.dtype and whole.peak >= SMALLEST_MASK
    is_loud = tensor.size >= MANY and 0 < CHAOS * _LEAST_SHARE * whole.norm <= noise
    if not (may_be_masked or is_loud):
        return whole
    count, total, squares, peak = 0, 0j, 0.0, 0.0
    with np.errstate(all="ignore"):
        for (block,) in wide_blocks([tensor]):
            values = scale * block
            masked = may_be_masked & (values.real <= -0.99 * whole.peak)
            values = values[np.isfinite(values) & ~masked]
            count += values.size
            total += complex(values.sum())
            squares += float(np.vdot(values, values).real)
            peak = max(peak, float(np.abs(values).max(initial=0)))
    if not 0 < squares < math.inf:
        return whole
    norm = math.sqrt(squares)
    if count >= MANY and noise >= CHAOS * _LEAST_SHARE * norm:
        centred = math.sqrt(max(squares - abs(total) * (abs(total) / count), 0))
        norm = max(centred, _LEAST_SHARE * norm)
    return Contrast(min(norm, whole.norm), peak)
