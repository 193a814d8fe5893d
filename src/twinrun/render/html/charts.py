"""The geometry of the page's charts. The templates draw it as SVG, and the style colours it."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from twinrun.render.wording.charts import Chart, Point
from twinrun.render.wording.phrases import figure
from twinrun.report.pictures import AxisProfile

WORST = 12
"""The axis is logarithmic, so zero, and what has no finite size, lie on lines of their own."""
_MOST_FLAGS, _FLAG_HEIGHT = 4, 21
_MOST_POINTS = 240
_GRAVITY = {"differs": 2, "fail": 2, "missing": 2, "error": 2, "inconclusive": 1}


class Dot(NamedTuple):
    x: str
    y: float
    status: str
    title: str


class Curve(NamedTuple):
    name: str
    dots: list[Dot]
    links: list[tuple[Dot, Dot]]


class Flag(NamedTuple):
    """A name above the chart, on a pole that stands at its point."""

    x: str
    y: float
    point: Point
    faces_left: bool


class Plot(NamedTuple):
    """Places across are percentages, so that the text keeps its size at any width."""

    curves: list[Curve]
    levels: list[tuple[float, str]]
    ticks: list[tuple[str, int]]
    limit: tuple[float, str] | None
    worst: str
    """The label of the line for what has no finite size. Empty if nothing lies on it."""
    flags: list[Flag]
    zero: int


def plot(chart: Chart, height: int) -> Plot:
    series = {name: _thinned(points) for name, points in chart.series.items()}
    points = [point for each in series.values() for point in each]
    sizes = [point.y for point in points] + ([chart.limit[0]] if chart.limit else [])
    logs = [math.log10(size) for size in sizes if 0 < size < math.inf] or [0.0]
    low = math.floor(min(logs))
    high = min(max(math.ceil(max(logs)), low + 1), 308)
    first, last = (edge((point.x for point in points), default=0) for edge in (min, max))
    top = 16 if all(point.y < math.inf for point in points) else 40
    bottom, zero = height - 46, height - 28

    def x(place: int) -> str:
        return f"{2 + 96 * (place - first) / (last - first or 1):.2f}%"

    def y(size: float) -> float:
        if not 0 < size < math.inf:
            return zero if size <= 0 else WORST
        return round(bottom - (bottom - top) * (math.log10(size) - low) / (high - low or 1), 1)

    def curve(name: str, points: Sequence[Point]) -> Curve:
        dots = [Dot(x(p.x), y(p.y), p.status or "", _title(p, name, chart)) for p in points]
        links = [pair for pair in pairwise(dots) if WORST not in (pair[0].y, pair[1].y)]
        return Curve(name, dots, links)

    notes = {point.note or figure(point.y) for point in points if y(point.y) == WORST}
    powers = range(high, low - 1, -max(math.ceil((high - low) / 4), 1))
    stride = _round_stride((last - first) / (10 if last < 100 else 7))
    flags = [
        Flag(x(each.x), -_FLAG_HEIGHT * row, each, 2 * each.x > first + last)
        for row, each in enumerate(chart.flags[:_MOST_FLAGS][::-1])
    ]
    return Plot(
        [curve(name, points) for name, points in series.items()],
        [(y(10.0**power), _level(power, chart)) for power in powers]
        + [(zero, "equal" if chart.decibels else "0")],
        [(x(place), place) for place in range(first + -first % stride, last + 1, stride)],
        chart.limit and (y(chart.limit[0]), chart.limit[1]),
        next(iter(notes)) if len(notes) == 1 else "worst" if notes else "",
        flags,
        zero,
    )


def _round_stride(least: float) -> int:
    strides: Iterator[int] = (n * 10**power for power in count() for n in (1, 2, 5))
    return next(stride for stride in strides if stride >= least)


def _level(power: int, chart: Chart) -> str:
    if chart.decibels:
        return f"{-20 * power} dB"
    return f"{10.0**power:g}" if -3 < power < 4 else f"1e{power}"


def _title(point: Point, measure: str, chart: Chart) -> str:
    if chart.decibels and 0 < point.y < math.inf:
        return f"{point.name}: {figure(-20 * math.log10(point.y))} dB"
    which = f"{measure} " if len(chart.series) > 1 else ""
    return f"{point.name}: {which}{point.note or figure(point.y)}"


def _thinned(points: Sequence[Point]) -> list[Point]:
    """The worst of each run of points, so that no spike is lost."""

    def gravity(point: Point) -> tuple[int, float]:
        return _GRAVITY.get(point.status or "", 0), point.y if point.y < math.inf else math.inf

    span = math.ceil(len(points) / _MOST_POINTS) or 1
    return [max(points[at : at + span], key=gravity) for at in range(0, len(points), span)]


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
