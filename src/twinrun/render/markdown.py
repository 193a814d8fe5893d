"""A report as GitHub-flavoured Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import cast

from twinrun.render.blocks import Block, Paste
from twinrun.render.text import closing, draw
from twinrun.render.wording import describe, subjects
from twinrun.render.wording.columns import figure_columns
from twinrun.render.wording.phrases import counted, printable
from twinrun.report.document import Report
from twinrun.report.ranking import worst_first

# GitHub takes 65,536 characters in a comment.
_MOST_TEXT = 30_000
_MOST_TABLE = 20_000
_LONGEST_LINE = 1_000
_MOST_ROWS = 50
_HARMLESS = ("identical", "not_judged")
_MARKS = {"pass": "✅", "fail": "❌", "error": "❌", "inconclusive": "⚠️"}
_PLAIN_WORD = re.compile(r"\(?(?:[A-Za-z]+(?:['-][a-z]+)*|[0-9][0-9,.]*[%x]?|=|)\)?[,;:.]?")


def render_markdown(report: Report) -> str:
    headline, details = describe(report)
    # Warnings lead, since the end of a long text is cut.
    warnings = [f"warning: {warning}" for warning in report.warnings]
    paragraphs = [
        f"### {_MARKS[report.verdict]} {report.verdict.upper()}: {_sentence(printable(headline))}",
        _subject(report),
        *_details([*warnings, *details, *closing(report)]),
        _rows_table(report),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _details(blocks: Iterable[Block]) -> Iterator[str]:
    """Most blocks keep their columns in one fence. What is to be copied has a fence of its own."""
    room = _MOST_TEXT
    for title, language, lines in _fences(blocks):
        shown = list(_fitting(map(_shortened, lines), room))
        room -= sum(len(line) + 1 for line in shown)
        if len(shown) < len(lines):
            shown.append(f"and {counted(len(lines) - len(shown), 'more line')}")
        text = "\n".join(shown).strip("\n")
        fence = _more_ticks(text, 3)
        if text:
            yield from (title, f"{fence}{language}\n{text}\n{fence}")


def _fences(blocks: Iterable[Block]) -> Iterator[tuple[str, str, list[str]]]:
    for to_copy, run in groupby(blocks, lambda block: isinstance(block, Paste)):
        if not to_copy:
            yield "", "text", draw(run, "")
            continue
        for paste in cast(Iterator[Paste], run):
            title = paste.title and _sentence(printable(f"{paste.title}:"))
            yield title, paste.language, draw([Paste(paste.lines)], "")


def _subject(report: Report) -> str:
    named = [f"{each.label} {_code(str(each.value))}" for each in subjects(report)]
    return " · ".join([f"twinrun {report.command}", *named])


def _rows_table(report: Report) -> str:
    rows = worst_first(
        row for row in report.rows if not (row.exact_equal and row.status in _HARMLESS)
    )
    lines, (names, figures_of) = [], figure_columns(rows)
    for row in rows[:_MOST_ROWS]:
        cells = [_code(row.name).replace("|", r"\|"), row.status.replace("_", " ")]
        lines.append(f"| {' | '.join([*cells, *figures_of(row)])} |")
    lines = list(_fitting(lines, _MOST_TABLE))
    if not lines:
        return ""
    title = counted(len(rows), "row is", "rows are") + " not identical"
    if len(lines) < len(rows):
        title += f"; the worst {len(lines)}"
    header = [f"| Row | Status | {' | '.join(names)} |", "|---|---|" + "--:|" * len(names)]
    return "\n".join(
        [f"<details><summary>{title}</summary>", "", *header, *lines, "", "</details>"]
    )


def _sentence(text: str) -> str:
    """All but plain words become code, in which a forge makes no link, mention or emoji."""
    words = _shortened(text).split(" ")
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code_word(word) for word in words)


def _code_word(word: str) -> str:
    bare = word.rstrip(",;:") or word
    return _code(bare) + word.removeprefix(bare)


def _code(text: str) -> str:
    text = _shortened(printable(text))
    ticks = _more_ticks(text, 1)
    gap = " " if "`" in text or text != text.strip() else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def _more_ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}..."


def _fitting(lines: Iterable[str], room: int) -> Iterator[str]:
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            return
        yield line
