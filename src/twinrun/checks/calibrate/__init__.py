"""From several launches of one job to a contract that its reruns meet."""

from twinrun.checks.calibrate.contract import HEADER, contract_text
from twinrun.checks.calibrate.limits import calibrate

__all__ = ["HEADER", "calibrate", "contract_text"]
