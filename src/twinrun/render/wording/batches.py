"""Batch against single: the grid of size by slot, and what a difference depends on."""

import shlex
from collections.abc import Iterator

from twinrun.render.blocks import Advice, Block, Section, Table, TextOnly
from twinrun.render.wording.phrases import figure, listed
from twinrun.render.wording.trials import trial_details, trials_summary
from twinrun.report.document import Report
from twinrun.report.engine import Batch, BatchCause, BatchCheck, Dependence, EngineFindings, Trial

_MOST_SLOTS = 8
_CAUSES: dict[BatchCause, tuple[str, str, str]] = {
    "batch_size": (
        "depends on batch size",
        "in a batch of {size} copies of itself, {frame} differs from its run alone",
        "The runtime may choose other kernels at this size.",
    ),
    "slot": (
        "depends on slot",
        "in a batch of {size} copies of {frame}, the slots differ from each other",
        "Look at strides, offsets and indexing along the batch axis.",
    ),
    "padding": (
        "depends on padding",
        "among copies of itself, {frame} changes when it is padded",
        "Look at the attention mask, at positions that count the padding, and at pooling over it.",
    ),
    "neighbours": (
        "depends on neighbours",
        "at one size and slot, {frame} changes with the other inputs in its batch",
        "Look for statistics over the batch, as in dynamic quantisation or batch norm.",
    ),
    "swapped_slots": (
        "swapped slots",
        "in a batch of {size}, {swaps}",
        "Look at how requests are gathered and results are handed back.",
    ),
    "chance": (
        "varies from run to run",
        "the same request, sent again, gives another result for {frame}",
        "Look for kernels that race, uninitialised memory, or state kept between calls.",
    ),
}


def causes_text(check: BatchCheck) -> str:
    """For the headline."""
    causes = [_CAUSES[dependence.cause][0] for dependence in check.depends_on]
    return f" ({', '.join(causes)})" if causes else ""


def batch_summary(findings: EngineFindings) -> str:
    check = findings.checks.batch
    if check.whole_requests:
        return "not run: each sample is a whole request"
    run = [batch for batch in check.batches if not batch.not_run]
    if not run:
        return "not run"
    sizes = f"{'sizes' if len(run) > 1 else 'size'} {listed([str(b.size) for b in run], 8)}"
    if any(batch.faults for batch in run):
        return f"{sizes}: an output does not follow the batch"
    if not all(batch.slots for batch in run):
        return f"{sizes}: the outputs have no batch axis"
    sizes += ", padded," if any(batch.padded for batch in run) else ""
    summary = f"{sizes} against single {findings.noun}s: {trials_summary(check.trials)}"
    if findings.language_model:
        counts = listed([str(batch.size) for batch in run], 8)
        summary = (
            f"prompts sent {counts} at once, against each alone: {trials_summary(check.trials)}"
        )
    if max(batch.size for batch in check.batches) == 1:
        return f"{summary}; no larger batch was tried"
    if check.only_copies:
        return f"{summary}; but batches of copies hide most faults"
    whole = check.verdict == "pass" and not check.unbatched and not check.left_out
    invariant = whole and all(trial.exact_equal for trial in check.trials)
    return f"{summary}; batch-invariant" if invariant else summary


def batch_details(report: Report, findings: EngineFindings) -> Iterator[Block]:
    check = findings.checks.batch
    # A bare number, as a file may be named, would not read as a name.
    names = {
        frame.index: f"{findings.noun} {frame.name}" if frame.name.isdecimal() else frame.name
        for frame in findings.frames
    }
    for batch in check.batches:
        if batch.not_run:
            yield f"batch {batch.size} was not run: {batch.not_run}"
    yield from next((batch.faults for batch in check.batches if batch.faults), [])
    if check.unbatched:
        yield f"not judged, since they have no batch axis: {listed(check.unbatched)}"
    if check.left_out:
        yield from _left_out(findings)
    if all(trial.exact_equal for trial in check.trials):
        return
    yield TextOnly([_grid([batch for batch in check.batches if batch.slots])])
    for dependence in check.depends_on:
        yield _dependence(dependence, check, names)
    # The grid has the rest.
    yield from trial_details(report, check.trials, ("alone", "in the batch"), most=1)


def _left_out(findings: EngineFindings) -> Iterator[Block]:
    indices = set(findings.checks.batch.left_out)
    names = [frame.name for frame in findings.frames if frame.index in indices]
    yield f"left out, since a batch holds one shape: {listed(names, 8)}"
    first, *others = (frame.shapes for frame in findings.frames)
    if varying := [name for name in first if any(each.get(name) != first[name] for each in others)]:
        flags = " ".join(f"--pad {shlex.quote(f'{name}=0')}" for name in varying)
        yield Advice(f"To batch them too, give the padding that you serve with, such as {flags}")


def _grid(batches: list[Batch]) -> Table:
    width = min(max(batch.size for batch in batches), _MOST_SLOTS)
    table = []
    for batch in batches:
        cells = [_cell(slot) for slot in batch.slots[:width]]
        rest = batch.slots[width:]
        more = f"{len(rest)} more: {trials_summary(rest)}" if rest else ""
        table.append([f"batch {batch.size}", *cells, *[""] * (width - len(cells)), more])
    return Table(table, ["max_abs", *(f"slot {slot}" for slot in range(width)), ""])


def _cell(slot: Trial) -> str:
    size = "fork" if slot.fork else "n/a" if slot.largest is None else figure(slot.largest)
    return f"{size} FAIL" if slot.verdict == "fail" else size


def _dependence(dependence: Dependence, check: BatchCheck, names: dict[int, str]) -> Section:
    batch = next(batch for batch in check.batches if batch.size == dependence.size)
    moves = {
        str(slot): str(batch.frames.index(trial.holds_frame))
        for slot, trial in enumerate(batch.slots)
        if trial.holds_frame is not None
    }
    holders, owners = listed(list(moves), _MOST_SLOTS), listed(list(moves.values()), _MOST_SLOTS)
    swaps = f"slots {holders} hold the results of slots {owners}"
    if len(moves) == 1:
        swaps = f"slot {holders} holds the result of slot {owners}"
    finding, evidence, advice = _CAUSES[dependence.cause]
    evidence = evidence.format(size=batch.size, frame=names[dependence.frame], swaps=swaps)
    by = "" if dependence.max_abs is None else f" (max_abs {figure(dependence.max_abs)})"
    next_step = [] if check.verdict == "pass" else [Advice(advice)]
    return Section(f"{finding.capitalize()}{by}", [f"{evidence}.", *next_step])
