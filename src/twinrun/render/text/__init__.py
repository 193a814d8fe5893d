"""The terminal's view of a report. One module a command, each with `lines(report)`."""

from importlib import import_module

from twinrun.render.text.layout import printable
from twinrun.report.document import Report, has_only_errors

_COLOURS = {"pass": 32, "fail": 31, "error": 31, "inconclusive": 33}


def text_lines(report: Report) -> list[str]:
    """The headline, without the verdict, and then the details. Safe to print."""
    if has_only_errors(report):
        lines = [f"{report.command} stopped before it judged anything"]
    else:
        lines = list(import_module(f"{__name__}.{report.command}").lines(report))
    for error in report.errors:
        first, *rest = error.split("\n")
        lines += [f"  error: {first}", *(f"  {line}" for line in rest)]
    if report.scope:
        lines.append(f"  scope: {report.scope}")
    return [printable(line).rstrip() for line in lines]


def render_text(report: Report, *, colour: bool = False) -> str:
    headline, *details = text_lines(report)
    verdict = report.verdict.upper()
    if colour:
        verdict = f"\x1b[1;{_COLOURS[report.verdict]}m{verdict}\x1b[0m"
    return "\n".join([f"{verdict}  {headline}", *details]) + "\n"
