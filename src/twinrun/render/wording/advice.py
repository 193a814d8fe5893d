"""What would have passed: the tightest limits, and the flags that fit the failure."""

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from twinrun.contract import Rule, matches
from twinrun.render.blocks import Advice, Block, Fact, Facts, Paste, Section
from twinrun.report.document import Report
from twinrun.report.rows import Row

_MOST_EXCLUDES = 6


def advice_lines(report: Report) -> Iterator[Block]:
    failed = [row for row in report.rows if row.verdict == "fail"]
    if failed and all(row.is_number for row in failed):
        flags = _excludes(failed, report.rows)
        yield Advice(f"Only saved Python numbers differ. To leave them out: {flags}")
        return
    if any(broken.limit == "dtype" for row in failed for broken in row.broken):
        yield Advice("To compare values across dtypes, add --allow-dtype-change.")
    if report.suggested_map:
        from twinrun.render.wording.maps import suggested_map

        yield from suggested_map(report.suggested_map)
    if report.suggested_contract:
        title = "These look like a detector's outputs. To judge them as objects, add to a contract"
        yield Paste(report.suggested_contract.splitlines(), title, "toml")
    elif not report.noise:
        yield from _tightest_lines(report)


def _excludes(failed: Sequence[Row], rows: Sequence[Row]) -> str:
    """Flags for the failed numbers: a few wide globs where those spare every tensor."""
    tensors = [row.name for row in rows if not row.is_number]
    globs = dict.fromkeys(row.name for row in failed)
    by_series = dict.fromkeys(row.series or row.name for row in failed)
    by_key = dict.fromkeys(re.sub(r"^[^:]*:", "*:", row.name) for row in failed)
    for wider, most in ((by_series, 1), (by_key, _MOST_EXCLUDES)):
        if len(globs) > most and len(wider) <= _MOST_EXCLUDES:
            spares = not any(matches(name, glob) for glob in wider for name in tensors)
            globs = wider if spares else globs
    flags = [f"--exclude {shlex.quote(glob)}" for glob in globs]
    return " ".join(flags[:_MOST_EXCLUDES]) + (" ..." if flags[_MOST_EXCLUDES:] else "")


def _tightest_lines(report: Report) -> Iterator[Block]:
    # Without limits, one figure for uint8 frames and float latents would suit neither.
    groups: dict[tuple[int | None, str | None], list[Row]] = defaultdict(list)
    for row in report.rows:
        if row.differing and row.measured and not (row.estimate or row.yardstick):
            has_limits = report.contract.rule_at(row.rule).limits
            groups[row.rule, None if has_limits else row.baseline_dtype].append(row)
    dtypes_in = Counter(index for index, _ in groups)
    table = []
    for (index, dtype), rows in groups.items():
        rule = report.contract.rule_at(index)
        if limits := [f"{key} = {limit}" for key, limit in _tightest_limits(rule, rows).items()]:
            which = rule.match if index is not None or not report.contract.rules else "(no rule)"
            which += f" in {dtype}" if dtypes_in[index] > 1 else ""
            table.append(Fact(which, (", " if rule.limits else " or ").join(limits)))
    if table:
        yield Section("The tightest limits that these values would have met", [Facts(table)])


def _tightest_limits(rule: Rule, rows: Sequence[Row]) -> dict[str, str]:
    """For each limit that these rows of one rule break, the nearest value that holds for all."""
    needed: dict[str, list[float | None]] = defaultdict(list)
    for row in rows:
        for broken in row.broken:
            if broken.allowed is not None:
                needed[broken.limit].append(broken.measured)
    if any(broken.limit == "exact" for row in rows for broken in row.broken):
        for key in ("max_abs", "relative_l2"):
            needed[key] = [getattr(row, key) for row in rows]
    limits = {}
    for key, figures in needed.items():
        finite = [value for value in figures if value is not None and math.isfinite(value)]
        if len(finite) < len(figures):
            continue
        if key.endswith("_min"):
            limits[key] = _rounded(min(finite), 6 if key == "cosine_min" else 3, ROUND_FLOOR)
        else:
            # Adding rtol's share to atol rounds once more.
            margin = 1 + 1e-9 if key == "atol" and rule.rtol else 1
            limits[key] = _rounded(max(finite) * margin, 3, ROUND_CEILING)
    return limits


def _rounded(value: float, digits: int, direction: str) -> str:
    return f"{float(Context(digits, direction).plus(Decimal(repr(value)))):.{digits}g}"
