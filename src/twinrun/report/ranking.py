"""Which rows and images deserve a reader's attention first."""

import math
from collections.abc import Iterable

from twinrun.report.detections import FrameDetections
from twinrun.report.document import Report
from twinrun.report.engine import Frame
from twinrun.report.rows import Row

STATUSES = ("differs", "missing", "error", "inconclusive", "within", "not_judged", "identical")
"""Gravest first."""
_MOST_CHANGED_IMAGES = 6
_FEWEST_IMAGES = 3


def worst_first(rows: Iterable[Row]) -> list[Row]:
    """By status, then by relative error. A difference without a size, such as a NaN, leads."""

    def place(row: Row) -> tuple[int, float]:
        error = math.inf if row.relative_l2 is None else row.relative_l2
        return STATUSES.index(row.status), -error

    return sorted(rows, key=place)


def in_order_of_saving(rows: Iterable[Row]) -> list[Row]:
    """Within a file that keeps its keys in order, that order: hooks save layers as they run."""
    files: dict[str | None, int] = {}

    def place(row: Row) -> tuple[int, float]:
        if row.position is None:
            return files.setdefault(f"row {row.name}", len(files)), 0
        file = row.candidate_path if row.baseline_format == "snapshot" else row.baseline_path
        return files.setdefault(file, len(files)), row.position

    return sorted(rows, key=place)


def all_images(report: Report) -> list[tuple[FrameDetections, Frame | None]]:
    """Every image whose detections were compared, and the engine's input that gave them."""
    if report.engine is None:
        return [(image, None) for image in report.detections]
    checks, frames = report.engine.checks, {frame.index: frame for frame in report.engine.frames}
    trials = [*checks.baseline.trials, *checks.batch.trials, *checks.repeat.trials]
    return [(image, frames[trial.frame]) for trial in trials for image in trial.detections]


def worst_images(report: Report) -> list[tuple[FrameDetections, Frame | None]]:
    """The few images to draw. An engine's input appears once, for its worst trial."""

    def place(image: FrameDetections) -> tuple[int, bool, int]:
        changes = sum(match.failed for match in image.objects)
        return -changes, image.exact_equal, -len(image.objects)

    chosen: dict[int | str, tuple[FrameDetections, Frame | None]] = {}
    for image, frame in sorted(all_images(report), key=lambda pair: place(pair[0])):
        if len(chosen) >= (_MOST_CHANGED_IMAGES if image.changed else _FEWEST_IMAGES):
            break
        if image.objects:
            chosen.setdefault(frame.index if frame else image.name, (image, frame))
    return list(chosen.values())
