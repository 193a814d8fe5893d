"""Limits that hold for the wrong reason: a mask, a few large channels, or ids taken as sizes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinrun.base.errors import UnreadableError, first_of
from twinrun.comparison.metrics.block import measure_block
from twinrun.comparison.metrics.figures import Metrics, merge
from twinrun.comparison.metrics.masks import has_mask, shared_mask, wide_blocks
from twinrun.comparison.metrics.measure import Task
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution, Contract, Rule
from twinrun.report.rows import Row
from twinrun.tensors.dtypes import Array
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor

RELATIVE_LIMITS = frozenset({"relative_l2", "cosine_min", "psnr_min"})
PLAINLY_DIFFERENT = 0.1
"""A relative L2 that no rounding explains."""
_FAR = 10
_SMALLEST_SLICE = 16
_QUIETEST_SLICE = 1e-6
"""Of the tensor's typical magnitude. Below it a slice is padding, or a dead channel."""
_MOST_TENSORS, _MOST_ELEMENTS, _ELEMENTS_EACH = 64, 1 << 23, 1 << 20
"""Slices cost ten times the comparison itself, so only so much is searched."""


def without_mask(task: Task, peak: float) -> Metrics | None:
    """The figures outside the mask that both sides share. None if they have none.

    No magnitude of the baseline is above `peak`, on the task's scale.
    """
    if not has_mask(task.baseline, peak / task.tolerance.scale):
        return None
    parts = []
    for old, new in wide_blocks(task[:2]):
        kept = ~shared_mask([old, new])
        parts.append(measure_block(old[kept], new[kept], task.tolerance, 0))
    return merge(parts)


def cautions(pairs: Sequence[Pair], rows: Sequence[Row], contract: Contract) -> Iterator[Caution]:
    """Of the rows that differ, and pass by their limits."""
    passed = [
        (pair, row, rule)
        for pair, row in zip(pairs, rows, strict=True)
        if row.status == "within" and _may_be_blind(row, rule := contract.rule_at(row.rule))
    ]
    if names := [row.name for _, row, _ in passed if row.unmasked]:
        yield Caution.of(
            f"{first_of(names)}: a limit holds only thanks to a mask",
            ". For logits use --judge logits; else limit max_abs or rmse",
        )
    if names := [row.name for _, row, rule in passed if row.holds_labels and _is_tolerance(rule)]:
        yield Caution.of(
            f"a tolerance forgives differing integers in {first_of(names)}",
            ". If they are ids or labels, give them a rule with no limit",
        )
    if names := [row.name for _, row, rule in passed if _spans_the_type(row, rule)]:
        yield Caution.of(
            f"the limits can never fail for {first_of(names)}",
            ": they are as wide as the type's whole range. Tighten them",
        )
    if lost := _find_lost_slices(passed):
        yield lost


def _may_be_blind(row: Row, rule: Rule) -> bool:
    """Floats that are each held to an atol leave nothing to warn of."""
    return bool(row.unmasked) or not (rule.elementwise and "float" in (row.baseline_dtype or ""))


def _is_tolerance(rule: Rule) -> bool:
    """A share of mismatches alone counts the wrong labels, which is sound."""
    return any(limit for key, limit in rule.limits.items() if key != "mismatch_fraction")


def _spans_the_type(row: Row, rule: Rule) -> bool:
    span = {"bool": 1, "uint8": 255, "int8": 255}.get(row.baseline_dtype or "")
    if span is None or row.candidate_dtype != row.baseline_dtype:
        return False
    widest = span * (rule.rescale.scale if rule.rescale else 1)
    absolute = rule.limits.keys() <= {"atol", "max_abs", "rmse"}
    return absolute and min(rule.limits.values(), default=0) >= widest


class _Slices(NamedTuple):
    axis: int
    indices: list[int]
    share: float
    """Of the axis."""
    relative_l2: float


def _find_lost_slices(passed: Sequence[tuple[Pair, Row, Rule]]) -> Caution | None:
    """Where no `atol` holds each element, the tensors that differ most are searched."""
    open_to_it = [
        (pair, row, rule)
        for pair, row, rule in passed
        if not (rule.elementwise or row.unmasked)
        and (rule.max_abs is None or RELATIVE_LIMITS & rule.limits.keys())
    ]
    open_to_it.sort(key=lambda each: -(each[1].relative_l2 or 0))
    budget = _MOST_ELEMENTS
    for pair, row, rule in open_to_it[:_MOST_TENSORS]:
        old, new = pair.baseline, pair.candidate
        if old is None or new is None or len(old.shape) < 2 or budget <= 0:
            continue
        budget -= min(old.size, _ELEMENTS_EACH)
        try:
            with np.errstate(all="ignore"):
                found = _lost_slices(old, new, row, rule)
        except UnreadableError:  # It changed since it was judged, and this is only a warning.
            continue
        if found:
            first, last, count = found.indices[0], found.indices[-1], len(found.indices)
            where = f"index {first}" if count == 1 else f"indices {first} to {last}"
            where = where if count == last - first + 1 else f"{count:,} of {where}"
            return Caution.of(
                f"{row.name} is far outside the limit on axis {found.axis}, {where}",
                f": relative_l2 {found.relative_l2:.3g} there, which the rest of the "
                "tensor hides. Add atol and rtol, which hold each element",
            )
    return None


def _lost_slices(old: Tensor, new: Tensor, row: Row, rule: Rule) -> _Slices | None:
    """In the leading indices around the worst element, as many as the budget allows."""
    shape, corner, start = list(old.shape), [0] * len(old.shape), 0
    for axis in range(len(shape)):
        inner = math.prod(shape[axis + 1 :])
        kept = min(max(_ELEMENTS_EACH // inner, 1), shape[axis])
        worst = row.worst.index[axis] if row.worst else 0
        corner[axis] = min(max(worst - kept // 2, 0), shape[axis] - kept)
        shape[axis], start = kept, start + corner[axis] * inner
        if inner <= _ELEMENTS_EACH:
            break
    size = math.prod(shape)
    errors, signal = _squares(old, new, start, size).reshape(2, *shape)
    allowed = _allowed_share(row, rule)
    # Ten times a loose limit would be more than a slice of zeros can be off by.
    far = max(min(_FAR * allowed, 0.5), 3 * allowed, PLAINLY_DIFFERENT)
    found = []
    for axis, length in enumerate(shape):
        if size < _SMALLEST_SLICE * length or old.shape[axis] == 1:
            continue
        others = tuple(each for each in range(len(shape)) if each != axis)
        error, own = errors.mean(others, float), signal.mean(others, float)
        lost = error > far**2 * own
        lost &= own > _QUIETEST_SLICE**2 * own.mean()
        if lost.any():
            indices = (np.flatnonzero(lost) + corner[axis]).tolist()
            relative = math.sqrt(error[lost].sum() / own[lost].sum())
            found.append(_Slices(axis, indices, len(indices) / length, relative))
    return max(found, key=lambda each: each.share, default=None)


def _squares(old: Tensor, new: Tensor, start: int, size: int) -> Array:
    """Of the errors and of the baseline, as shares of one unit so that float32 holds them."""
    sizes, filled = np.empty((2, size), np.float32), 0
    for before, after in wide_blocks([old, new], start=start, stop=start + size):
        np.abs([after - before, before], out=sizes[:, filled : filled + before.size])
        filled += before.size
    sizes[:, ~np.isfinite(sizes[0])] = 0
    sizes /= sizes.max() or 1
    return np.square(sizes, out=sizes)


def _allowed_share(row: Row, rule: Rule) -> float:
    """The rule's tightest limit, as a relative L2."""
    relative, rmse = row.relative_l2 or 0.0, row.rmse or math.inf
    shares = [] if rule.relative_l2 is None else [rule.relative_l2]
    if rule.cosine_min is not None:
        shares.append(math.sqrt(2 * (1 - rule.cosine_min)))
    if rule.rmse is not None:
        shares.append(relative * rule.rmse / rmse)
    if rule.psnr_min is not None and row.psnr is not None:
        shares.append(relative * 10 ** min((row.psnr - rule.psnr_min) / 20, 100))
    return min(shares, default=math.inf)
