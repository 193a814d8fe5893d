"""Values that their declared type cannot hold."""

from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np

from twinrun.checks.locate.errors import MASKED, is_float
from twinrun.checks.locate.families import PRODUCTS, family
from twinrun.checks.locate.recording import Op, Recording
from twinrun.report.locate import OutOfRange
from twinrun.tensors.dtypes import Array, dtype_name


def _floats(build: Recording, keys: Iterable[str]) -> list[Array]:
    known = (key for key in keys if key in build.values and is_float(build.values.dtype(key)))
    return [build.values[key] for key in known]


def all_finite(build: Recording, keys: Iterable[str]) -> bool:
    return all(np.isfinite(array).all() for array in _floats(build, keys))


def find_overflow(
    candidate: Recording, ops: Sequence[Op], baseline: Recording, baseline_ops: Sequence[Op]
) -> tuple[Op, OutOfRange] | None:
    """The first op that turns finite values into inf, where the baseline's layer stays finite."""
    for op in ops:
        keys = candidate.activations.intersection(op.outputs) - candidate.hidden
        for result in _floats(candidate, keys):
            if not np.isinf(result).any() or not all_finite(candidate, op.inputs):
                continue
            theirs = _floats(baseline, [key for each in baseline_ops for key in each.outputs])
            if _is_mask(candidate, op, result) or any(np.isposinf(each).any() for each in theirs):
                continue
            limit = float(ml_dtypes.finfo(result.dtype).max)
            needed = max(
                (_largest(each) for each in theirs + _floats(candidate, op.inputs)), default=0
            )
            return op, OutOfRange(
                dtype_name(result.dtype), limit, needed if needed > limit else None
            )
    return None


def _is_mask(build: Recording, op: Op, result: Array) -> bool:
    """Masks are written as -inf, or reach it in a narrow type, and do no harm."""
    if np.isposinf(result).any():
        return False
    masked = any((each < MASKED).any() for each in _floats(build, op.inputs))
    return masked or family(op) not in PRODUCTS


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))


def find_clipping(build: Recording, ops: Sequence[Op]) -> tuple[Op, OutOfRange] | None:
    """The first activation that lies past the range that it is quantised to."""
    for op in ops:
        if op.kind != "QuantizeLinear" or not all(key in build.values for key in op.inputs):
            continue
        values, scale, *zero = (build.values[key] for key in op.inputs)
        dtype = zero[0].dtype if zero else np.dtype(np.uint8)
        if dtype.kind in "iu" and scale.size == 1:
            codes, origin = np.iinfo(dtype), int(zero[0].item()) if zero else 0
            # A range that begins at zero clips on purpose: it holds a folded ReLU.
            for code, needed in ((codes.max, values.max()), (codes.min, values.min())):
                if (end := (code - origin) * float(scale.item())) and needed / end > 1.05:
                    return op, OutOfRange(dtype_name(dtype), abs(end), abs(float(needed)))
    return None
