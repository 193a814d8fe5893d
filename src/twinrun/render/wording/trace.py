"""Where two launches part, in one screen."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.stages import log_lines, outcome
from twinrun.report.document import Report
from twinrun.report.trace import Cause, Divergence, Outcome, TraceFindings

_WIDTH = 100
_LABEL_WIDTH = 12
CAUSE_NAMES: dict[Cause, str] = {
    "race": "a race",
    "random": "a random op",
    "outside_input": "an input from outside torch",
    "uninitialised": "uninitialised memory",
    "control_flow": "different control flow",
}
_WITHOUT_BLAME: dict[Outcome, tuple[str, str]] = {
    "vanished": (
        "the difference vanishes under tracing",
        "Tracing slows each op and waits for the device, which hides races between threads or "
        "streams. The fault may also be rare: raise -n, with the same --dir.",
    ),
    "no_torch": (
        "the script never ran a torch op, so there is nothing to trace",
        "twinrun bisect finds the control that cures it, with or without torch.",
    ),
    "outside_torch": (
        "the outputs that differ were made outside torch",
        "Look at the NumPy or Python code that makes them, or run twinrun bisect.",
    ),
    "not_traced": (
        "the traces cannot show where",
        "Fix that, and trace again. The same --dir tries a crashed launch again; for anything "
        "else, give a new one.",
    ),
}


def lines(report: Report) -> Iterator[str]:
    findings, divergence = report.trace, report.first_divergence
    if findings is None or not report.stages:
        yield "nothing was traced"
        return
    untraced = report.stages[0]
    if untraced.repeatable is not False:
        yield outcome(untraced) + (", so no op is to blame" if untraced.repeatable else "")
        yield from log_lines(untraced)
        if untraced.repeatable:
            yield "  Nothing was traced. A rare difference may need a higher -n to show."
        return
    mark = " (partial result)" if findings.partial else ""
    if divergence:
        yield f"{_summary(report, divergence)}{mark}"
        yield from _divergence_lines(report, divergence)
    else:
        yield f"the launches differ, but {_WITHOUT_BLAME[findings.outcome][0]}{mark}"
    yield from _finding_lines(report, findings)
    if divergence is None:
        yield from _labelled("next", _WITHOUT_BLAME[findings.outcome][1])
    yield from _evidence_lines(report, findings)
    for stage in report.stages:
        yield from log_lines(stage)


def _summary(report: Report, divergence: Divergence) -> str:
    where = ""
    if divergence.forward_file:
        where = (
            f", the backward of {_place(report, divergence.forward_file, divergence.forward_line)}"
        )
    elif divergence.file:
        where = f" at {_place(report, divergence.file, divergence.line)}"
    rank = "" if divergence.rank is None else f" on rank {divergence.rank}"
    return f"{CAUSE_NAMES[divergence.cause]}: {divergence.op}{where}{rank}"


def _divergence_lines(report: Report, divergence: Divergence) -> Iterator[str]:
    guilty = divergence.forward_line or divergence.line
    if divergence.source:
        width = len(str(divergence.source[-1].number))
        yield ""
        for line in divergence.source:
            yield f"  {'>' if line.number == guilty else ' '} {line.number:>{width}} | {line.text}"
        yield ""
    again = divergence.call > 1 and divergence.cause != "control_flow"
    when = f"On its run number {divergence.call:,} here, it" if again else "It"
    yield from _labelled("what", f"{when} {divergence.finding}.")
    if divergence.module:
        named = divergence.module != divergence.module_class
        yield _row("module", divergence.module + f" ({divergence.module_class})" * named)
    for place in divergence.places:
        where = _place(report, place.file, place.line)
        yield _row("see also", f"{where}, {place.role}{':' if place.text else ''}")
        if place.text:
            yield _row("", f"  {place.text}")
    yield from _labelled("advice", divergence.advice)
    if divergence.controls:
        yield from _labelled("try", " or ".join(f"--control\0{c}" for c in divergence.controls))


def _finding_lines(report: Report, findings: TraceFindings) -> Iterator[str]:
    if findings.lead:
        yield from _labelled(
            "suspect",
            f"Values that left torch earlier differ too, through {_summary(report, findings.lead)}."
            " If they feed this, start there.",
        )
    for other in findings.others:
        yield _row("also", _summary(report, other))
    if findings.replay:
        yield _row("replay", f"python {shlex.quote(_short(report, findings.replay))}")
    elif findings.operands:
        yield _row("operands", f"{_short(report, findings.operands)} (it cannot be run alone)")
    for doubt in findings.partial:
        yield from _labelled("partial", doubt)
    for gap in findings.not_traced:
        yield from _labelled("not traced", gap)


def _evidence_lines(report: Report, findings: TraceFindings) -> Iterator[str]:
    for stage in report.stages:
        yield from _labelled(stage.name, outcome(stage))
    if controls := report.stages[0].controls:
        yield from _labelled("controls", ", ".join(controls))
    if findings.steps:
        processes = counted(findings.processes, "process", "processes")
        size = f"{counted(findings.steps, 'step')} in {processes}"
        origin = f", followed back from {listed(findings.followed, 2)}" if findings.followed else ""
        yield from _labelled("searched", size + origin)
    if findings.compiled_steps:
        regions = counted(findings.compiled_steps, "run")
        yield from _labelled(
            "compiled", f"torch.compile stayed on. Each compiled region is one step ({regions})."
        )


def _labelled(label: str, text: str) -> Iterator[str]:
    """A NUL stands for a space at which the line must not break."""
    room = _WIDTH - _LABEL_WIDTH - 2
    wrapped = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(wrapped):
        yield _row("" if number else label, line.replace("\0", " "))


def _row(label: str, text: str) -> str:
    return f"  {label:<{_LABEL_WIDTH}}{text}"


def _place(report: Report, file: str, line: int | None) -> str:
    return f"{_short(report, file).rpartition('-packages/')[2]}:{line}"


def _short(report: Report, file: str) -> str:
    path = PurePath(file)
    inside = path.is_relative_to(report.working_directory)
    return str(path.relative_to(report.working_directory)) if inside else file
