"""How the error develops along a series of numbered rows."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from twinrun.render.wording.figures import unmeasurable
from twinrun.render.wording.phrases import figure, listed
from twinrun.report.rows import Row

_FLAT_SPREAD = 2.0
_JUMP_FACTOR = 5.0
_STEADY_FIT = 0.8
_SAMPLES = {
    *("sample", "prompt", "input", "request", "example", "question", "answer", "response"),
    *("completion", "doc", "document", "item", "case", "seq", "sequence", "query", "utterance"),
    *("image", "img", "photo", "clip", "test", "set"),
}
_OWN_NOUNS = {"frame", "layer", "block", "token", "chunk", "rank", "shard", "seed", "output"}
_UNORDERED = {"sample", "rank", "shard", "seed", "output"}
"""One does not follow from the one before, so their errors have no trend."""
_TROUBLES = {
    "NaN": "NaN",
    "inf": "an infinity",
    "shape": "another shape",
    "missing": "missing",
    "error": "not compared",
}


def differing_series(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """The series of two or more rows in which something differs, each in order.

    Those with a failure come first. A detector's images are not a series.
    """
    series: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.series is not None and not row.judged_as_objects:
            series[row.series].append(row)
    differing = [
        (name, sorted(steps, key=lambda row: row.step or 0))
        for name, steps in series.items()
        if len(steps) > 1
        and not all(row.exact_equal for row in steps)
        and any(row.exact_equal is not None for row in steps)
    ]
    return sorted(differing, key=lambda each: all(row.verdict != "fail" for row in each[1]))


def describe_series(rows: Sequence[Row]) -> str:
    noun = _noun(rows[0].series or "")
    troubles: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if word := unmeasurable(row):
            troubles[word].append(str(row.step))
    compared = [row for row in rows if row.exact_equal is not None]
    parts = [] if all(row.exact_equal for row in compared) else [_differences(compared, noun)]
    for word, steps in troubles.items():
        if word in _TROUBLES:
            parts.append(f"{_TROUBLES[word]} at {noun}{'s' if steps[1:] else ''} {listed(steps)}")
    return "; ".join(parts)


def _noun(series: str) -> str:
    """What the number counts, going by the word before it."""
    words = re.findall("[a-z]+", series.lower().partition("*")[0])
    word = words[-1].removesuffix("s") if words else ""
    return "sample" if word in _SAMPLES else word if word in _OWN_NOUNS else "step"


def _differences(rows: Sequence[Row], noun: str) -> str:
    first = next(index for index, row in enumerate(rows) if not row.exact_equal)
    opening = f"first differs at {noun} {rows[first].step}"
    if noun in _UNORDERED:
        count = sum(not row.exact_equal for row in rows)
        return f"{opening}; {count:,} of {len(rows):,} {'differs' if count == 1 else 'differ'}"
    later = rows[first:]
    if equal_again := sum(bool(row.exact_equal) for row in later):
        return f"{opening}; {equal_again} of the {len(later) - 1} later {noun}s are identical again"
    errors = [row.relative_l2 or math.inf for row in later]
    if len(later) < 2 or not all(map(math.isfinite, errors)):
        return opening
    return f"{opening}; {_trend([row.step or 0 for row in later], errors, noun)}"


def _trend(steps: list[int], errors: list[float], noun: str) -> str:
    low, high = min(errors), max(errors)
    if high / low < _FLAT_SPREAD:
        return f"the error stays flat, at relative_l2 up to {figure(high)}"
    from statistics import correlation, linear_regression

    logs = [math.log(error) for error in errors]
    rises = [after - before for before, after in pairwise(logs)]
    steepest = max(range(len(rises)), key=rises.__getitem__)
    others = max((abs(rise) for at, rise in enumerate(rises) if at != steepest), default=0.0)
    if rises[steepest] > max(math.log(_JUMP_FACTOR), 3 * others):
        factor = errors[steepest + 1] / errors[steepest]
        return f"the error jumps {figure(factor, 2)}x at {noun} {steps[steepest + 1]}"
    if len(set(steps)) == 1 or abs(correlation(steps, logs)) < _STEADY_FIT:
        return f"the error varies, from relative_l2 {figure(low)} to {figure(high)}"
    slope = linear_regression(steps, logs).slope
    factor = math.exp(min(abs(slope), 700))
    pace = (
        f"about {figure(factor, 2)}x"
        if factor >= 1.1
        else f"about {figure(100 * (factor - 1), 2)}%"
    )
    return f"the error {'grows' if slope > 0 else 'shrinks'} {pace} a {noun}"
