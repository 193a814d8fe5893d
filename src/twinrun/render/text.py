"""Blocks as lines for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from twinrun.render.blocks import (
    Advice,
    Block,
    CheckResult,
    Excerpt,
    Facts,
    Log,
    More,
    Paste,
    Section,
    SideBySide,
    Table,
    TextOnly,
)
from twinrun.render.wording import describe
from twinrun.render.wording.phrases import printable
from twinrun.report.document import Report

_COLOURS = {"pass": 32, "fail": 31, "error": 31, "inconclusive": 33}
_WIDEST_LABEL = 40
_WRAPPED_LABEL, _WRAPPED_VALUE = 10, 86
_CHECK_NAME = 9
_FORK_WIDTH = 72


def render_text(report: Report, *, colour: bool = False) -> str:
    headline, *details = text_lines(report)
    verdict = report.verdict.upper()
    if colour:
        verdict = f"\x1b[1;{_COLOURS[report.verdict]}m{verdict}\x1b[0m"
    return "\n".join([f"{verdict}  {headline}", *details]) + "\n"


def text_lines(report: Report) -> list[str]:
    """The headline, without the verdict, and then the details. Safe to print."""
    headline, details = describe(report)
    return [printable(headline), *draw([*details, *closing(report)])]


def assertion_text(report: Report) -> str:
    """A comparison with every failure in full."""
    from twinrun.render.wording import compare

    headline = f"{report.verdict.upper()}  {printable(describe(report)[0])}"
    return "\n".join([headline, *draw(compare.details(report, most=None))])


def closing(report: Report) -> Iterator[str]:
    """The errors and the scope, which the page has at its top."""
    for error in report.errors:
        yield from f"error: {error}".split("\n")
    if report.scope:
        yield f"scope: {report.scope}"


def draw(blocks: Iterable[Block], indent: str = "  ") -> list[str]:
    """Lines that are safe to print. Checks and source lines stand between empty ones."""
    lines: list[str] = []
    gap = False
    for apart, run in groupby(blocks, lambda block: isinstance(block, CheckResult | Excerpt)):
        if drawn := [printable(indent + line).rstrip() for block in run for line in _lines(block)]:
            lines += ["", *drawn] if apart or gap else drawn
            gap = apart
    return lines


def _lines(block: Block) -> Iterable[str]:  # noqa: C901 (one case for each kind of block)
    match block:
        case str():
            return [block]
        case More(text, elsewhere=True):
            return [f"{text}; --json and --html list them all"]
        case Advice(text) | More(text):
            return [text]
        case Facts():
            return _facts(block)
        case Table(rows, header):
            return columns([header, *rows] if header else rows, indent="")
        case Paste(lines, title):
            return [f"{title}:", *(f"  {line}" for line in lines)] if title else lines
        case Log(lines, title):
            return [f"{title}:", *(f"| {line}" for line in lines)]
        case Excerpt():
            return _excerpt(block)
        case SideBySide():
            return _side_by_side(block)
        case Section(title, blocks, summary):
            return [f"{title}: {summary}", *draw(blocks)]
        case CheckResult(name, verdict, summary, blocks):
            first = f"{name:<{_CHECK_NAME}}  {(verdict or '-').upper():<4}  {summary}"
            return [first, *draw(blocks, " " * (_CHECK_NAME + 2))]
        case TextOnly(blocks):
            return draw(blocks, "")
    return ()


def _excerpt(block: Excerpt) -> Iterator[str]:
    width = len(str(block.lines[-1].number))
    for line in block.lines:
        yield f"{'>' if line.number == block.marked else ' '} {line.number:>{width}} | {line.text}"


def _side_by_side(block: SideBySide) -> Iterator[str]:
    """One line each, cut on the side away from the fork. `draw` spells out the line breaks."""
    if shared := block.shared:
        yield f"shared     {'...' if shared[:-_FORK_WIDTH] else ''}{shared[-_FORK_WIDTH:]}"
    for side, text in zip(block.sides, (block.baseline, block.candidate), strict=True):
        yield f"{side:<9}  {text[:_FORK_WIDTH]}{'...' if text[_FORK_WIDTH:] else ''}"


def _facts(block: Facts) -> Iterator[str]:
    """Each value is to the right of its label or, if that is long, below it."""
    widths = [len(fact.label) for fact in block.facts if len(fact.label) <= _WIDEST_LABEL]
    width = max([_WRAPPED_LABEL if block.wrap else 0, *widths])
    for fact in block.facts:
        label = fact.label
        if len(label) > width:
            yield label
            label = ""
        for line in draw(_wrapped(fact.blocks) if block.wrap else fact.blocks, ""):
            yield f"{label:<{width}}  {line}"
            label = ""


def _wrapped(blocks: Iterable[Block]) -> Iterator[Block]:
    wrapper = textwrap.TextWrapper(_WRAPPED_VALUE, break_long_words=False, break_on_hyphens=False)
    for block in blocks:
        yield from wrapper.wrap(block) if isinstance(block, str) else [block]


def columns(table: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    """Left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        yield (indent + "  ".join(padded)).rstrip()
