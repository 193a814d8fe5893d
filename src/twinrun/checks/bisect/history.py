"""What a search has seen so far, and how much an agreement is worth in that light."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Literal

Controls = tuple[str, ...]


@dataclass(frozen=True)
class SearchTrial:
    """A stage that a search asks for."""

    controls: Controls
    purpose: Literal["planned", "narrow", "recheck", "outage", "drop", "confirm"] = "narrow"
    name: str | None = None
    """The plan's name for a planned stage."""
    after: tuple[str, ...] = ()
    """For an outage check, the launches whose crashes called for it."""


@dataclass(frozen=True)
class Tally:
    """How a trial stands. One that has differed or broken gets no more launches."""

    launches: int = 0
    agreed: int = 0
    """Launches in a row, from the first and counting it, that gave one result."""
    state: Literal["agreeing", "differed", "broke"] = "agreeing"
    blamed: Controls = ()
    """The controls that broke it, where that is known without a search."""
    recurred: bool = False
    """For `BARE_AGAIN`: it gave a result that the first stage without controls gave too."""
    same_as: frozenset[SearchTrial] = frozenset()
    """The earlier trials that gave one of its results, bit for bit."""


History = Mapping[SearchTrial, Tally]


BARE = SearchTrial(())
BARE_AGAIN = SearchTrial((), "recheck")
"""Two more launches without controls. One differing pair is common in a job that seldom differs;
four different results are not."""

_BENEFIT_OF_DOUBT = 5
"""Agreements credited to a job once it has shown any. Stages that agreed by luck look like cures
and go uncounted, so the counts alone would make it seem to differ more often than it does."""


@dataclass(frozen=True)
class Flakiness:
    """How readily the job disagrees with itself under controls that are known not to cure it.

    The chance that a launch repeats the first is unknown. It starts out uniform, and each launch
    of those stages updates it, so a rate that rests on few launches is trusted little.
    """

    agreements: int
    disagreements: int

    @classmethod
    def of(cls, history: History, own: Controls) -> "Flakiness":
        """Fewer controls than have failed are no cure either, unless one of `own` was to blame."""
        failed = [set(t.controls) for t, tally in history.items() if tally.state == "differed"]
        agreements = sum(
            max(tally.agreed - 1, 0) + tally.recurred
            for trial, tally in history.items()
            if any(_covers(more, trial, own) for more in failed)
        )
        # A job that always differs never gives the same result again, under a cure or not.
        recurred = any(
            "differed" in (tally.state, history[other].state)
            for tally in history.values()
            for other in tally.same_as
        )
        return cls(max(agreements, recurred), len(failed))

    def luck(self, launches: int) -> float:
        """The chance that so many launches all agree under controls that do nothing."""
        return prod(map(self._chance_of_one_more, range(1, launches)), start=1.0)

    def launches_for(self, luck: float) -> int:
        """The fewest launches whose agreement has at most that chance of being luck."""
        launches, chance = 1, 1.0
        while chance > luck:
            chance *= self._chance_of_one_more(launches)
            launches += 1
        return launches

    def _chance_of_one_more(self, launches: int) -> float:
        agreed = launches + self.agreements + (_BENEFIT_OF_DOUBT if self.agreements else 0)
        return agreed / (agreed + self.disagreements + 1)


def _covers(controls: set[str], trial: SearchTrial, own: Controls) -> bool:
    return controls >= set(trial.controls) and controls.difference(trial.controls).isdisjoint(own)
