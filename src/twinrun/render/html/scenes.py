"""Detections laid out as boxes on their frame."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinrun.render.blocks import Block
from twinrun.render.wording.detections import change_blocks, object_counts, raw_difference
from twinrun.report.detections import Detection, FrameDetections
from twinrun.report.document import Report
from twinrun.report.engine import Frame
from twinrun.report.pictures import Picture, Pictures
from twinrun.report.ranking import worst_images

__all__ = ["changes", "images_by_check", "object_counts", "raw_difference", "scenes"]

WIDTH = 480
_MOST_OBJECTS = 150


class DrawnBox(NamedTuple):
    side: str
    outcome: str
    x: float
    y: float
    width: float
    height: float
    label: str
    title: str


class DrawnImage(NamedTuple):
    image: FrameDetections
    picture: Picture | None
    height: int
    boxes: list[DrawnBox]


def scenes(report: Report, pictures: Pictures) -> Iterator[DrawnImage]:
    for image, frame in worst_images(report):
        extent, on_frame = _extent(report, image, frame)
        picture = pictures.inputs.get(frame.index) if frame and on_frame else None
        if picture:
            aspect = picture.height / picture.width
        else:
            aspect = 0.625 if extent == (1, 1) else min(max(extent[1] / extent[0], 0.4), 1.5)
        height = round(WIDTH * aspect)
        scale = WIDTH / extent[0], height / extent[1]
        yield DrawnImage(image, picture, height, list(_boxes(image, scale)))


def images_by_check(report: Report) -> dict[str, list[FrameDetections]]:
    """Each check compares other things, so their objects must not be added up."""
    groups = {"old against new": report.detections}
    if checks := report.engine and report.engine.checks:
        trials = {
            "old against new": checks.baseline.trials,
            "run twice": checks.repeat.trials,
            "in a batch against alone": checks.batch.trials,
        }
        groups = {name: [i for t in each for i in t.detections] for name, each in trials.items()}
    elif report.stages:
        groups = {"launch against launch": report.detections}
    return {name: images for name, images in groups.items() if images}


def changes(images: Sequence[FrameDetections]) -> list[Block]:
    return list(change_blocks(images, sys.maxsize))


def _sides(image: FrameDetections) -> list[Detection]:
    return [side for match in image.objects for side in (match.baseline, match.candidate) if side]


def _extent(
    report: Report, image: FrameDetections, frame: Frame | None
) -> tuple[tuple[float, float], bool]:
    """The frame's width and height in the boxes' units, and whether that is known."""
    right, bottom = (max(side.box[edge] for side in _sides(image)) for edge in (2, 3))
    if max(right, bottom) < 2:
        return (1, 1), True
    for port in report.engine.candidate.inputs if report.engine and frame else ():
        sizes = [size for size in (port.shape or ())[1:] if size > 4]
        if len(sizes) == 2 and right <= 1.2 * sizes[1] and bottom <= 1.2 * sizes[0]:
            return (sizes[1], sizes[0]), True
    return (max(right * 1.04, 1), max(bottom * 1.04, 1)), False


def _boxes(image: FrameDetections, scale: tuple[float, float]) -> Iterator[DrawnBox]:
    """Changed objects come last, to be drawn on top."""
    for match in sorted(image.objects, key=lambda match: match.failed)[-_MOST_OBJECTS:]:
        confident = "candidate" if match.outcome == "gained" else "baseline"
        for name, side in (("baseline", match.baseline), ("candidate", match.candidate)):
            if side is None or (match.outcome in ("lost", "gained") and name != confident):
                continue
            left, top, right, bottom = (
                round(edge * factor, 1) for edge, factor in zip(side.box, scale * 2, strict=True)
            )
            outcome = match.outcome.replace("_", " ")
            if match.outcome == "class_changed" and match.baseline and match.candidate:
                outcome = f"class {match.baseline.class_id} → {match.candidate.class_id}"
            yield DrawnBox(
                name,
                match.outcome,
                left,
                top,
                round(max(right - left, 1), 1),
                round(max(bottom - top, 1), 1),
                outcome if match.failed and name == confident else "",
                f"{name}: class {side.class_id}, score {side.score:.3f}, {outcome}",
            )
