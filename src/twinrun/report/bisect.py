"""What the search for a cure found."""

from typing import Literal

from msgspec import Struct, field

from twinrun.report.stages import NextCommand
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


class Movement(Struct, frozen=True):
    """How far the cure moved the values. Distances are the largest relative L2 of any row."""

    matches_uncured: bool
    """Whether the cured result agrees with one that came without the cure."""
    distance: float | None
    """From the nearest result without the cure. None where shapes or names differ."""
    spread: float | None
    """Between two launches without the cure."""


class Cure(Struct, kw_only=True):
    stage: str
    """The stage whose launches show it."""
    fresh: bool
    """Whether those launches played no part in choosing it."""
    luck: float
    """The chance that they would all agree if it did nothing."""
    launches_to_trust: int | None = None
    """How many would bring the chance of luck down to what a search asks, if these do not."""
    shell: list[str] = field(default_factory=list)
    python: list[str] = field(default_factory=list)
    command: list[str] | None = None
    """The command, where the cure changes it."""
    sites: dict[str, list[str]] = field(default_factory=dict)
    """For each control, the `file:line` of the code that it stepped in for."""
    library_sites: dict[str, str] = field(default_factory=dict)
    """For such a line, the `file:line` inside the library that it called."""
    costs: dict[str, str] = field(default_factory=dict)
    """What each control is known to cost."""
    seconds: float
    """The median time of a whole launch."""
    uncured_seconds: float | None = None
    slowdown: float | None = None
    times_overlap: bool = False
    """Whether some launch without the cure took as long as one with it."""
    movement: Movement | None = None


class SetAside(Struct, frozen=True):
    """A control that broke the job or did not apply, and so does not count as tried."""

    control: str
    stage: str
    reason: str


class BisectFindings(Struct, kw_only=True):
    started: float
    ended: float
    controller_pid: int
    directory: str
    plan: str | None = None
    cure: Cure | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    """Controls that cannot matter to this job, with the reason."""
    set_aside: list[SetAside] = field(default_factory=list)
    leads: list[str] = field(default_factory=list)
    """Without a cure: where else to look."""
    trace_command: list[str] | None = None
    next_command: NextCommand | None = None
