"""The tightest limits that the values of a failed comparison would have met."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from twinrun.contract import Rule
from twinrun.render.blocks import Block, Fact, Facts, Section
from twinrun.render.wording.figures import unmeasurable
from twinrun.render.wording.phrases import listed
from twinrun.report.document import Report
from twinrun.report.rows import Row


def _has_tolerable_error(row: Row) -> bool:
    """Whether its figures say which plain limits it would have met. Ids get no tolerance."""
    by_other_means = row.estimate or row.yardstick or row.meaning or row.unmasked
    is_exact = row.holds_labels or row.baseline_dtype == "bool"
    return bool(row.differing and row.measured and not by_other_means and not is_exact)


def tightest_blocks(report: Report, failed: Sequence[Row]) -> Iterator[Block]:
    if not any(row.broken for row in report.rows):
        return
    # Without limits, one figure for uint8 frames and float latents would suit neither.
    groups: dict[tuple[int | None, str | None], list[Row]] = defaultdict(list)
    for row in report.rows:
        if _has_tolerable_error(row):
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
    if not table:
        return
    incurable = [row.name for row in failed if unmeasurable(row) or not _has_tolerable_error(row)]
    still = [f"whatever the limits, these would still fail: {listed(incurable, 3)}"]
    blocks: list[Block] = [Facts(table), *(still if incurable else [])]
    yield Section("The tightest limits that these values would have met", blocks)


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
