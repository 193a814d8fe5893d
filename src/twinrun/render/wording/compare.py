"""A comparison: the verdict, what failed and why, then everything else in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from twinrun.render.blocks import Block, Fact, Facts, Section, TextOnly
from twinrun.render.wording.advice import advice_blocks
from twinrun.render.wording.evidence import skipped_blocks
from twinrun.render.wording.meanings import (
    judged_by_meaning,
    meaning_headline,
    meaning_summary,
    troubles_text,
)
from twinrun.render.wording.noise import noise_summary
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.rows import failure_blocks, figures_text
from twinrun.render.wording.series import describe_series, differing_series
from twinrun.render.wording.yardstick import yardstick_summary
from twinrun.report.document import Report
from twinrun.report.ranking import in_order_of_saving
from twinrun.report.rows import Row

_MOST_SERIES = 6


def details(report: Report, most: int | None = 5) -> Iterator[Block]:
    """`most` bounds the rows that are told in full, for each kind of trouble."""
    by_status = _by_status(report.rows)
    if report.detections:
        from twinrun.render.wording.detections import detection_blocks

        yield TextOnly(list(detection_blocks(report.detections)))
    for status in ("differs", "missing", "error", "inconclusive"):
        yield from failure_blocks(report, in_order_of_saving(by_status[status]), most)
    yield from meaning_summary(report.rows)
    plain = [row for row in report.rows if not judged_by_meaning(row)]
    if series := differing_series(plain):
        trends = Facts([Fact(name, describe_series(rows)) for name, rows in series[:_MOST_SERIES]])
        yield TextOnly([trends])
    if len(series) > _MOST_SERIES:
        more = counted(len(series) - _MOST_SERIES, "more series", "more series")
        yield TextOnly([f"and {more} differ"])
    yield from _passing(report, _by_status(plain))
    yield from noise_summary(report)
    yield from yardstick_summary(report)
    yield from _left_out(report, [r for r in by_status["not_judged"] if not r.judged_as_objects])
    if report.setting_changes:
        changes = [
            Fact(change.name, f"{change.baseline or 'unset'} -> {change.candidate or 'unset'}")
            for change in report.setting_changes
        ]
        yield Section("What else changed between the two launches", [Facts(changes)])
    yield from advice_blocks(report)


def _by_status(rows: Sequence[Row]) -> dict[str, list[Row]]:
    by_status: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_status[row.status].append(row)
    return by_status


def headline(report: Report) -> str:
    rows = [row for row in report.rows if not judged_by_meaning(row)]
    by_status, parts = _by_status(rows), []
    if report.detections:
        from twinrun.render.wording.detections import detection_headline

        parts.append(detection_headline(report.detections))
    if len(rows) < len(report.rows):
        parts.append(meaning_headline(report.rows))
    noun = "output" if any(row.judge == "text" for row in rows) else "tensor"
    everything = counted(len(rows), noun)
    if troubles := troubles_text(rows, noun, _ways_to_differ(report)):
        return "; ".join([*parts, troubles])
    identical, within = len(by_status["identical"]), len(by_status["within"])
    if within:
        parts.append(f"{counted(identical + within, noun)} {_way_to_pass(report)}")
    elif identical:
        parts.append(f"{counted(identical, noun)} identical")
    if (unjudged := len(by_status["not_judged"])) and not report.detections:
        parts.append(f"{unjudged:,} not judged" if parts else f"{everything} measured, none judged")
    return "; ".join(parts)


def _way_to_pass(report: Report) -> str:
    if not any(rule.limits for rule in report.contract.rules):
        if report.noise:
            return "within the baseline's own noise"
        if any(row.yardstick for row in report.rows):
            return "about as close to the reference as the baseline"
    return "within the contract"


def _ways_to_differ(report: Report) -> tuple[str, str]:
    if any(rule.limits for rule in report.contract.rules):
        return "breaks the contract", "break the contract"
    if any(row.yardstick and row.broken for row in report.rows):
        return "strays from the reference", "stray from the reference"
    return ("changed", "changed") if report.noise else ("differs", "differ")


def _passing(report: Report, by_status: dict[str, list[Row]]) -> Iterator[str]:
    identical, within = by_status["identical"], by_status["within"]
    parts = [f"{len(identical):,} identical"] if identical else []
    if within:
        parts.append(f"{len(within):,} within limits, up to {figures_text(within)}")
    if within or (identical and not report.passed):
        yield f"passed: {', '.join(parts)}"
    notes = Counter(note for row in (*identical, *within) for note in row.notes)
    for note, count in notes.most_common(3):
        yield f"note on {counted(count, 'tensor')}: {note}"


def _left_out(report: Report, unjudged: Sequence[Row]) -> Iterator[Block]:
    if unjudged:
        measured = [row for row in unjudged if row.measured]
        raw = f"; up to {figures_text(measured)}" if measured else ""
        yield f"values not judged: {listed([row.name for row in unjudged])}{raw}"
    if report.excluded:
        yield f"left out by --include or --exclude: {counted(report.excluded, 'tensor')}"
    yield from skipped_blocks(report)
