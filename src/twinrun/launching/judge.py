"""Replaced by `stage.py`."""

from twinrun.launching.stage import StageResult

__all__ = ["StageResult"]
