"""Which weights of a layer differ between the builds."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from twinrun.checks.locate.errors import finite_or_none, is_float, relative_error
from twinrun.checks.locate.families import family
from twinrun.checks.locate.recording import Op, OpRole, Recording
from twinrun.checks.locate.rounding import SMALL, Precision
from twinrun.checks.locate.scoring import HARMLESS
from twinrun.report.locate import WeightChange
from twinrun.tensors.dtypes import Array

_TURNED = {("transB", "1"), ("transpose_b", "True")}


class Weight(NamedTuple):
    name: str
    reader: Op
    values: Array
    """As it is multiplied, whichever way it is stored."""


ChangedWeight = tuple[WeightChange, Weight, Weight | None]
"""With the baseline's weight, and the candidate's if it has one."""


def weights_of(build: Recording, ops: Sequence[Op], paired: Container[str]) -> list[Weight]:
    constant_layer = build.activations.isdisjoint(key for op in ops for key in op.outputs)
    found = []
    for op in ops:
        if op.role is not OpRole.COMPUTE or family(op) in ("resize", "pad"):
            continue
        if not constant_layer and build.activations.isdisjoint(op.outputs):
            continue
        for key in op.inputs:
            if key in build.activations or key in paired or key not in build.values:
                continue
            dtype, size = build.values.dtype(key), build.values.size(key)
            if size > 1 if is_float(dtype) else size >= SMALL and dtype.name in ("int8", "uint8"):
                stored_turned = op.kind == "linear" or not _TURNED.isdisjoint(op.attributes.items())
                values = build.values[key].T if stored_turned else build.values[key]
                found.append(Weight(_stored_name(build, key), op, values))
    return found


def _stored_name(build: Recording, key: str) -> str:
    """That of the weight behind any transposes, casts and dequantising."""
    stored = key
    while (op := build.writer.get(stored)) and op.inputs:
        if op.role is not OpRole.MOVE and family(op) != "quantize":
            return key
        stored = op.inputs[0]
    return stored


def changed_weights(
    baseline: Sequence[Weight], candidate: Sequence[Weight], precision: Precision
) -> list[ChangedWeight]:
    """Each of the baseline's weights that the candidate has changed or lost."""
    limit = HARMLESS * max(precision.unit, precision.weight_step / 4)
    left, unmatched = list(candidate), []
    for weight in baseline:
        errors = [_error(other.values, weight.values) for other in left]
        if errors and min(errors) <= limit:
            del left[errors.index(min(errors))]
        else:
            unmatched.append(weight)
    changes: list[ChangedWeight] = []
    for weight in unmatched:
        alike = [other for other in left if other.values.size == weight.values.size]
        if alike:
            other = min(alike, key=lambda other: _error(other.values, weight.values))
            error = finite_or_none(_error(other.values, weight.values))
            turned = _error(other.values.T, weight.values) <= limit
            changes.append((WeightChange(weight.name, other.name, error, turned), weight, other))
        elif not left:
            changes.append((WeightChange(weight.name, None), weight, None))
    return changes


def _error(candidate: Array, baseline: Array) -> float:
    if candidate.size != baseline.size:
        return math.inf
    if is_float(candidate.dtype) and is_float(baseline.dtype):
        return relative_error(candidate, baseline)
    # Integer codes are compared apart from their scale and zero point, which may be per channel.
    sides = [
        each.reshape(baseline.shape[0], -1).astype(np.float32) for each in (candidate, baseline)
    ]
    return min(
        relative_error(*(_standardised(side, axis) for side in sides))
        for axis in (None, 0, 1)
        if axis is None or sides[0].shape[axis] >= SMALL
    )


def _standardised(array: Array, axis: int | None) -> Array:
    centred: Array = array - array.mean(axis, keepdims=True)
    centred /= np.maximum(centred.std(axis, keepdims=True), 1e-30)
    return centred
