"""How the error develops along a series of steps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import correlation, linear_regression

from twinrun.render.wording.phrases import figure
from twinrun.report.rows import Row

_FLAT_SPREAD = 2.0
_JUMP_FACTOR = 5.0
_STEADY_FIT = 0.8


def differing_series(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """The series of two or more steps in which something differs, each in step order.

    Those with a failure come first. A detector's images are not steps.
    """
    series: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_value = row.exact_equal is not None and not row.judged_as_objects
        if row.series is not None and by_value:
            series[row.series].append(row)
    differing = [
        (name, sorted(steps, key=lambda row: row.step or 0))
        for name, steps in series.items()
        if len(steps) > 1 and not all(row.exact_equal for row in steps)
    ]
    return sorted(differing, key=lambda each: all(row.verdict != "fail" for row in each[1]))


def describe_series(steps: Sequence[Row]) -> str:
    first = next(index for index, row in enumerate(steps) if not row.exact_equal)
    opening = f"first differs at step {steps[first].step}"
    later = steps[first:]
    if equal_again := sum(bool(row.exact_equal) for row in later):
        return f"{opening}; {equal_again} of the {len(later) - 1} later steps are identical again"
    errors = [row.relative_l2 or math.inf for row in later]
    if len(later) < 2 or math.inf in errors:
        return opening
    return f"{opening}; {_trend([row.step or 0 for row in later], errors)}"


def _trend(steps: list[int], errors: list[float]) -> str:
    low, high = min(errors), max(errors)
    if high / low < _FLAT_SPREAD:
        return f"the error stays flat, at relative_l2 up to {figure(high)}"
    logs = [math.log(error) for error in errors]
    rises = [after - before for before, after in pairwise(logs)]
    steepest = max(range(len(rises)), key=rises.__getitem__)
    others = max((abs(rise) for at, rise in enumerate(rises) if at != steepest), default=0.0)
    if rises[steepest] > max(math.log(_JUMP_FACTOR), 3 * others):
        factor = errors[steepest + 1] / errors[steepest]
        return f"the error jumps {figure(factor, 2)}x at step {steps[steepest + 1]}"
    if len(set(steps)) == 1 or abs(correlation(steps, logs)) < _STEADY_FIT:
        return f"the error varies, from relative_l2 {figure(low)} to {figure(high)}"
    slope = linear_regression(steps, logs).slope
    factor = math.exp(min(abs(slope), 700))
    pace = (
        f"about {figure(factor, 2)}x"
        if factor >= 1.1
        else f"about {figure(100 * (factor - 1), 2)}%"
    )
    return f"the error {'grows' if slope > 0 else 'shrinks'} {pace} a step"
