"""Switches that may make launches agree: the catalogue, applying them, and the proof of it."""

from twinrun.launching.controls.control import Control, catalogue, find_controls
from twinrun.launching.controls.injection import control_variables, launch_environment
from twinrun.launching.controls.receipts import (
    Application,
    Receipt,
    judge_controls,
    launch_settings,
    read_receipts,
)

__all__ = [
    "Application",
    "Control",
    "Receipt",
    "catalogue",
    "control_variables",
    "find_controls",
    "judge_controls",
    "launch_environment",
    "launch_settings",
    "read_receipts",
]
