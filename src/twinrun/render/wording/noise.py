"""Distances as multiples of the baseline's own noise."""

import math
from collections.abc import Iterator

from twinrun.render.blocks import Advice, Block, Section
from twinrun.render.wording.phrases import counted, figure, figure_beside, listed
from twinrun.report.document import Report
from twinrun.report.noise import RowNoise
from twinrun.report.rows import Row

_WIDE_LIMIT = 5


def noise_reasons(row: Row) -> list[str]:
    noise = row.noise
    if noise is None:
        return []
    among = "of one mode" if noise.modes and row.status != "differs" else "of the baseline"
    if noise.relative_l2 == 0:
        return [f"relative_l2 {figure(row.relative_l2)}, where launches {among} agree exactly"]
    ratio, limit = _or_infinite(noise.ratio), _or_infinite(noise.limit)
    sizes = f"relative_l2 {figure(row.relative_l2)}, noise {figure(noise.relative_l2)}"
    if not any(broken.limit == "noise" for broken in row.broken):
        return [f"{figure(ratio)}x the noise: {sizes}"]
    if ratio > limit:
        return [f"{figure_beside(ratio, limit)}x the noise, limit {figure(limit)}x: {sizes}"]
    return [
        f"one element is off by {figure(row.max_abs)}, and by at most {figure(noise.max_abs)} "
        f"between launches; {figure(ratio)}x the noise in all"
    ]


def noise_summary(report: Report) -> Iterator[Block]:
    if report.noise is None:
        return
    measured = [(row, row.noise) for row in report.rows if row.noise]
    noisy = [(row, noise) for row, noise in measured if noise.relative_l2 != 0]
    launches = counted(len(report.noise.runs) + 1, "launch", "launches")
    if noisy:
        sizes = sorted(_or_infinite(noise.relative_l2) for _, noise in noisy)
        span = " to ".join(dict.fromkeys(map(figure, (sizes[0], sizes[-1]))))
        yield f"noise over {launches}: relative_l2 {span} in {counted(len(noisy), 'tensor')}"
    elif measured and not report.noise.modes:
        yield f"noise over {launches}: none, they agree exactly"
    yield from _margin_lines(
        [
            (row, noise)
            for row, noise in noisy
            if row.status == "within" and not report.contract.rule_at(row.rule).limits
        ]
    )
    if report.noise.modes:
        names = [report.baseline or "the baseline", *report.noise.runs]
        split = [row.name for row, noise in measured if noise.modes]
        modes = [
            f"mode {number}: {', '.join(names[launch] for launch in mode)}"
            for number, mode in enumerate(report.noise.modes, 1)
        ]
        yield Section(f"the launches fall into separate modes in {listed(split, 3)}", modes)
    if any(row.status == "inconclusive" for row, _ in measured):
        yield Advice(
            "More --noise runs may decide it; twinrun bisect looks for the cause of the noise."
        )


def _margin_lines(passed: list[tuple[Row, RowNoise]]) -> Iterator[str]:
    """How near the closest call was, and how large a change would have gone unseen."""
    if not passed:
        return
    row, noise = max(passed, key=lambda each: _or_infinite(each[1].ratio))
    ratio, limit = figure(noise.ratio), figure(noise.limit)
    yield f"farthest within noise: {row.name} at {ratio}x, limit {limit}x"
    if wide := [each for each in passed if _or_infinite(each[1].limit) > _WIDE_LIMIT]:
        widest = max(_or_infinite(noise.limit) for _, noise in wide)
        yield (
            f"in {counted(len(wide), 'tensor')}, up to {figure(widest)}x the noise would pass; "
            "more --noise runs narrow that"
        )


def _or_infinite(value: float | None) -> float:
    return math.inf if value is None else value
