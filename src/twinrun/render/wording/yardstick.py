"""Errors as multiples of the baseline's own, both measured from the reference."""

import math
from collections.abc import Iterator

from twinrun.render.wording.phrases import figure, figure_beside
from twinrun.report.document import Report
from twinrun.report.rows import Row
from twinrun.report.yardstick import RowYardstick


def yardstick_reasons(row: Row) -> list[str]:
    """Each figure that is beyond the factor, or else the one that comes nearest."""
    found = row.yardstick
    if found is None or not found.baseline.differing:
        wrong = found and row.status == "differs" and found.ratios.keys() == {"differing"}
        return (
            ["the baseline has the reference's integers, and the candidate has not"]
            if wrong
            else []
        )
    beyond = [key for key in found.ratios if _ratio(found, key) > found.factor]
    return [_comparison(found, key) for key in beyond or [_farthest(found)]]


def yardstick_summary(report: Report) -> Iterator[str]:
    passed = [(row, row.yardstick) for row in report.rows if row.yardstick and row.passed]
    if measured := [(row, found) for row, found in passed if found.baseline.differing]:
        row, found = max(measured, key=lambda each: _ratio(each[1], _farthest(each[1])))
        yield f"nearest to its limit: {row.name}, {_comparison(found, _farthest(found))}"


def _ratio(found: RowYardstick, key: str) -> float:
    ratio = found.ratios[key]
    return math.inf if ratio is None else ratio


def _farthest(found: RowYardstick) -> str:
    return max(found.ratios, key=lambda key: _ratio(found, key))


def _comparison(found: RowYardstick, key: str) -> str:
    new = found.candidate
    where, unit = {
        "relative_l2": ("as a whole", "relative_l2"),
        "row": (f"in the row from {list(new.row_at)}", "relative_l2"),
        "max_abs": (f"at {list(new.max_abs_at)}", "max_abs"),
        "differing": ("in all", "wrong elements"),
    }[key]
    times = figure_beside(_ratio(found, key), found.factor)
    sizes = f"{figure(getattr(new, key))} against {figure(getattr(found.baseline, key))}"
    return f"{times}x the baseline's error {where}, limit {found.factor:g}x: {unit} {sizes}"
