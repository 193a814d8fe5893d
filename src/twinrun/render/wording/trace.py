"""Where two launches diverge, in one screen."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from twinrun.render.blocks import Block, Excerpt, Fact, Facts, Paste, Section
from twinrun.render.wording.evidence import skipped_blocks
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.stages import log_blocks, next_blocks, outcome
from twinrun.report.document import Report
from twinrun.report.trace import Cause, Divergence, SourceLine, TraceFindings, TraceOutcome

_CAUSE_NAMES: dict[Cause | None, str] = {
    "race": "a race",
    "random": "a random op",
    "outside_input": "an input from outside torch",
    "uninitialised": "uninitialised memory",
    "control_flow": "different control flow",
    "tuning": "tuning by timing",
    "batch_order": "the order of the batches",
}
_WITHOUT_BLAME: dict[TraceOutcome, tuple[str, str]] = {
    "vanished": (
        "the difference vanishes under tracing",
        "Tracing slows each op and waits for the device, which hides races between threads or "
        "streams. The fault may also be rare.",
    ),
    "no_torch": (
        "the script never ran a torch op, so there is nothing to trace",
        "Look in the code that makes the outputs for unseeded generators, threads, the clock, and "
        "the order of sets or of a folder's files.",
    ),
    "outside_torch": (
        "the outputs that differ were made outside torch",
        "Look at the NumPy or Python code that makes them.",
    ),
    "not_traced": (
        "the traces cannot show where",
        "Fix what is listed as partial, and trace again.",
    ),
}


def headline(report: Report) -> str:
    if report.trace is None or not report.stages:
        return "nothing was traced"
    untraced = report.stages[0]
    if untraced.repeatable is not False:
        return outcome(untraced) + (", so no op is to blame" if untraced.repeatable else "")
    mark = " (partial result)" if report.trace.partial else ""
    if report.first_divergence:
        return _summary(report, report.first_divergence) + mark
    return f"the launches differ, but {_WITHOUT_BLAME[report.trace.outcome][0]}{mark}"


def details(report: Report) -> Iterator[Block]:
    findings, divergence = report.trace, report.first_divergence
    if findings is None or not report.stages:
        return
    if report.stages[0].repeatable:
        yield "Nothing was traced. A rare difference may need a higher -n to show."
    elif report.stages[0].repeatable is False:
        facts = list(_other_facts(report, findings))
        if divergence:
            yield from excerpt(report, divergence)
            facts[:0] = _divergence_facts(report, divergence)
        else:
            facts.append(Fact("advice", _WITHOUT_BLAME[findings.outcome][1]))
        yield Facts([*facts, *_evidence(report, findings)], wrap=True)
    yield from skipped_blocks(report)
    for stage in report.stages:
        yield from log_blocks(stage)
    yield from next_blocks(findings.next_command)


def excerpt(report: Report, divergence: Divergence) -> Iterator[Excerpt]:
    if source := divergence.source:
        texts = textwrap.dedent("\n".join(line.text for line in source)).rstrip().split("\n")
        lines = [SourceLine(source[0].number + at, text) for at, text in enumerate(texts)]
        file = _short(report, divergence.forward_file or divergence.file or "")
        yield Excerpt(file, lines, divergence.forward_line or divergence.line)


def _summary(report: Report, divergence: Divergence) -> str:
    where = ""
    if divergence.forward_file:
        forward = file_and_line(report, divergence.forward_file, divergence.forward_line)
        where = f", the backward of {forward}"
    elif divergence.file:
        where = f" at {file_and_line(report, divergence.file, divergence.line)}"
    rank = "" if divergence.rank is None else f" on rank {divergence.rank}"
    return f"{_CAUSE_NAMES[divergence.cause]}: {divergence.op}{where}{rank}"


def _divergence_facts(report: Report, divergence: Divergence) -> Iterator[Fact]:
    again = divergence.call > 1 and divergence.cause not in ("control_flow", "batch_order")
    when = f"On its run number {divergence.call:,} here, it" if again else "It"
    yield Fact("what", f"{when} {divergence.finding}.")
    if module := divergence.module:
        kind = divergence.module_class
        yield Fact("module", module if module == kind else f"{module} ({kind})")
    for place in divergence.places:
        where = f"{file_and_line(report, place.file, place.line)}, {place.role}"
        yield Fact("see also", [Section(where, [place.text])] if place.text else where)
    yield Fact("advice", divergence.advice)
    if divergence.controls:
        yield Fact("try", ", or else ".join(f"--control {each}" for each in divergence.controls))


def _other_facts(report: Report, findings: TraceFindings) -> Iterator[Fact]:
    if listings := report.stages[0].listings:
        yield Fact("listings", ["These lines got a folder's files in a shuffled order:", *listings])
    if findings.lead:
        yield Fact(
            "suspect",
            f"Values that left torch earlier differ too, through {_summary(report, findings.lead)}."
            " If they feed this, start there.",
        )
    yield from (Fact("also", _summary(report, other)) for other in findings.others)
    if findings.replay:
        yield Fact("replay", [Paste([f"python {shlex.quote(_short(report, findings.replay))}"])])
    elif findings.operands:
        yield Fact("operands", f"{_short(report, findings.operands)} (it cannot be run alone)")
    yield from (Fact("partial", doubt) for doubt in findings.partial)
    yield from (Fact("not traced", gap) for gap in findings.not_traced)


def _evidence(report: Report, findings: TraceFindings) -> Iterator[Fact]:
    yield from (Fact(stage.name, outcome(stage)) for stage in report.stages)
    if controls := report.stages[0].controls:
        yield Fact("controls", ", ".join(controls))
    if findings.steps:
        processes = counted(findings.processes, "process", "processes")
        origin = f", followed back from {listed(findings.followed, 2)}" if findings.followed else ""
        yield Fact("searched", f"{counted(findings.steps, 'step')} in {processes}{origin}")
    if findings.compiled_steps:
        runs = counted(findings.compiled_steps, "run")
        yield Fact(
            "compiled", f"torch.compile stayed on. Each compiled region is one step ({runs})."
        )


def file_and_line(report: Report, file: str, line: int | None) -> str:
    return f"{_short(report, file)}:{line}"


def _short(report: Report, file: str) -> str:
    """From the package, for a library's file, or else from the working folder."""
    path = PurePath(re.split("/(?:site|dist)-packages/", file)[-1])
    inside = path.is_relative_to(report.working_directory)
    return str(path.relative_to(report.working_directory) if inside else path)
