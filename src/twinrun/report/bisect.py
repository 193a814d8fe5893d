"""What the search for a cure found."""

from typing import Literal

from msgspec import Struct

from twinrun.report.verdict import Verdict

BisectStatus = Literal[
    "already_repeatable",
    "repeatable_stage_found",
    "no_repeatable_stage",
    "launch_failed",
    "budget_exhausted",
]

BISECT_VERDICTS: dict[BisectStatus | None, Verdict] = {
    "already_repeatable": "pass",
    "repeatable_stage_found": "pass",
    "no_repeatable_stage": "fail",
    "launch_failed": "error",
    "budget_exhausted": "inconclusive",
    None: "inconclusive",
}


class BisectFindings(Struct, kw_only=True):
    started: float
