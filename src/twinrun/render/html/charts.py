"""The geometry of the page's charts. The templates draw it as SVG, and the style colours it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twinrun.contract import Rule
from twinrun.render.wording.phrases import figure
from twinrun.render.wording.series import describe_series, differing_series
from twinrun.report.document import Report
from twinrun.report.pictures import AxisProfile
from twinrun.report.rows import Row

WIDTH, HEIGHT = 380, 170
LEFT, RIGHT, TOP, BOTTOM, ZERO = 46, 368, 20, 124, 142
"""The axis is logarithmic, so steps without any error lie on a line of their own, at ZERO."""
_MOST_POINTS = 120
_FIGURE_OF_LIMIT = {
    "relative_l2": "relative_l2",
    "max_abs": "max_abs",
    "rmse": "rmse",
    "atol": "atol_needed",
}


class Point(NamedTuple):
    x: float
    y: float
    status: str
    label: str


class Chart(NamedTuple):
    name: str
    summary: str
    measure: str
    points: list[Point]
    levels: list[tuple[float, str]]
    steps: list[tuple[float, int]]
    limit: tuple[float, str] | None


def series(report: Report) -> list[tuple[str, list[Row]]]:
    """An engine's frames are not steps."""
    return [] if report.engine else differing_series(report.rows)


def chart(report: Report, name: str, rows: Sequence[Row]) -> Chart:
    key, limit, limit_name = _measure(report.contract.rule_at(rows[0].rule), rows)
    shown = _thinned(rows, key)
    values = [_value(row, key) for row in shown]
    logs = [math.log10(value) for value in (*values, limit) if value and value < math.inf] or [0.0]
    low = math.floor(min(logs))
    high = min(max(math.ceil(max(logs)), low + 1), 308)
    first, last = rows[0].step or 0, rows[-1].step or 0

    def x(step: int) -> float:
        return round(LEFT + 8 + (RIGHT - LEFT - 16) * (step - first) / (last - first or 1), 1)

    def y(value: float) -> float:
        if value in (0, math.inf):
            return TOP - 10 if value else ZERO
        return round(BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low or 1), 1)

    powers = range(high, low - 1, -max(math.ceil((high - low) / 4), 1))
    ticks = {row.step or 0 for row in shown[:: math.ceil(len(shown) / (10 if last < 100 else 4))]}
    return Chart(
        name,
        describe_series(rows),
        key.replace("atol_needed", "atol needed"),
        [
            Point(x(row.step or 0), y(value), row.status, f"{row.name}: {figure(value)}")
            for row, value in zip(shown, values, strict=True)
        ],
        [
            (y(10.0**power), f"{10.0**power:g}" if -3 < power < 4 else f"1e{power}")
            for power in powers
        ],
        [(x(step), step) for step in sorted(ticks)],
        None if limit is None else (y(limit), f"{limit_name} {figure(limit)}"),
    )


def _value(row: Row, key: str) -> float:
    value = getattr(row, key)
    return 0.0 if row.exact_equal else math.inf if value is None else max(value, 0)


def _measure(rule: Rule, rows: Sequence[Row]) -> tuple[str, float | None, str]:
    """The figure that comes nearest to its limit, or goes furthest past it."""
    limits = {
        key: limit
        for name, key in _FIGURE_OF_LIMIT.items()
        if (limit := getattr(rule, name)) is not None
        and not (name == "atol" and rule.mismatch_fraction)
        and any(getattr(row, key) is not None for row in rows)
    }
    if not limits or any(row.rule != rows[0].rule for row in rows):
        noise = [row.noise.relative_l2 for row in rows if row.noise and row.noise.relative_l2]
        return "relative_l2", max(noise, default=None), "largest noise"

    def strain(key: str) -> float:
        return max(getattr(row, key) or 0 for row in rows) / (limits[key] or 1e-300)

    key = max(limits, key=strain)
    return key, limits[key], "limit"


def _thinned(rows: Sequence[Row], key: str) -> list[Row]:
    """The worst of each run of steps, so that no spike is lost."""
    span = math.ceil(len(rows) / _MOST_POINTS)
    return [
        max(rows[start : start + span], key=lambda row: (row.verdict == "fail", _value(row, key)))
        for start in range(0, len(rows), span)
    ]


def bars(profile: AxisProfile) -> tuple[str, str]:
    """Paths, in a box one unit wide a value and 1 high: the finite bars, and the others."""
    peak = max((value for value in profile.values if value < math.inf), default=0) or 1
    width = 0.84 if len(profile.values) <= 48 else 1
    paths = ["", ""]
    for place, value in enumerate(profile.values):
        if value:
            height = min(max(value / peak, 0.05), 1)
            paths[value == math.inf] += f"M{place} 1v-{height:.2f}h{width}V1z"
    return paths[0], paths[1]
