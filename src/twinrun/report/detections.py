"""A detector's outputs, compared image by image as sets of objects."""

from collections.abc import Sequence

from msgspec import Struct

from twinrun.report.verdict import Verdict


class FrameDetections(Struct, kw_only=True):
    name: str


def detections_verdict(frames: Sequence[FrameDetections]) -> Verdict | None:
    """None when there is nothing to judge."""
    return "inconclusive" if frames else None
