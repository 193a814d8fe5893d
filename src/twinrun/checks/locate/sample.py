"""Judging every layer on one sample."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.causes import LayerSides, SuspectLayer, explain, other_weights, place_of
from twinrun.checks.locate.ends import pair_names
from twinrun.checks.locate.errors import finite_or_none, is_float, masked_error, relative_error
from twinrun.checks.locate.healing import heal
from twinrun.checks.locate.overflow import all_finite, find_clipping, find_overflow
from twinrun.checks.locate.pairing import PairedLayers, pair_layers
from twinrun.checks.locate.recording import Op, OpRole, Recording, ReplayError
from twinrun.checks.locate.rounding import activation_dtype, unit_of
from twinrun.checks.locate.scoring import GUILTY, HARMLESS, Score
from twinrun.checks.locate.sensitivity import costliest_layers
from twinrun.probe.layers.tape import UNRECORDED
from twinrun.report.locate import Fault, Layer, LayerCost, LayerStatus
from twinrun.report.trace import Divergence
from twinrun.tensors.dtypes import Array, dtype_name

MOST_FAULTS = 10
_WIDE = 40
"""A layer of more ops than this, and of half the model, tells too little about any of them."""
_LONE = 8
"""Layers in a lower precision stand out when they lie within one part in so many."""


@dataclass
class SampleResult:
    layers: list[Layer] = field(default_factory=list)
    faults: list[tuple[Fault, LayerSides | None]] = field(default_factory=list)
    """The blamed before the doubtful, up to `MOST_FAULTS`."""
    more_faults: int = 0
    first_difference: Divergence | None = None
    output_error: float = 0
    visible: dict[str, list[float]] = field(default_factory=dict)
    """By precision, the own error that each layer could have had and still passed."""
    too_little_paired: bool = False
    any_values: bool = False
    """In its outputs. A detector's may be empty on some samples."""
    paired: int = 0
    baseline_tensors: int = 0
    candidate_tensors: int = 0
    gaps: list[str] = field(default_factory=list)
    costliest: list[LayerCost] = field(default_factory=list)


def judge_sample(
    baseline: Recording, candidate: Recording, wanted: Callable[[str], bool], *, weigh: bool = False
) -> SampleResult:
    """`wanted` picks outputs by name. `weigh` measures each layer's effect on them too."""
    result = SampleResult(gaps=[*baseline.gaps, *candidate.gaps])
    ours, theirs = (_named(each, each.outputs) for each in (baseline, candidate))
    names = pair_names(ours, theirs)
    for name in filter(wanted, ours):
        if flaw := _output_flaw(ours[name], theirs[names[name]] if name in names else None):
            result.gaps.append(f"The baseline's output '{name}' {flaw}")
    if ours and not any(map(wanted, ours)):
        raise TwinrunError(f"--include and --exclude leave none of the outputs: {', '.join(ours)}.")
    names = {name: other for name, other in names.items() if wanted(name)}
    if not names:
        result.too_little_paired, result.output_error = True, math.nan
        return result
    result.output_error = max(relative_error(theirs[names[name]], ours[name]) for name in names)
    result.any_values = any(ours[name].size for name in names)
    inputs = pair_names(*(_named(each, each.inputs) for each in (baseline, candidate)))
    paired = pair_layers(
        baseline,
        candidate,
        {baseline.inputs[name]: candidate.inputs[other] for name, other in inputs.items()},
        {baseline.outputs[name]: candidate.outputs[other] for name, other in names.items()},
    )
    heal(paired)
    result.paired = len(paired.scores)
    result.baseline_tensors, result.candidate_tensors = (
        paired.baseline_tensors,
        paired.candidate_tensors,
    )
    _judge_inputs(baseline, candidate, inputs, result)
    _judge_layers(paired, result)
    masked = max(masked_error(theirs[names[name]], ours[name]) for name in names)
    if key := _other_masks(paired, max(masked, result.output_error)):
        result.gaps.append(
            f"'{key}' differs in values below -5,000, which are taken for masks, "
            "and the output differs by more than all the layers' rounding."
        )
    if weigh:
        with suppress(ReplayError):  # An error may push an index out of range.
            result.costliest = costliest_layers(paired)
    return result


def _other_masks(paired: PairedLayers, output_error: float) -> str | None:
    """Masks may differ only while the output does not show it. Otherwise they may be data."""
    cuts, scores = paired.cuts, paired.scores
    allowed = {key: HARMLESS * score.rounding for key, score in scores.items()}
    if all(score.harmless for score in scores.values()) and output_error > sum(allowed.values()):
        for key, limit in allowed.items():
            if (
                masked_error(cuts.partners[key].read(cuts.candidate), cuts.baseline.values[key])
                > limit
            ):
                return key
    return None


def _output_flaw(ours: Array, theirs: Array | None) -> str | None:
    """Why agreeing values would not make this output a pass."""
    if theirs is None:
        return "has no partner. If that is meant, --exclude it."
    if ours.size == theirs.size and ours.squeeze().shape != theirs.squeeze().shape:
        return f"has the shape {list(ours.shape)}, and the candidate's {list(theirs.shape)}."
    if ours.size and is_float(ours.dtype) and not np.isfinite(ours).any():
        return "is all NaN or inf, which proves nothing. Check the inputs."
    return None


def _named(build: Recording, keys: dict[str, str]) -> dict[str, Array]:
    return {name: build.values[key] for name, key in keys.items()}


def _judge_inputs(
    baseline: Recording, candidate: Recording, names: dict[str, str], result: SampleResult
) -> None:
    for name, other in names.items():
        ours, theirs = (
            baseline.values[baseline.inputs[name]],
            candidate.values[candidate.inputs[other]],
        )
        dtype = max(dtype_name(ours.dtype), dtype_name(theirs.dtype), key=unit_of)
        if (error := relative_error(theirs, ours)) > HARMLESS * unit_of(dtype):
            shown = finite_or_none(error)
            layer = Layer(other, name, shown, shown, "blamed", dtype)
            place = place_of(None, other, "outside_input")
            fault = Fault(
                layer=layer, place=place, rounding_error=unit_of(dtype), ops=[], baseline_ops=[]
            )
            result.layers.append(layer)
            result.faults.append((fault, None))
            result.first_difference = result.first_difference or place


def _judge_layers(paired: PairedLayers, result: SampleResult) -> None:
    cuts = paired.cuts
    baseline, candidate = cuts.baseline, cuts.candidate
    layers = [LayerSides.at(cuts, key) for key in paired.scores]
    layers.sort(key=lambda each: candidate.written_at(cuts.partners[each.key].key))
    narrowed = _lone_low_precision(layers)
    too_wide = _too_wide(layers)
    overflowed = False
    suspects, spoiled = [], set[str]()
    for sides in layers:
        score, partner = paired.scores[sides.key], cuts.partners[sides.key]
        accumulated = relative_error(partner.read(candidate), baseline.values[sides.key])
        overflow = find_overflow(candidate, sides.candidate, baseline, sides.baseline)
        status = _status(score)
        if status == "doubtful" and other_weights(sides, score, fused=True):
            status = "blamed"  # The weights themselves settle the doubt.
        if sides.key in too_wide and score.error:
            result.too_little_paired = True
            status = "doubtful" if status == "blamed" else status
        if any(op.kind == UNRECORDED for op in (*sides.baseline, *sides.candidate)):
            status = "unchecked"
        elif overflow or sides.key in narrowed:
            status = "blamed"
        elif overflowed and not all_finite(candidate, candidate.layer(partner.key, cuts.taken)[1]):
            status = "unchecked"
        elif status == "blamed" and spoiled and _is_knock_on(sides, spoiled):
            status = "unchecked"
            spoiled.add(partner.key)
        if status == "blamed":
            spoiled.add(partner.key)
        overflowed |= overflow is not None or math.isinf(score.error)
        op = sides.last_op
        layer = Layer(
            partner.key,
            sides.key,
            finite_or_none(score.error),
            finite_or_none(accumulated),
            status,
            score.precision.name,
            op.module if op else None,
        )
        result.layers.append(layer)
        if status in ("doubtful", "blamed"):
            suspects.append(SuspectLayer(sides, layer, score, overflow, narrowed.get(sides.key)))
        elif status == "rounding":
            result.visible.setdefault(layer.precision, []).append(HARMLESS * score.rounding)
        if accumulated and not result.first_difference:
            result.first_difference = place_of(op, partner.key, None)
    _list_faults(sorted(suspects, key=lambda suspect: suspect.layer.status != "blamed"), result)


def _is_knock_on(sides: LayerSides, spoiled: set[str]) -> bool:
    """An earlier fault has pushed it out of its calibrated range, or it quantises a wrong result.

    That result was paired on suspicion, perhaps before the ReLU that the quantiser folded in.
    """
    quantised = {op.inputs[0] for op in sides.candidate if op.kind == "QuantizeLinear"}
    return bool(quantised & spoiled or find_clipping(sides.cuts.candidate, sides.candidate))


def _list_faults(suspects: list[SuspectLayer], result: SampleResult) -> None:
    """Each once, though its module may be called again, or its weight be read again."""
    seen: set[str] = set()
    for suspect in suspects:
        if not seen.isdisjoint(work := suspect.sides.work):
            continue
        seen |= work
        if len(result.faults) >= MOST_FAULTS:
            result.more_faults += 1
            continue
        fault = explain(suspect)
        if first := next((each for each, _ in result.faults if _one_mistake(each, fault)), None):
            first.repeats += 1
            continue
        weights = {f"weight {change.baseline}" for change in fault.weights}
        if weights and fault.place.module:
            weights.add(f"weights of {fault.place.module}")
        if seen.isdisjoint(weights):
            result.faults.append((fault, suspect.sides))
        seen |= weights


def _one_mistake(first: Fault, later: Fault) -> bool:
    """Every block runs the same line, or has the same wrong setting."""
    marks = [
        (each.place.cause, each.place.op, each.place.file, each.place.line, each.attributes)
        for each in (first, later)
    ]
    return marks[0] == marks[1] and not first.weights and bool(first.place.file or first.attributes)


def _status(score: Score) -> LayerStatus:
    if math.isnan(score.error):
        return "unchecked"
    if score.harmless:
        return "rounding" if score.error else "identical"
    return "blamed" if score.ratio > GUILTY else "doubtful"


def _too_wide(layers: list[LayerSides]) -> set[str]:
    def count(build: Recording, ops: Iterable[Op]) -> int:
        return sum(op.role is OpRole.COMPUTE and op.outputs[0] in build.activations for op in ops)

    baseline, candidate = layers[0].cuts.baseline, layers[0].cuts.candidate
    ours, theirs = (max(_WIDE, count(build, build.ops) // 2) for build in (baseline, candidate))
    return {
        each.key
        for each in layers
        if count(baseline, each.baseline) > ours or count(candidate, each.candidate) > theirs
    }


def _lone_low_precision(layers: list[LayerSides]) -> dict[str, tuple[Op, str]]:
    """The layer that narrows its activations, if it and its neighbours alone do so."""
    lower = {}
    for index, sides in enumerate(layers):
        dtype = activation_dtype(sides.cuts.candidate, sides.candidate)
        if unit_of(dtype) > unit_of(activation_dtype(sides.cuts.baseline, sides.baseline)):
            lower[index] = dtype
    if not lower or (max(lower) - min(lower) + 1) * _LONE > len(layers):
        return {}
    sides, dtype = layers[min(lower)], lower[min(lower)]
    build = sides.cuts.candidate
    for op in sides.candidate:
        read = [key for key in build.activations.intersection(op.inputs) if key in build.values]
        finer = any(
            0 < unit_of(dtype_name(build.values.dtype(key))) < unit_of(dtype) for key in read
        )
        if finer and activation_dtype(build, [op]) == dtype:
            return {sides.key: (op, dtype)}
    return {}
