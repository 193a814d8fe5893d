"""From a pair, its rule and its figures to a row. The only place where limits are applied."""

import math
import re
from operator import ge, le
from typing import Any

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.metrics.figures import Found, Metrics, Spot, Tolerance
from twinrun.comparison.metrics.measure import Outcome, Task
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria, Rule
from twinrun.report.rows import Broken, Row, Status, Worst
from twinrun.tensors.dtypes import is_integer
from twinrun.tensors.tensor import Tensor

STRUCTURAL = frozenset({"shape", "dtype", "nan", "infinity", "finite"})
"""What no tolerance forgives."""
_WHOLE_TENSOR_LIMITS = (
    ("max_abs", "max_abs", le),
    ("rmse", "rmse", le),
    ("relative_l2", "relative_l2", le),
    ("psnr_min", "psnr", ge),
    ("cosine_min", "cosine", ge),
)


def task_for(pair: Pair, criteria: Criteria) -> Task | None:
    """What to measure for a pair, or None when its elements cannot be lined up."""
    baseline, candidate = pair.baseline, pair.candidate
    if baseline is None or candidate is None or baseline.shape != candidate.shape:
        return None
    rule = criteria.contract.rule_at(criteria.contract.rule_index(pair.name))
    if _rescale_problem(rule, baseline, candidate):
        return None
    return Task(baseline, candidate, tolerance_for(rule, baseline.dtype))


def tolerance_for(rule: Rule, dtype: str) -> Tolerance:
    scale, offset = 1.0, 0.0
    if rule.rescale and _is_rescaled(rule, dtype):
        scale = rule.rescale.scale
        offset = rule.rescale.to[0] - rule.rescale.source[0] * scale
    atol = rule.atol if rule.elementwise else rule.max_abs
    return Tolerance(atol or 0.0, rule.rtol or 0.0, scale, offset, rule.cosine_min is not None)


def judge(pair: Pair, criteria: Criteria, outcome: Outcome | None) -> Row:
    """`outcome` is the result of measuring `task_for(pair, criteria)`."""
    index = criteria.contract.rule_index(pair.name)
    rule, fields = criteria.contract.rule_at(index), describe(pair)
    fields["rule"], fields["kind"] = index, rule.kind
    baseline, candidate = pair.baseline, pair.candidate
    if pair.errors:
        causes = dict.fromkeys(error.message for error in pair.errors)
        return Row(status="error", message="\n".join(causes), **fields)
    if baseline is None or candidate is None:
        lacking = "baseline" if baseline is None else "candidate"
        return Row(status="missing", message=f"not in the {lacking}", **fields)
    if isinstance(outcome, UnreadableError):
        return Row(status="error", message=str(outcome), **fields)

    broken = _broken_form(baseline, candidate, rule, criteria)
    if outcome is None:
        if broken:
            return Row(status="differs", exact_equal=False, broken=tuple(broken), **fields)
        return Row(status="error", message=_rescale_problem(rule, baseline, candidate), **fields)

    fields.update(_figures(outcome, rule, baseline, candidate))
    forbidden = _forbidden_values(outcome, rule, criteria)
    broken += [Broken(limit, found.total) for limit, found in forbidden.items()]
    if forbidden:
        spot: Spot | None = next(iter(forbidden.values())).first
    else:
        broken += _broken_limits(outcome, rule, fields) if rule.gate else []
        outside = rule.elementwise and outcome.outside
        spot = (outside and outcome.furthest) or outcome.largest
    status: Status = "identical" if fields["exact_equal"] else "within"
    if not rule.gate:
        status = "not_judged"
    return Row(
        status="differs" if broken else status,
        message=None if rule.gate or broken else "gate = false",
        broken=tuple(broken),
        worst=spot and _worst(spot, baseline, candidate),
        **fields,
    )


def describe(pair: Pair) -> dict[str, Any]:
    """The fields of a row that need no measuring."""
    step, series = pair.place_in_series()
    fields: dict[str, Any] = {"name": pair.name, "step": step, "series": series}
    # Keys are spelled out: Row finds literal keywords by identity, and built ones by search.
    if old := pair.baseline:
        fields["baseline_path"], fields["baseline_format"] = old.path, old.format
        fields["baseline_shape"], fields["baseline_dtype"] = old.shape, old.dtype
    if new := pair.candidate:
        fields["candidate_path"], fields["candidate_format"] = new.path, new.format
        fields["candidate_shape"], fields["candidate_dtype"] = new.shape, new.dtype
    notes, is_number = pair.notes, not pair.errors
    for tensor in filter(None, (old, new)):
        is_number &= tensor.is_number
        if tensor.label and tensor.label not in notes:
            notes += (tensor.label,)
    fields["notes"], fields["is_number"] = notes, is_number
    return fields


def _is_rescaled(rule: Rule, dtype: str) -> bool:
    rescale = rule.rescale
    return rescale is not None and (
        is_integer(dtype) or rescale.floats is True or not rescale.from_integers
    )


def _rescale_problem(rule: Rule, baseline: Tensor, candidate: Tensor) -> str | None:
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


def _levels(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return 1 << (int(bits[0]) if bits else 1)


def _broken_form(
    baseline: Tensor, candidate: Tensor, rule: Rule, criteria: Criteria
) -> list[Broken]:
    any_dtype = rule.allow_dtype_change or criteria.allow_dtype_change
    any_dtype |= baseline.is_number and candidate.is_number  # 0 and 0.0
    broken = [] if baseline.shape == candidate.shape else [Broken("shape")]
    return broken if any_dtype or baseline.dtype == candidate.dtype else [*broken, Broken("dtype")]


def _figures(metrics: Metrics, rule: Rule, baseline: Tensor, candidate: Tensor) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "elements": baseline.size,
        "differing": metrics.differing,
        "exact_equal": not metrics.differing,
        "finite": not metrics.oddities,
        "baseline_nans": 0,
        "candidate_nans": 0,
    }
    if metrics.oddities:
        for key, nans in (
            ("baseline_nans", metrics.found("both_nan", "baseline_nan")),
            ("candidate_nans", metrics.found("both_nan", "candidate_nan")),
        ):
            figures[key] = nans.total if nans else 0
        if unmatched := metrics.found("baseline_nan", "candidate_nan", "other_infinity"):
            # Figures over the finite rest would understate a difference that has no size.
            return figures | {
                "exact_equal": False,
                "differing": metrics.differing + unmatched.total,
            }
    whole = is_integer(baseline.dtype) and is_integer(candidate.dtype) and not rule.rescale
    rmse = metrics.rmse
    figures.update(
        max_abs=int(metrics.max_abs) if whole else float(metrics.max_abs),
        rmse=rmse,
        relative_l2=metrics.relative_l2,
        outside=metrics.outside,
        atol_needed=metrics.excess,
    )
    if rule.psnr_min is not None:
        figures["psnr"] = _psnr(rmse, metrics.peak, rule, baseline.dtype)
    if rule.cosine_min is not None:
        figures["cosine"] = metrics.cosine
    return figures


def _psnr(rmse: float, largest_baseline: float, rule: Rule, dtype: str) -> float:
    if rule.rescale:
        peak = rule.rescale.to[1] - rule.rescale.to[0]
    else:
        peak = 255.0 if dtype == "uint8" else largest_baseline
    if not rmse or not peak:
        return -math.inf if rmse else math.inf
    return 20 * (math.log10(peak) - math.log10(rmse))


def _forbidden_values(metrics: Metrics, rule: Rule, criteria: Criteria) -> dict[str, Found]:
    if not metrics.oddities:
        return {}
    if (rule.equal_nan or criteria.equal_nan) and not rule.finite:
        nans = metrics.found("baseline_nan", "candidate_nan")
    else:
        nans = metrics.found("baseline_nan", "candidate_nan", "both_nan")
    finds = {
        "nan": nans,
        "infinity": metrics.found("other_infinity"),
        "finite": metrics.found("same_infinity") if rule.finite else None,
    }
    return {limit: found for limit, found in finds.items() if found}


def _broken_limits(metrics: Metrics, rule: Rule, figures: dict[str, Any]) -> list[Broken]:
    if not metrics.differing:
        return []
    if not rule.elementwise and not rule.limits:
        return [Broken("exact", metrics.differing)]
    broken = []
    for key, figure, holds in _WHOLE_TENSOR_LIMITS:
        if (limit := getattr(rule, key)) is not None and not holds(figures[figure], limit):
            broken.append(Broken(key, figures[figure], limit))
    share = metrics.outside / metrics.count
    if rule.mismatch_fraction is not None:
        if share > rule.mismatch_fraction:
            broken.append(Broken("mismatch_fraction", share, rule.mismatch_fraction))
    elif rule.elementwise and metrics.outside:
        broken.append(Broken("atol", metrics.excess, rule.atol or 0.0))
    return broken


def _worst(spot: Spot, baseline: Tensor, candidate: Tensor) -> Worst:
    index, rest = [], spot.position
    for length in reversed(baseline.shape):
        rest, place = divmod(rest, length)
        index.append(place)
    return Worst(
        tuple(reversed(index)),
        _real(spot.baseline),
        _real(spot.candidate),
        *_told_apart(spot.baseline, spot.candidate),
    )


def _real(value: complex) -> int | float | None:
    if isinstance(value, int | float):
        return value
    return float(value) if isinstance(value, np.floating) else None


def _told_apart(baseline: complex, candidate: complex) -> tuple[str, str]:
    """Both values, with four digits or as many more as show the difference."""
    for digits in (".4g", ".6g", ".9g", ".17g"):
        left = str(baseline) if isinstance(baseline, int) else format(baseline, digits)
        right = str(candidate) if isinstance(candidate, int) else format(candidate, digits)
        if left != right:
            break
    return left, right
