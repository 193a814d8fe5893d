"""Which layer is to blame, or that rounding explains them all."""

import json
import math
from collections.abc import Iterator, Sequence

from twinrun.render.blocks import (
    Block,
    Coverage,
    Fact,
    Facts,
    Paste,
    Section,
    Table,
)
from twinrun.render.wording import compare
from twinrun.render.wording.phrases import counted, figure, listed
from twinrun.render.wording.stages import log_blocks, shell_line
from twinrun.render.wording.trace import excerpt, file_and_line
from twinrun.report.document import Report
from twinrun.report.locate import Fault, Layer, LayerOp, LocateFindings, WeightChange
from twinrun.report.trace import Cause, Divergence

_CAUSES: dict[Cause | None, tuple[str, str]] = {
    "operation": ("another operation", "Give the op the baseline's settings, or rebuild it."),
    "weights": ("other weights", "Check how this weight is loaded, converted or quantised."),
    "overflow": ("an overflow", "Keep this op and those that read it in a wider type."),
    "precision": ("a lower precision than the rest", "Look for a stray cast or autocast."),
    "outside_input": ("other inputs", "Check the seed and the preprocessing on both sides."),
    "control_flow": (
        "another branch",
        "An export keeps only the branch that its example took. Write the choice with "
        "torch.cond or torch.where, or export once for each branch.",
    ),
}
_UNDECIDED = {
    "too_little_paired": (
        "too little was paired to judge the layers",
        "Compare two builds that are fewer steps apart, such as before and after one pass.",
    ),
    "doubtful": (
        "a layer loses more than rounding explains, but too little to blame",
        "Add samples, or compare builds in a higher precision, where a real fault stands out.",
    ),
    "unchecked": ("no layer is to blame, but not all could be checked", ""),
    "hidden_by_recording": (
        "the difference vanishes when the layers are recorded",
        "It comes from a fusion that recording turns off. Turn the runtime's optimisations off "
        "one at a time, and compare with twinrun engine.",
    ),
    "baseline_varies": (
        "the baseline does not repeat, so no layer can be judged against it",
        "Make it repeat first: call .eval(), and fix its seeds. For a script, try --control seed, "
        "or let twinrun bisect find the cure.",
    ),
}
_NEXT = {
    "rounding": "To find the layers to keep in a higher precision",
    "blamed": "To save the layer and its inputs, for a bug report",
    "doubtful": "To save the layer and its inputs, for a closer look",
    "baseline_varies": "To look into the baseline alone",
}
_FAULTS_IN_FULL = 3
_OPS_SHOWN = 6
_LOSSES_SHOWN = 5


def headline(report: Report) -> str:
    found = report.locate
    assert found is not None
    if found.outcome == "blamed":
        others = (
            sum(fault.layer.status == "blamed" for fault in found.faults[1:]) + found.more_faults
        )
        more = f"; and {counted(others, 'more fault')}" if others else ""
        return _summary(report, found.faults[0]) + more
    if found.outcome in _UNDECIDED:
        said = _UNDECIDED[found.outcome][0]
    elif found.outcome == "identical":
        said = f"the builds are bit-identical in all {counted(found.paired, 'layer')}"
    elif found.output_error == 0:
        said = "only rounding, and the output is the same"
    else:
        said = f"only rounding, which adds up to {figure(found.output_error)} at the output"
    return f"the output breaks its limits; {said}" if report.verdict == "fail" else said


def details(report: Report) -> Iterator[Block]:
    found = report.locate
    assert found is not None
    for number, fault in enumerate(found.faults[:_FAULTS_IN_FULL]):
        blocks: list[Block] = [
            *excerpt(report, fault.place),
            Facts([*_fault_facts(report, fault)], wrap=True),
        ]
        if fault.layer.status == "doubtful":
            yield Section("Doubtful", blocks, _where(report, fault.place))
        elif number:
            yield Section("Also to blame", blocks, _summary(report, fault))
        else:
            yield from blocks
    if rest := [_summary(report, fault) for fault in found.faults[_FAULTS_IN_FULL:]]:
        more = [f"and {found.more_faults:,} more"] if found.more_faults else []
        yield Section("Further layers", [*rest, *more])
    facts = Facts([*_model_facts(report, found)], wrap=True)
    yield Section("The whole model", [facts]) if found.faults else facts
    if found.outcome != "blamed" and not found.costliest:
        yield from _losses(report.layers)
    if report.rows:
        yield Section("Against the limits", [*compare.details(report)], compare.headline(report))
    if (changes := report.setting_changes) and not report.rows:
        rows = [(each.name, each.baseline or "", each.candidate or "") for each in changes]
        yield Section("The launches also differ in", [Table(rows, ("", "baseline", "candidate"))])
    for stage in report.stages:
        yield from log_blocks(stage)
    if found.costliest:
        yield from _costs(found)
    if found.next_command:
        saved = any(fault.saved for fault in found.faults)
        title = "To see where the layer's result differs" if saved else _NEXT.get(found.outcome)
        yield Paste([shell_line(found.next_command)], title or "To judge the outputs alone")
    if report.layers:
        unchecked = [layer.name for layer in report.layers if layer.status == "unchecked"]
        judged = counted(len(report.layers) - len(unchecked), "layer")
        yield Coverage(
            {judged: "own error against rounding"}, {"unchecked": unchecked} if unchecked else {}
        )


def _summary(report: Report, fault: Fault) -> str:
    cause = _CAUSES[fault.place.cause][0] if fault.layer.status == "blamed" else "doubtful"
    again = f", and the same in {counted(fault.repeats, 'later layer')}" if fault.repeats else ""
    return f"{cause}: {_where(report, fault.place)}{again}"


def _where(report: Report, op: Divergence | LayerOp) -> str:
    inside = f" '{op.node}'" if op.node else f" in {op.module}" if op.module else ""
    if op.file:
        return f"{op.op}{inside} at {file_and_line(report, op.file, op.line)}"
    return f"{op.op} '{op.tensor}'" if isinstance(op, Divergence) and not inside else op.op + inside


def _fault_facts(report: Report, fault: Fault) -> Iterator[Fact]:
    layer, overflow, found = fault.layer, fault.overflow, report.locate
    assert found is not None
    if fault.place.cause == "outside_input":
        yield Fact("error", f"{figure(layer.own_error)} before the first layer")
    elif overflow:
        needed = f", and {figure(overflow.needed)} is needed" if overflow.needed else ""
        yield Fact("range", f"{overflow.dtype} ends at {figure(overflow.limit)} here{needed}")
        if _number(found.recording_changed.get("candidate", 0)) > 10 * _number(found.output_error):
            yield Fact("hidden", "This runtime computes in a wider type. Other hardware will not.")
    elif fault.rounded_to:
        yield Fact("error", f"{figure(layer.own_error)}, as from rounding to {fault.rounded_to}")
    else:
        explained = f"{layer.precision} rounding explains {figure(fault.rounding_error, 2)}"
        yield Fact("error", f"{figure(layer.own_error)} in this layer alone, where {explained}")
    for change in fault.attributes:
        yield Fact(
            "setting", f"{change.name} is {change.candidate}; the baseline's is {change.baseline}"
        )
    yield from (Fact("weight", _weight_text(change)) for change in fault.weights)
    if fault.place.node and fault.place.module:
        yield Fact("module", fault.place.module)
    yield from _op_facts(report, fault)
    if 0 < fault.sample_count < found.samples:
        share = f"{fault.sample_count:,} of {found.samples:,}: {listed(fault.samples, 8)}"
        clean = f". Not {listed(found.clean_samples, 8)}" if found.clean_samples else ""
        yield Fact("samples", share + clean)
    if fault.saved:
        yield Fact("saved", fault.saved)
    if layer.status == "blamed":
        yield Fact("advice", _CAUSES[fault.place.cause][1])


def _op_facts(report: Report, fault: Fault) -> Iterator[Fact]:
    """Both sides' ops. Where the cause says what differs, only the baseline's place is news."""
    explained = bool(fault.attributes or fault.overflow or fault.weights)
    theirs, ours = (
        [*_op_lines(report, ops, settings=not explained)] for ops in (fault.ops, fault.baseline_ops)
    )
    if theirs and not explained:
        yield Fact("candidate", theirs)
    if ours and (not explained or ours != [_where(report, fault.place)]):
        yield Fact("baseline", ours)


def _weight_text(change: WeightChange) -> str:
    if change.candidate is None:
        return f"the baseline's {change.baseline} is missing"
    other = "" if change.baseline == change.candidate else f" {change.baseline}"
    if change.transposed:
        return f"{change.candidate} is the baseline's{other}, transposed"
    return f"{change.candidate} is {figure(change.error)} from the baseline's{other}"


def _op_lines(report: Report, ops: Sequence[LayerOp], *, settings: bool) -> Iterator[str]:
    """Those with no counterpart come first into the few that are shown."""
    shown = sorted(range(len(ops)), key=lambda index: not ops[index].unmatched)[:_OPS_SHOWN]
    for op in (ops[index] for index in sorted(shown)):
        text = ", ".join(f"{name}={value}" for name, value in op.attributes.items() if settings)
        yield _where(report, op) + (f" ({text})" if text else "")
    if len(ops) > _OPS_SHOWN:
        yield f"and {len(ops) - _OPS_SHOWN} more"


def _model_facts(report: Report, found: LocateFindings) -> Iterator[Fact]:
    if found.varying_op:
        yield Fact("varies from", _where(report, found.varying_op))
    if report.layers:
        worst = f"the worst of {found.samples:,} samples" if found.samples > 1 else "on 1 sample"
        yield Fact("output error", f"{figure(found.output_error)} (relative L2, {worst})")
        share = f"{found.paired / found.baseline_tensors:.0%}"
        total = f"{found.baseline_tensors:,} tensors; the candidate has {found.candidate_tensors:,}"
        yield Fact("paired", f"{found.paired:,} ({share}) of the baseline's {total}")
    if report.first_difference and report.first_difference != report.first_divergence:
        yield Fact("first differs", _where(report, report.first_difference))
    if found.smallest_visible and found.outcome != "blamed":
        limits = (f"{figure(error, 1)} in {name}" for name, error in found.smallest_visible.items())
        text = f"A fault that moves its layer by less than about {' or '.join(limits)}"
        half = not {"float16", "bfloat16"}.isdisjoint(found.smallest_visible)
        yield Fact("cannot see", text + (", as a slightly wrong epsilon may." if half else "."))
    slight = 0 if found.output_error is None else found.output_error / 10
    changed = [each for each in found.recording_changed.items() if _number(each[1]) > slight]
    moved = [f"the {side}'s output by {figure(error, 2)}" for side, error in changed]
    if moved and found.outcome != "identical":
        yield Fact("recording", f"moved {' and '.join(moved)}, as it turns fusions off")
    if found.optimised:
        yield Fact(
            "graph",
            "The file as written is sound. These are the nodes that ONNX Runtime makes of it.",
        )
    yield from (Fact("not seen", sentence) for sentence in (*found.gaps, *found.unseen))
    if unchecked := [layer.name for layer in report.layers if layer.status == "unchecked"]:
        why = "a fault put their inputs out of range, or " if found.faults else ""
        yield Fact("unchecked", f"{listed(unchecked, 3)}: {why}their ops cannot run again")
    if advice := _UNDECIDED.get(found.outcome, ("", ""))[1]:
        yield Fact("advice", advice)
    elif found.outcome == "rounding" and not report.rows:
        yield Fact("not judged", "Whether that error is fine. Add limits, --judge or --reference.")


def _losses(layers: Sequence[Layer]) -> Iterator[Block]:
    losing = [layer for layer in layers if layer.own_error != 0 and layer.status != "unchecked"]
    losing.sort(key=lambda layer: -_number(layer.own_error))
    rows = [
        (
            layer.name,
            layer.precision,
            figure(layer.own_error, 2),
            figure(layer.accumulated_error, 2),
        )
        for layer in losing[:_LOSSES_SHOWN]
    ]
    if rows:
        yield Section(
            "Layers that lose most", [Table(rows, ("layer", "type", "own error", "accumulated"))]
        )


def _costs(found: LocateFindings) -> Iterator[Block]:
    rows, lines = [], dict[str, str]()
    for cost in found.costliest:
        left = figure(_number(cost.share_left) * _number(found.output_error), 2)
        rows.append((cost.name, figure(cost.own_error, 2), figure(cost.output_error, 2), left))
        if new := [node for node in cost.nodes if node not in lines]:
            lines |= {node: f"    {json.dumps(node)}," for node in new}
            lines[new[-1]] += f"  # left: {left}"
    table = Table(rows, ("layer", "own error", "at the output", "left"))
    notes = ["'Left' estimates the output's error with that layer and those above it in float."]
    if _number(found.costliest[-1].share_left) > 1 / 2:
        notes.append("The loss is spread over many layers. Finer scales may gain more than float.")
    yield Section("Layers that cost most at the output", [table, *notes])
    if lines:
        quantised = any(cost.precision.startswith("int") for cost in found.costliest)
        argument = "nodes_to_exclude" if quantised else "node_block_list"
        title = "To keep them in float, convert the baseline again with as many as you need of"
        yield Paste([f"{argument} = [", *lines.values(), "]"], title, "python")


def _number(error: float | None) -> float:
    return math.inf if error is None else error
