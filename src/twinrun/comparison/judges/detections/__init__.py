"""Judging a detector's outputs as sets of objects, in place of element by element."""

from twinrun.comparison.judges.detections.frames import compare_detections
from twinrun.comparison.judges.detections.suggesting import suggest_table

__all__ = ["compare_detections", "suggest_table"]
