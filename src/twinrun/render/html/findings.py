"""The terminal's sentences, regrouped for each command's part of the page."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from twinrun.render.text.advice import advice_lines
from twinrun.render.text.bisect import shell_line
from twinrun.render.text.engine import check_sections, setting
from twinrun.render.text.noise import report_lines
from twinrun.render.text.rows import reasons
from twinrun.render.text.stages import duration, outcome
from twinrun.report.bisect import Cure
from twinrun.report.document import Report
from twinrun.report.ranking import worst_first
from twinrun.report.rows import Row
from twinrun.report.stages import Run

__all__ = ["advice_lines", "check_sections", "outcome", "reasons", "report_lines"]

_SOURCE_LINE = re.compile(r"  [> ] +[0-9]+ \|( |$)")


def subjects(report: Report) -> list[tuple[str, str]]:
    if report.engine:
        return list(setting(report.engine))
    if runs := [run for stage in report.stages for run in stage.runs]:
        return [("command", shell_line(runs[0].command))]
    sides = ("baseline", report.baseline), ("candidate", report.candidate)
    return [(side, path) for side, path in sides if path]


def troubled_rows(report: Report) -> list[Row]:
    """The first row in trouble, which the headline names, then the others from the worst down."""
    rows = [row for row in report.rows if row.verdict not in ("pass", None)]
    return [*rows[:1], *worst_first(rows[1:])]


def block(lines: Iterable[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n")


def without_source(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if not _SOURCE_LINE.match(line)]


def cure_snippets(cure: Cure) -> Iterator[tuple[str, str]]:
    for place, lines in (
        ("In the shell", cure.shell),
        ("At the top of the script", cure.python),
        ("As the command", [shell_line(cure.command)] if cure.command else []),
    ):
        if lines:
            yield place, "\n".join(lines)


def control_names(report: Report) -> list[str]:
    return list(dict.fromkeys(name for stage in report.stages for name in stage.controls))


def result_mark(run: Run) -> str:
    """Launches that agree share a letter."""
    if run.result is None:
        return "!"
    return chr(ord("A") + run.result) if run.result < 26 else str(run.result + 1)


def run_time(run: Run) -> str:
    return duration(run.ended - run.started) if run.started and run.ended else ""
