"""Switches that may make launches agree: the catalogue, applying them, and the proof of it."""

from twinrun.launching.controls.control import Control, catalogue, find_controls
from twinrun.launching.controls.injection import control_variables, launch_environment
from twinrun.launching.controls.receipts import (
    ControlStatus,
    Receipt,
    check_controls,
    launch_settings,
    read_receipts,
)

__all__ = [
    "Control",
    "ControlStatus",
    "Receipt",
    "catalogue",
    "check_controls",
    "control_variables",
    "find_controls",
    "launch_environment",
    "launch_settings",
    "read_receipts",
]
