"""What a search has yet to visit, and the roots that it has found."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from twinrun.checks.trace.matching import is_being_timed
from twinrun.checks.trace.roots import Reason, Root, StepPair
from twinrun.checks.trace.traces import At, Trace
from twinrun.checks.trace.writers import plain_writers


class Marks(dict[Trace, bytearray]):
    """A set of steps, at one byte each."""

    def __missing__(self, trace: Trace) -> bytearray:
        return self.setdefault(trace, bytearray(len(trace)))

    def has(self, at: At) -> bool:
        return bool(self[at.trace][at.number])

    def mark(self, at: At) -> bool:
        """Whether the step was marked already."""
        marks = self[at.trace]
        was, marks[at.number] = marks[at.number], 1
        return bool(was)


class Frontier:
    """Latest first, which keeps the queue as short as the graph is wide."""

    def __init__(self) -> None:
        self.seen = Marks()
        self._waiting: list[tuple[int, int, StepPair, int]] = []
        self._order = count()

    def add(self, pair: StepPair, slot: int) -> None:
        """A step is visited once, but a collective's outputs may each have another sender."""
        if not self.seen.mark(pair[0]) or pair[0].site.kind == "collective":
            heapq.heappush(self._waiting, (-pair[0].number, next(self._order), pair, slot))

    def __iter__(self) -> Iterator[tuple[StepPair, int]]:
        """The steps that need a closer look. It goes through the others by itself."""
        while self._waiting:
            _, _, pair, slot = heapq.heappop(self._waiting)
            writers = plain_writers(*pair)
            for writer in writers:
                self.add(writer, 0)
            if not writers:
                yield pair, slot


class Roots:
    """The earliest root of each kind at each site."""

    def __init__(self) -> None:
        self._roots: dict[tuple[Reason, int, int | None], Root] = {}
        self._timed: dict[int, bool] = {}

    def add(self, root: Root) -> None:
        site = root.at.site.key
        # A tuner that the tracer does not know shows as a varying number of runs and settings.
        if root.reason in ("argument", "extra", "order"):
            if site not in self._timed:
                self._timed[site] = is_being_timed(root.at)
            if self._timed[site]:
                root = replace(root, reason="tuning", related=None)
        key = root.reason, site, root.at.trace.rank
        if key not in self._roots or root.priority < self._roots[key].priority:
            self._roots[key] = root

    def best_first(self) -> list[Root]:
        return sorted(self._roots.values(), key=lambda root: root.priority)
