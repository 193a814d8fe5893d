"""What a search has yet to visit, and the roots that it has found."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count

import msgspec

from twinrun.checks.trace.matching import is_being_timed
from twinrun.checks.trace.roots import Reason, Root, StepPair
from twinrun.checks.trace.traces import At, Trace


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
        self._twin_ops = cache(Trace.twin_ops)

    def add(self, pair: StepPair, slot: int) -> None:
        """A step is visited once, but a collective's outputs may each have another sender."""
        if not self.seen.mark(pair[0]) or pair[0].site.kind == "collective":
            heapq.heappush(self._waiting, (-pair[0].number, next(self._order), pair, slot))

    def __iter__(self) -> Iterator[tuple[StepPair, int]]:
        """The steps that need a closer look. It goes through the usual ones by itself."""
        while self._waiting:
            _, _, pair, slot = heapq.heappop(self._waiting)
            if pair[0].site.kind == "op":
                yield from ((unusual, 0) for unusual in self._skip_usual(*pair))
            else:
                yield pair, slot

    def _skip_usual(self, first: At, second: At) -> Iterator[StepPair]:
        """Go back through ops that differ only in inputs which their twin ops made whole.

        Nearly every step of a long trace is one, so this spares the search's other tests.
        """
        ours, theirs, seen = first.trace, second.trace, self.seen[first.trace]
        twins = self._twin_ops(ours, theirs)
        if twins[first.number] != second.number:
            yield first, second
            return
        waiting = [-first.number]
        while waiting:
            number = -heapq.heappop(waiting)
            try:
                writers = _twin_writers(ours, theirs, twins, number)
            except (msgspec.DecodeError, LookupError):
                writers = []  # The closer look will report the damage.
            if not writers:
                yield At(ours, number), At(theirs, twins[number])
            for writer in writers:
                if not seen[writer]:
                    seen[writer] = 1
                    heapq.heappush(waiting, -writer)


def _twin_writers(ours: Trace, theirs: Trace, twins: Sequence[int], number: int) -> list[int]:
    """The twin ops that made two steps' differing inputs whole. Empty, if more differs."""
    a, b = ours.reads(number), theirs.reads(twins[number])
    if a.arguments != b.arguments or len(a.inputs) != len(b.inputs) or a.detail or b.detail:
        return []
    writers = []
    for x, y in zip(a.inputs, b.inputs):  # noqa: B905 (slow with it)
        if x.digest == y.digest:
            if ours.layouts[x.layout] == theirs.layouts[y.layout]:
                continue
            return []
        if x.digest is None or y.digest is None or not 0 <= x.step < number or y.step < 0:
            return []
        made_x, made_y = ours.first_outputs[x.step] + x.slot, theirs.first_outputs[y.step] + y.slot
        if not (
            twins[x.step] == y.step
            and ours.whole[made_x]
            and theirs.whole[made_y]
            and ours.digests[made_x] != theirs.digests[made_y]
        ):
            return []
        writers.append(x.step)
    return writers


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
