"""Errors as charts: a series of rows against its limit, and the layers of two builds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from twinrun.contract import Rule
from twinrun.render.wording.figures import unmeasurable
from twinrun.render.wording.phrases import figure
from twinrun.render.wording.series import describe_series
from twinrun.report.document import Report
from twinrun.report.locate import Layer, LayerStatus
from twinrun.report.rows import Row, Status
from twinrun.report.verdict import Verdict

_MARKS: dict[LayerStatus, Status | Verdict] = {"blamed": "fail", "doubtful": "inconclusive"}


class Point(NamedTuple):
    x: int
    y: float
    """More is worse. It may be 0, infinite or NaN."""
    name: str
    status: Status | Verdict | None = None
    note: str = ""
    """A word to show in place of an infinite `y`, such as `missing`."""


class Chart(NamedTuple):
    """Errors on a logarithmic scale."""

    title: str
    series: Mapping[str, Sequence[Point]]
    """One or two, by the name of what they measure. The first of two is drawn as bars."""
    summary: str = ""
    limit: tuple[float, str] | None = None
    """Where to draw a line, and its label."""
    decibels: bool = False
    """Label the scale as a signal-to-noise ratio."""
    flags: Sequence[Point] = ()
    """Points to name on the chart itself, the gravest first."""


class _Measure(NamedTuple):
    """A figure, turned so that more is worse, and its limit on the same scale."""

    name: str
    of: Callable[[Row], float | None]
    limit: tuple[float, str] | None


def layers_chart(layers: Sequence[Layer]) -> Chart:
    def point(place: int, error: float | None, status: Status | Verdict | None = None) -> Point:
        return Point(place + 1, math.inf if error is None else error, layers[place].name, status)

    own = [
        point(place, layer.own_error, _MARKS.get(layer.status))
        for place, layer in enumerate(layers)
        if layer.status != "unchecked"
    ]
    accumulated = [point(place, layer.accumulated_error) for place, layer in enumerate(layers)]
    return Chart(
        "",
        {"own error": own, "accumulated error": accumulated},
        "A layer's own error is what it loses alone, on the candidate's inputs. The accumulated "
        "error includes all that came before.",
        flags=sorted((each for each in own if each.status), key=lambda each: each.status != "fail"),
    )


def series_chart(report: Report, name: str, rows: Sequence[Row]) -> Chart:
    measure = _nearest_to_its_limit(report.contract.rule_at(rows[0].rule), rows)
    points = []
    for row in rows:
        note = unmeasurable(row)
        size = 0.0 if row.exact_equal and not note else measure.of(row)
        size = math.inf if note or size is None else size
        points.append(Point(row.step or 0, size, row.name, row.status, note))
    summary, decibels = describe_series(rows), measure.name == "psnr"
    return Chart(name, {measure.name: points}, summary, measure.limit, decibels)


def _nearest_to_its_limit(rule: Rule, rows: Sequence[Row]) -> _Measure:
    """Or furthest past it."""

    def strain(measure: _Measure) -> float:
        limit = measure.limit and measure.limit[0]
        return max(measure.of(row) or 0 for row in measured) / (limit or 1e-300)

    measured = [row for row in rows if row.measured and not unmeasurable(row)]
    measures = [m for m in _limited(rule) if any(m.of(row) is not None for row in measured)]
    if measures and all(row.rule == rows[0].rule for row in measured):
        return max(measures, key=strain)
    noise = max((row.noise.relative_l2 or 0 for row in rows if row.noise), default=0)
    limit = (noise, f"largest noise {figure(noise)}") if noise else None
    return _Measure("relative_l2", lambda row: row.relative_l2, limit)


def _limited(rule: Rule) -> Iterator[_Measure]:
    for key in ("relative_l2", "max_abs", "rmse"):
        if (limit := getattr(rule, key)) is not None:
            yield _Measure(key, attrgetter(key), (limit, f"limit {figure(limit)}"))
    if share := rule.mismatch_fraction:
        yield _Measure("share outside", _share_outside, (share, f"limit {figure(share)}"))
    elif rule.atol is not None:
        allowed = rule.atol, f"limit {figure(rule.atol)}"
        yield _Measure("atol needed", attrgetter("atol_needed"), allowed)
    if rule.psnr_min is not None:
        allowed = _amplitude(rule.psnr_min), f"limit {figure(rule.psnr_min)} dB"
        yield _Measure("psnr", lambda r: None if r.psnr is None else _amplitude(r.psnr), allowed)
    if rule.cosine_min is not None:
        allowed = 1 - rule.cosine_min, f"limit: cosine {rule.cosine_min:.15g}"
        yield _Measure("1 - cosine", lambda r: None if r.cosine is None else 1 - r.cosine, allowed)


def _share_outside(row: Row) -> float | None:
    return None if row.outside is None else row.outside / (row.elements or 1)


def _amplitude(psnr: float) -> float:
    """The error as a share of the peak."""
    return float(10 ** min(-psnr / 20, 300))
