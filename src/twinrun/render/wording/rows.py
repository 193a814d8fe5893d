"""Rows that did not pass, each told so that a person can act on it."""

import math
from collections.abc import Iterator, Sequence

from twinrun.contract import Rule
from twinrun.render.blocks import Block, Fact, Facts, More
from twinrun.render.wording.meanings import is_meaning_limit, meaning_reasons
from twinrun.render.wording.noise import noise_reasons
from twinrun.render.wording.phrases import counted, figure, figure_beside
from twinrun.render.wording.yardstick import yardstick_reasons
from twinrun.report.document import Report
from twinrun.report.rows import Broken, Row


def failure_blocks(report: Report, rows: Sequence[Row], most: int | None = 8) -> Iterator[Block]:
    """`most` of these rows in full, and the rest by name.

    The first row of each kind of failure goes before the second of any, so that one NaN is not
    lost behind a hundred small differences.
    """
    firsts: dict[object, int] = {}
    for place, row in enumerate(rows):
        firsts.setdefault((row.rule, row.baseline_dtype, *(b.limit for b in row.broken)), place)
    grave = [place for place in firsts.values() if rows[place].broken and not rows[place].measured]
    ranked = dict.fromkeys([*range(len(rows))[:1], *grave, *firsts.values(), *range(len(rows))])
    shown = set(list(ranked)[:most])
    if told := [rows[place] for place in sorted(shown)]:
        yield Facts([Fact(row.name, reasons(report, row), row.status) for row in told])
    if rest := [row.name for place, row in enumerate(rows) if place not in shown]:
        yield More(f"and {len(rest):,} more: {', '.join(rest[:4])}{', ...' if rest[4:] else ''}")


def reasons(report: Report, row: Row) -> list[Block]:
    """Why a row has its status: the limits broken, how many elements, and the worst one."""
    rule = report.contract.rule_at(row.rule)
    plain = [each for each in row.broken if not is_meaning_limit(row, each)]
    broken = [text for each in plain if (text := _broken_text(each, row, rule))]
    lines: list[Block] = [
        *(row.message or "").splitlines(),
        *(["; ".join(broken)] if broken else []),
    ]
    lines += [*noise_reasons(row), *yardstick_reasons(row)]
    if (bounds := row.estimate) and bounds.relative_error:
        rmse, l2 = (" to ".join(map(figure, each)) for each in (bounds.rmse, bounds.relative_l2))
        lines.append(f"estimated from the snapshot: rmse {rmse}, relative_l2 {l2}")
    if rest := row.unmasked:
        beyond = "; ".join(filter(None, (_broken_text(each, row, rule) for each in rest.broken)))
        lines.append(
            f"without the {counted(rest.masked, 'masked value')} that both share: {beyond}"
        )
    if row.meaning:
        return [*lines, *meaning_reasons(row), *row.findings, *row.notes]
    if row.differing and row.measured:
        lines.append(_extent(row, rule))
    if worst := row.worst:
        place = f" at {list(worst.index)}" if worst.index else ""
        first = not row.measured or any(b.limit in ("nan", "finite") for b in row.broken)
        lines.append(
            f"{'first' if first else 'worst'}{place}: "
            f"baseline {worst.baseline_text}, candidate {worst.candidate_text}"
        )
    return [*lines, *row.findings, *row.notes]


def figures_text(rows: Sequence[Row]) -> str:
    """The largest of each main figure over some measured rows."""
    parts = []
    for key in ("max_abs", "rmse", "relative_l2"):
        values = [getattr(row, key) for row in rows]
        # None is an infinite figure, except that a snapshot gives no max_abs at all.
        if key == "relative_l2" or None not in values or all(r.outside is not None for r in rows):
            parts.append(f"{key} {figure(None if None in values else max(values))}")
    return ", ".join(parts)


def _broken_text(broken: Broken, row: Row, rule: Rule) -> str | None:
    match broken.limit:
        case "shape" if row.baseline_format == "bytes":
            return (
                f"its size changed: {_size(row.baseline_shape)} became {_size(row.candidate_shape)}"
            )
        case "text":
            noun = "byte" if row.baseline_format == "bytes" else "value"
            verb = "differs" if row.differing == 1 else "differ"
            return f"{row.differing:,} of {counted(row.elements or 0, noun)} {verb}"
        case "shape":
            before, after = list(row.baseline_shape or ()), list(row.candidate_shape or ())
            return f"shape {before} became {after}"
        case "dtype":
            return f"dtype {row.baseline_dtype} became {row.candidate_dtype}"
        case "nan":
            before_nans, after_nans = row.baseline_nans or 0, row.candidate_nans or 0
            return f"NaN: {before_nans:,} in the baseline, {after_nans:,} in the candidate"
        case "infinity" | "finite":
            why = (
                "that the other side lacks" if broken.limit == "infinity" else "under finite = true"
            )
            return f"{counted(int(broken.measured or 0), 'infinity', 'infinities')} {why}"
        case "exact":
            return "not equal" + (f": {figures_text([row])}" if row.measured else "")
        case "atol":
            return f"{_share(row.outside, row)} outside {_tolerance(rule)}"
        case name if broken.allowed is not None and name not in ("noise", "reference"):
            return _beyond(name, broken.measured, broken.allowed)
    return None


def _size(shape: tuple[int, ...] | None) -> str:
    return counted(math.prod(shape or ()), "byte")


def _beyond(limit: str, measured: float | None, allowed: float) -> str:
    if not limit.endswith("_min"):
        return f"{limit} {figure_beside(measured, allowed)} > {allowed:.15g}"
    shown = "-inf" if measured is None else figure_beside(measured, allowed)
    return f"{limit.removesuffix('_min')} {shown} < {allowed:.15g}"


def _extent(row: Row, rule: Rule) -> str:
    if any(broken.limit == "atol" for broken in row.broken):
        return figures_text([row])
    if rule.elementwise and row.outside:
        return f"{_share(row.outside, row)} outside {_tolerance(rule)}"
    if rule.max_abs is not None and row.outside:
        return f"{_share(row.outside, row)} above max_abs"
    return f"{_share(row.differing, row)} {'differs' if row.differing == 1 else 'differ'}"


def _share(count: int | None, row: Row) -> str:
    return f"{count:,} of {counted(row.elements or 0, 'element')}"


def _tolerance(rule: Rule) -> str:
    relative = f" + rtol {rule.rtol:.15g}" if rule.rtol else ""
    return f"atol {rule.atol or 0:.15g}{relative}"
