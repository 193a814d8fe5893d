"""What differs in a layer that is to blame, and which of its ops to name."""

import linecache
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twinrun.checks.locate.errors import is_float
from twinrun.checks.locate.families import family
from twinrun.checks.locate.overflow import find_clipping
from twinrun.checks.locate.recording import Op, OpRole, Recording
from twinrun.checks.locate.rounding import SMALL, unit_of
from twinrun.checks.locate.scoring import HARMLESS, Cuts, Score
from twinrun.checks.locate.weights import ChangedWeight, changed_weights, weights_of
from twinrun.report.locate import AttributeChange, Fault, Layer, LayerOp, OutOfRange
from twinrun.report.trace import Cause, Divergence, SourceLine
from twinrun.tensors.dtypes import Array, numpy_dtype

_SAME_ATTRIBUTE = {"eps": "epsilon"}
_MOST_OPS = 40
_AROUND = 2


@dataclass(frozen=True)
class LayerSides:
    """One layer in both builds."""

    cuts: Cuts
    key: str
    """The baseline's tensor that ends it."""
    baseline: list[Op]
    candidate: list[Op]

    @classmethod
    def at(cls, cuts: Cuts, key: str) -> "LayerSides":
        theirs = cuts.candidate.layer(cuts.partners[key].key, cuts.taken)[0]
        return cls(cuts, key, cuts.baseline.layer(key, cuts.partners)[0], theirs)

    @property
    def work(self) -> set[str]:
        """What the candidate computes here: its tensors, and the line of source that ends it."""
        ops = _work(self.cuts.candidate, self.candidate)
        lines = (f"{op.module} {op.kind} {op.file}:{op.line}" for op in ops[-1:] if op.file)
        return {*(op.outputs[0] for op in ops), *lines} or {self.key}

    @property
    def last_op(self) -> Op | None:
        """The candidate's last op that does real work."""
        return next(reversed(_without_rescaling(_work(self.cuts.candidate, self.candidate))), None)


class SuspectLayer(NamedTuple):
    sides: LayerSides
    layer: Layer
    score: Score
    overflow: tuple[Op, OutOfRange] | None
    narrowed: tuple[Op, str] | None
    """The op that rounds to a lower precision than the rest of the model, and its type."""


def explain(suspect: SuspectLayer) -> Fault:
    sides, layer, score, overflow, narrowed = suspect
    baseline, candidate = sides.cuts.baseline, sides.cuts.candidate
    ours, theirs = _work(baseline, sides.baseline), _work(candidate, sides.candidate)
    # An If that could not be opened comes first: the ops of its condition only look extra.
    extra = sorted(_unmatched(theirs, ours), key=lambda op: op.kind != "If")
    fault = Fault(
        layer=layer,
        place=place_of(next(iter(extra), sides.last_op), layer.name, "operation"),
        rounding_error=score.rounding,
        ops=_shown(theirs, extra),
        baseline_ops=_shown(ours, _unmatched(ours, theirs)),
    )

    def caused_by(op: Op | None, cause: Cause) -> Fault:
        fault.place = place_of(op or sides.last_op, layer.name, cause)
        return fault

    if overflow:
        op, fault.overflow = overflow
        return caused_by(op, "overflow")
    if narrowed:
        op, fault.rounded_to = narrowed
        return caused_by(op, "precision")
    before, after = (ops[-1].branch if ops else None for ops in (ours, theirs))
    if before and after and before != after:
        fault.attributes = [AttributeChange("branch", before, after)]
        return caused_by(theirs[-1], "control_flow")
    if changes := [*_changed_attributes(ours, theirs, score)]:
        fault.attributes = [change for _, change in changes]
        return caused_by(changes[0][0], "operation")
    if dtype := _rounded_to(candidate.values[layer.name], baseline.values[sides.key], score.error):
        fault.rounded_to = dtype
        return caused_by(None, "precision")
    if weights := other_weights(sides, score, fused=bool(extra)):
        fault.weights = [change for change, _, _ in weights]
        change, original, changed = weights[0]
        if changed and change.error:
            fault.rounded_to = _rounded_to(changed.values, original.values, change.error)
        return caused_by(changed and changed.reader, "precision" if fault.rounded_to else "weights")
    if clipping := find_clipping(candidate, sides.candidate):
        op, fault.overflow = clipping
        return caused_by(op, "overflow")
    ours, theirs = (
        [op for op in ops if op.role is OpRole.MOVE] for ops in (sides.baseline, sides.candidate)
    )
    if not extra and (changes := [*_changed_attributes(ours, theirs, score)]):
        fault.attributes = [change for _, change in changes]
        return caused_by(changes[0][0], "operation")
    if not extra and (stray := _stray_transpose(sides)):
        fault.ops = _shown(sides.candidate, [stray])
        return caused_by(stray, "operation")
    return fault


def _stray_transpose(sides: LayerSides) -> Op | None:
    """The candidate's alone, in a layer that is otherwise alike and keeps its layout."""
    cuts = sides.cuts
    relaid = any(cuts.partners[key].axes for key in (sides.key, *cuts.starts(sides.key)))
    ours, theirs = (
        [op for op in ops if family(op) in ("transpose", "permute", "t")]
        for ops in (sides.baseline, sides.candidate)
    )
    if relaid or ours or len(theirs) != 1 or _unmatched(sides.baseline, sides.candidate):
        return None
    return theirs[0] if theirs[0].outputs[0] in cuts.candidate.activations else None


def other_weights(sides: LayerSides, score: Score, *, fused: bool) -> list[ChangedWeight]:
    """A `fused` op, such as attention, may make inside itself what the baseline reads: a mask."""
    cuts, candidate = sides.cuts, sides.cuts.candidate
    # Folding a normalisation into its convolution changes every weight, and does no harm.
    folded = sum("batchnorm" in map(family, ops) for ops in (sides.baseline, sides.candidate)) == 1
    read = {key for op in _work(candidate, sides.candidate) for key in op.inputs}
    if folded or not all(key in candidate.values for key in read - candidate.activations):
        return []
    changes = changed_weights(
        weights_of(cuts.baseline, sides.baseline, cuts.partners),
        weights_of(candidate, sides.candidate, cuts.taken),
        score.precision,
    )
    return [each for each in changes if each[2] or not fused]


def place_of(op: Op | None, tensor: str, cause: Cause | None) -> Divergence:
    """With no op, `tensor` is one of the model's inputs or weights."""
    if op is None:
        return Divergence(
            op="input", file=None, line=None, module=None, rank=None, cause=cause, tensor=tensor
        )
    source = []
    if op.file and op.line:
        linecache.checkcache(op.file)
        numbers = range(max(1, op.line - _AROUND), op.line + _AROUND + 1)
        lines = ((number, linecache.getline(op.file, number)) for number in numbers)
        source = [SourceLine(number, text.rstrip().expandtabs()) for number, text in lines if text]
    return Divergence(
        op=op.kind,
        file=op.file,
        line=op.line,
        module=op.module,
        rank=None,
        cause=cause,
        node=op.node,
        tensor=op.outputs[0],
        source=source,
    )


def shown_op(op: Op, *, unmatched: bool = False) -> LayerOp:
    return LayerOp(op.kind, op.node, op.module, op.file, op.line, dict(op.attributes), unmatched)


def _shown(ops: Sequence[Op], unmatched: Sequence[Op]) -> list[LayerOp]:
    ops = [op for op in ops if family(op) != "quantize"] or ops
    return [shown_op(op, unmatched=op in unmatched) for op in ops[-_MOST_OPS:]]


def _work(build: Recording, ops: Sequence[Op]) -> list[Op]:
    """The ops that compute on activations; failing those, any that compute, or any at all."""
    computing = [op for op in ops if op.role is OpRole.COMPUTE]
    active = [op for op in computing if not build.activations.isdisjoint(op.outputs)]
    return active or computing or list(ops)


def _without_rescaling(ops: Sequence[Op]) -> list[Op]:
    """Integer products come with ops that only quantise their inputs and scale their result."""
    quantised = any(family(op) == "quantize" for op in ops)
    return [op for op in ops if not (quantised and family(op) in ("quantize", "mul"))] or list(ops)


def _unmatched(ops: Sequence[Op], others: Sequence[Op]) -> list[Op]:
    left = Counter(map(family, others))
    unmatched = []
    for op in _without_rescaling(ops):
        left[family(op)] -= 1
        if left[family(op)] < 0:
            unmatched.append(op)
    return unmatched


def _changed_attributes(
    baseline: Sequence[Op], candidate: Sequence[Op], score: Score
) -> Iterator[tuple[Op, AttributeChange]]:
    families: dict[str, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
    for side, ops in enumerate([baseline, candidate]):
        for op in ops:
            families[family(op)][side].append(op)
    for name, (ours, theirs) in families.items():
        if len(ours) != len(theirs) or name in ("cast", "tocopy", "quantize"):
            continue
        for old, new in zip(ours, theirs, strict=True):
            before, after = (
                {_SAME_ATTRIBUTE.get(name, name): value for name, value in op.attributes.items()}
                for op in (old, new)
            )
            # Two frameworks describe one op with other settings, so only shared ones compare.
            for name in sorted(before.keys() & after.keys()):
                if not _same_setting(before[name], after[name], score.precision.unit):
                    yield new, AttributeChange(name, before[name], after[name])


def _same_setting(baseline: str, candidate: str, unit: float) -> bool:
    try:
        return math.isclose(float(baseline), float(candidate), rel_tol=max(2 * unit, 1e-6))
    except ValueError:
        return baseline.lower() == candidate.lower()


def _rounded_to(candidate: Array, baseline: Array, error: float) -> str | None:
    """A narrower type that explains the error, and that holds the candidate's values exactly."""
    if not is_float(candidate.dtype) or candidate.size < SMALL:
        return None
    for dtype in ("float16", "bfloat16", "float8_e4m3fn"):
        with np.errstate(all="ignore"):
            fits = [
                (each.astype(numpy_dtype(dtype)) == each).all() for each in (candidate, baseline)
            ]
        if fits == [True, False] and error <= HARMLESS * unit_of(dtype):
            return dtype
    return None
