"""A report in words. Each command has a module here, with `headline` and `details`."""

import shlex
from importlib import import_module

from twinrun.render.blocks import Block, Fact
from twinrun.report.document import Report, has_only_errors


def describe(report: Report) -> tuple[str, list[Block]]:
    """The headline, without the verdict, and the details."""
    if has_only_errors(report):
        return f"{report.command} stopped before it judged anything", []
    wording = import_module(f"{__name__}.{report.command}")
    return "; ".join([wording.headline(report), *report.caveats]), list(wording.details(report))


def subjects(report: Report) -> list[Fact]:
    """What was compared: the job that was launched, or each side."""
    runs = [run for stage in report.stages for run in stage.runs]
    if runs and not report.locate:
        words = (word.replace(runs[0].output, "{out}") for word in runs[0].command)
        return [Fact("command", shlex.join(words))]
    sides = ("baseline", "candidate", "reference")
    return [Fact(side, name) for side in sides if (name := getattr(report, side))]
