"""What each layer's rounding costs at the output, and the nodes that would have to stay in float.

A layer's own error says little about that: the layers after it damp some errors and amplify others.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from twinrun.checks.locate.causes import LayerSides
from twinrun.checks.locate.errors import MASKED, finite_or_none, is_float, relative_error
from twinrun.checks.locate.families import PRODUCTS, family
from twinrun.checks.locate.pairing import PairedLayers
from twinrun.checks.locate.recording import Op, OpRole, Recording
from twinrun.checks.locate.scoring import Cuts
from twinrun.checks.locate.store import TensorStore
from twinrun.report.locate import LayerCost
from twinrun.tensors.dtypes import Array

_MOST_LAYERS = 10
_NEGLIGIBLE = 1e-3
"""As a share of the largest own error."""
_FOLDED = ("Relu", "Clip")
"""A quantiser folds these into the range of the op before."""
_SAME_SCALE = ("MaxPool", "Resize")
"""These pass their input's codes on. With their input in float, their result is rounded instead."""


def costliest_layers(paired: PairedLayers) -> list[LayerCost]:
    """The fewest that make up half of the output's error."""
    cuts, scores = paired.cuts, paired.scores
    outputs = [key for key in cuts.baseline.outputs.values() if key in scores]
    floor = _NEGLIGIBLE * max(score.error for score in scores.values())
    errors = _own_errors(cuts, [key for key, score in scores.items() if score.error > floor])

    def effect(keys: Iterable[str]) -> float:
        """The output's error when the baseline runs with these layers' errors, and no others."""
        changed: dict[str, Array] = {}
        added = {key: partial(errors.__getitem__, key) for key in keys}
        cuts.run_ops(cuts.baseline.ops, changed, keep=outputs, added=added)
        reached = changed.keys() & outputs
        return max(
            (relative_error(changed[k], cuts.baseline.values[k]) for k in reached), default=0
        )

    alone, whole = {key: effect([key]) for key in errors}, effect(errors)
    ranked = sorted(errors, key=alone.__getitem__, reverse=True)
    costs: list[LayerCost] = []
    for count, key in enumerate(ranked[:_MOST_LAYERS] if 0 < whole < math.inf else (), 1):
        sides = LayerSides.at(cuts, key)
        main = next((op for op in sides.baseline if family(op) in PRODUCTS), sides.baseline[-1])
        costs.append(
            LayerCost(
                name=main.node or main.module or key,
                precision=scores[key].precision.name,
                own_error=scores[key].error,
                output_error=finite_or_none(alone[key]),
                share_left=finite_or_none(left := effect(ranked[count:]) / whole),
                nodes=[*dict.fromkeys(op.node for op in _ops_to_keep(sides) if op.node)],
            )
        )
        if left <= 1 / 2:
            break
    return costs


def _own_errors(cuts: Cuts, keys: list[str]) -> TensorStore:
    """What the candidate adds to each layer's result."""
    errors = TensorStore(cuts.baseline.values.spill)
    for key in keys:
        expected, actual = cuts.expected(key), cuts.partners[key].read(cuts.candidate)
        if is_float(expected.dtype) and expected.shape == cuts.baseline.values.shape(key):
            with np.errstate(all="ignore"):
                gap = actual.reshape(expected.shape).astype(np.float32) - expected
            errors.add(key, np.where(np.isfinite(gap) & (expected > MASKED), gap, 0))
    return errors


def _ops_to_keep(sides: LayerSides) -> Iterator[Op]:
    """A static quantiser rounds a tensor if its writer or any of its readers is quantised.

    The layer's result must stay in float too: ONNX Runtime quantises, as it loads the file, the
    weights of any product that lies between two rounded tensors.
    """
    baseline, cuts = sides.cuts.baseline, sides.cuts
    ops = {*sides.baseline}
    if any(op.kind in ("QuantizeLinear", "DequantizeLinear") for op in sides.candidate):
        rounded = {op.inputs[0] for op in sides.candidate if op.kind == "QuantizeLinear"}
        starts = [key for key in cuts.starts(sides.key) if cuts.partners[key].key in rounded]
        for key in (*starts, sides.key):
            ops.update(_writers(baseline, key), _readers(baseline, key))
    for op in sorted(ops, key=baseline.position.__getitem__):
        if op.role is OpRole.COMPUTE and op.outputs[0] in baseline.activations:
            yield op


def _writers(build: Recording, key: str) -> Iterator[Op]:
    if op := build.writer.get(key):
        yield op
        if op.kind in _FOLDED:
            yield from _writers(build, op.inputs[0])


def _readers(build: Recording, key: str) -> Iterator[Op]:
    for op in build.readers[key]:
        yield op
        if op.role is OpRole.MOVE or op.kind in (*_FOLDED, *_SAME_SCALE):
            yield from (reader for result in op.outputs for reader in _readers(build, result))
