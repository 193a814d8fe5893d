"""A rule's `rescale`: the scale on which a pair is measured, and when it would mislead."""

import re

from twinrun.comparison.metrics.figures import Tolerance
from twinrun.contract import Rule
from twinrun.tensors.dtypes import is_integer
from twinrun.tensors.tensor import Tensor


def tolerance_for(rule: Rule, dtype: str) -> Tolerance:
    scale, offset = 1.0, 0.0
    if rule.rescale and _is_rescaled(rule, dtype):
        scale = rule.rescale.scale
        offset = rule.rescale.to[0] - rule.rescale.source[0] * scale
    atol = rule.atol if rule.elementwise else rule.max_abs
    return Tolerance(atol or 0.0, rule.rtol or 0.0, scale, offset, rule.cosine_min is not None)


def rescale_problem(rule: Rule, baseline: Tensor, candidate: Tensor) -> str | None:
    if rule.rescale is None:
        return None
    low, high = rule.rescale.source
    opening = f"the rule rescales from [{low:g}, {high:g}], but"
    for side in (baseline, candidate):
        if is_integer(side.dtype) and high - low > _levels(side.dtype):
            return (
                f"{opening} {side.path or 'the tensor'} is {side.dtype}, which cannot span that, "
                "so its differences would shrink. Give it a rule of its own."
            )
    as_stored = [side for side in (baseline, candidate) if not _is_rescaled(rule, side.dtype)]
    if not as_stored or (len(as_stored) == 2 and rule.rescale.floats == "as-is"):
        return None
    return (
        f"{opening} {as_stored[0].path or 'the tensor'} is "
        f"{as_stored[0].dtype}, and floats already on the new scale would pass any limit. "
        "If they really span that range, add floats = true inside rescale; else remove rescale."
    )


def _is_rescaled(rule: Rule, dtype: str) -> bool:
    rescale = rule.rescale
    return rescale is not None and (
        is_integer(dtype) or rescale.floats is True or not rescale.from_integers
    )


def _levels(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return 1 << (int(bits[0]) if bits else 1)
