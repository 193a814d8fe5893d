"""Launches, and the stages that they form."""

from collections.abc import Sequence

from msgspec import Struct, field

from twinrun.report.rows import Summary
from twinrun.report.verdict import Verdict, gravest


class Run(Struct, kw_only=True):
    """One launch."""

    output: str
    """The folder that `{out}` stood for."""
    command: list[str]
    started: float | None = None
    ended: float | None = None
    pid: int | None = None
    returncode: int | None = None
    """Negative for a signal; None when the command could not be started."""
    name: str = ""
    log: str | None = None
    host: str | None = None
    device: str | None = None
    manifest_status: str | None = None
    result: int | None = None
    """Launches with the same number agree. None when the launch gave nothing to judge."""
    problem: str | None = None
    """Why it gave nothing to judge."""


class NextCommand(Struct, frozen=True):
    """What to run after a result that is not a pass."""

    purpose: str
    words: list[str]


class Stage(Struct, kw_only=True):
    name: str
    controls: list[str]
    repeatable: bool | None
    """None when the stage could not be judged, which `problem` explains."""
    distinct: int
    runs: list[Run]
    identical: bool = False
    """Whether the launches agree bit for bit, and not only within the contract."""
    unconfirmed: list[str] = field(default_factory=list)
    """Controls that were set, but that no process read back."""
    comparison: str | None = None
    """The path of the report on the pair of launches that decided the stage."""
    compared: list[str] = field(default_factory=list)
    """The names of that pair."""
    summary: Summary = Summary()
    """That report's counts."""
    problem: str | None = None
    inconclusive: bool = False
    """Whether the problem is evidence that cannot decide, and not an error."""
    log_tail: list[str] = field(default_factory=list)
    """The end of the log of the launch with the problem."""
    same_as: str | None = None
    """For a search's stage of one launch, an earlier stage that gave the same result."""
    listings: list[str] | None = None
    """With `--shuffle-listings`, the `file:line` of each listing that was shuffled."""
    next_command: NextCommand | None = None
    """For the stage of `repeat`."""

    @property
    def verdict(self) -> Verdict:
        if self.repeatable is None:
            return "error" if self.problem and not self.inconclusive else "inconclusive"
        return "pass" if self.repeatable else "fail"


def repeat_verdict(stages: Sequence[Stage]) -> Verdict:
    return gravest(stage.verdict for stage in stages)
