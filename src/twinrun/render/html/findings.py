"""The terminal's sentences, regrouped for each command's part of the page."""

import re
import textwrap
from collections.abc import Iterable

from twinrun.render.text.advice import advice_lines
from twinrun.render.text.bisect import shell_line, snippet_lines, snippets, stage_lines
from twinrun.render.text.engine import check_sections, setting
from twinrun.render.text.layout import printable
from twinrun.render.text.noise import report_lines
from twinrun.render.text.rows import reasons
from twinrun.render.text.stages import duration, outcome
from twinrun.report.bisect import Cure
from twinrun.report.document import Report
from twinrun.report.ranking import worst_first
from twinrun.report.rows import Row
from twinrun.report.stages import Run

__all__ = ["advice_lines", "check_sections", "outcome", "reasons", "report_lines"]

_SOURCE_LINE = re.compile(r"  [> ] +[0-9]+ \|")
_LABELLED = re.compile(r"  (?:([a-z][a-z ]{0,10}[a-z]) {2,})?( *)(.*)")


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


def not_drawn(report: Report, lines: Iterable[str]) -> list[str]:
    """Without what the page shows in a form of its own: the source, the cure and the stages."""
    if report.bisect is None:
        return [line for line in lines if not _SOURCE_LINE.match(line)]
    cure = report.bisect.cure
    texts = [*stage_lines(report, report.bisect), *(snippet_lines(cure) if cure else ())]
    drawn = {printable(text).rstrip() for text in texts}
    return [line for line in lines if line not in drawn]


def facts(lines: Iterable[str]) -> list[tuple[str, str]]:
    """A column of labels and its text, with wrapped lines joined, to be wrapped anew."""
    pairs: list[tuple[str, str]] = []
    for match in filter(None, map(_LABELLED.fullmatch, lines)):
        label, indent, text = match.groups("")
        if pairs and indent:
            pairs[-1] = pairs[-1][0], f"{pairs[-1][1]} {text}"
        else:
            pairs.append((label, text))
    return pairs


def cure_snippets(cure: Cure) -> list[tuple[str, str]]:
    return [(place.capitalize(), "\n".join(lines)) for place, lines in snippets(cure).items()]


def control_names(report: Report) -> list[str]:
    return list(dict.fromkeys(name for stage in report.stages for name in stage.controls))


def result_mark(run: Run) -> str:
    """Launches that agree share a letter."""
    if run.result is None:
        return "!"
    return chr(ord("A") + run.result) if run.result < 26 else str(run.result + 1)


def run_time(run: Run) -> str:
    return duration(run.ended - run.started) if run.started and run.ended else ""
