"""Sorting a stage's launches into results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from twinrun.launching.launch import Launch
from twinrun.launching.outputs import OutputCheck
from twinrun.report.verdict import Verdict

LaunchPair = tuple[Launch, Launch]


@dataclass(frozen=True)
class PairVerdict:
    """What a comparison of two launches came to."""

    verdict: Verdict
    distance: float = 0.0
    """The largest relative L2 distance of any row."""
    reason: str = ""
    """Why the verdict is neither a pass nor a fail."""


@dataclass
class ResultGroups:
    """Launches in groups, within which every two agree.

    Limits are not transitive: b and c may each be near a, and twice as far from each other. So a
    launch joins the first group only if it agrees with every member. Later groups matter only to
    the count, since by then the stage has failed, and there the first member stands for the rest.
    """

    compare: Callable[[Launch, Launch], PairVerdict]
    exact: bool
    """Whether the criteria ask for equality, so that digests can sort the later groups."""
    members: list[dict[str, Launch]] = field(default_factory=list)
    """In each, one launch for each digest."""
    numbers: dict[int, int] = field(default_factory=dict)
    """Each launch's group, by index."""
    deciding: LaunchPair | None = None
    """The first pair that did not agree, or else the pair that is furthest apart."""
    outcome: PairVerdict = PairVerdict("inconclusive")
    """Of the deciding pair."""

    def add(self, launch: Launch, outputs: OutputCheck) -> PairVerdict | None:
        """Put the launch in its group. Returns the comparison that prevents it, if one does."""
        number = self._known(outputs.digest)
        if self.members and (number is None or self.deciding is None):
            outcome = self._against_first_group(launch)
            if outcome.verdict == "fail" and number is not None:
                return PairVerdict("error", reason="they are equal, and both break the contract")
            if outcome.verdict not in ("pass", "fail"):
                return outcome
            number = 0 if outcome.verdict == "pass" else self._later_group(launch)
        if number is None or number == len(self.members):
            number = len(self.members)
            self.members.append({})
        self.members[number].setdefault(outputs.digest, launch)
        self.numbers[launch.index] = number
        return None

    @property
    def identical(self) -> bool:
        return len(self.numbers) > 1 and sum(map(len, self.members)) == 1

    def _known(self, digest: str) -> int | None:
        return next((number for number, group in enumerate(self.members) if digest in group), None)

    def _against_first_group(self, launch: Launch) -> PairVerdict:
        for member in self.members[0].values():
            outcome = self.compare(member, launch)
            outweighs = outcome.verdict != "pass" or outcome.distance > self.outcome.distance
            if self.deciding is None or (self.outcome.verdict == "pass" and outweighs):
                self.deciding, self.outcome = (member, launch), outcome
            if outcome.verdict != "pass":
                break
        return outcome

    def _later_group(self, launch: Launch) -> int | None:
        if self.exact:
            return None
        for number, group in zip(count(1), self.members[1:]):
            if self.compare(next(iter(group.values())), launch).verdict == "pass":
                return number
        return None
