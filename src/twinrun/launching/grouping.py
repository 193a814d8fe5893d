"""Sorting a stage's launches into results."""

from collections.abc import Callable
from dataclasses import dataclass, field

from twinrun.launching.launch import Launch
from twinrun.report.document import Report, amend

LaunchPair = tuple[Launch, Launch]


@dataclass
class ResultGroups:
    """Launches in groups, within which every two agree.

    Limits are not transitive: b and c may each be near a, and twice as far from each other. So a
    launch joins the first group only if it agrees with every member. Later groups matter only to
    the count, since by then the stage has failed, and there the first member stands for the rest.
    """

    compare: Callable[[Launch, Launch], Report]
    exact: bool
    """Whether the criteria ask for equality, so that digests can sort the later groups."""
    members: list[dict[str, Launch]] = field(default_factory=list)
    """In each, one launch for each digest."""
    numbers: dict[int, int] = field(default_factory=dict)
    """Each launch's group, by index."""
    deciding: LaunchPair | None = None
    """The first pair that did not agree, or else the pair that is furthest apart."""
    report: Report | None = None
    """Of the deciding pair."""

    def add(self, launch: Launch, digest: str) -> Report | None:
        """Put the launch in its group. Returns the comparison that prevents it, if one does."""
        number = self._known(digest)
        if self.members and (number is None or self.deciding is None):
            outcome = self._against_first_group(launch)
            if outcome.verdict == "fail" and number is not None:
                return amend(outcome, errors=["they are equal, and both break the contract"])
            if outcome.verdict not in ("pass", "fail"):
                return outcome
            number = 0 if outcome.verdict == "pass" else self._later_group(launch)
        if number is None or number == len(self.members):
            number = len(self.members)
            self.members.append({})
        self.members[number].setdefault(digest, launch)
        self.numbers[launch.index] = number
        return None

    @property
    def identical(self) -> bool:
        return len(self.numbers) > 1 and sum(map(len, self.members)) == 1

    def _known(self, digest: str) -> int | None:
        return next((number for number, group in enumerate(self.members) if digest in group), None)

    def _against_first_group(self, launch: Launch) -> Report:
        for member in self.members[0].values():
            outcome = self.compare(member, launch)
            if self.report is None or (self.report.passed and _outweighs(outcome, self.report)):
                self.deciding, self.report = (member, launch), outcome
            if not outcome.passed:
                break
        return outcome

    def _later_group(self, launch: Launch) -> int | None:
        if self.exact:
            return None
        for number, group in enumerate(self.members[1:], 1):
            if self.compare(next(iter(group.values())), launch).passed:
                return number
        return None


def _outweighs(report: Report, other: Report) -> bool:
    ours, theirs = (max((r.relative_l2 or 0 for r in x.rows), default=0) for x in (report, other))
    return not report.passed or ours > theirs
