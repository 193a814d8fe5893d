"""What a search has yet to visit, and the roots that it has found."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from twinrun.checks.trace.matching import is_being_timed
from twinrun.checks.trace.records import Operand, Step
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

        Nearly every step of a long trace is one, so this spares the search's other tests, and
        makes as few calls as it can.
        """
        ours, theirs, seen = first.trace, second.trace, self.seen[first.trace]
        waiting = [(-first.number, second.number, first.step, second.step)]
        while waiting:
            number, twin, a, b = heapq.heappop(waiting)
            alike = a.arguments == b.arguments and len(a.inputs) == len(b.inputs)
            writers = []
            for x, y in zip(a.inputs, b.inputs) if alike else ():  # noqa: B905 (slow with it)
                if x.digest == y.digest and ours.layouts[x.layout] == theirs.layouts[y.layout]:
                    continue
                if not (writer := _twin_writers(ours, theirs, x, y)):
                    alike = False
                    break
                writers.append(writer)
            if not (alike and writers) or a.detail or b.detail:
                yield At(ours, -number), At(theirs, twin)
                continue
            for writer in writers:
                if not seen[-writer[0]]:
                    seen[-writer[0]] = 1
                    heapq.heappush(waiting, writer)


def _twin_writers(
    ours: Trace, theirs: Trace, x: Operand, y: Operand
) -> tuple[int, int, Step, Step] | None:
    """The steps that made two differing inputs, if they are twin ops that made them whole."""
    if x.digest == y.digest or x.digest is None or y.digest is None or x.step < 0 or y.step < 0:
        return None
    a, b = ours.step(x.step), theirs.step(y.step)
    site, made_x, made_y = ours.sites[a.site], a.outputs[x.slot], b.outputs[y.slot]
    are_usual = (
        site.kind == "op"
        and site.key == theirs.sites[b.site].key
        and ours.earlier_runs[x.step] == theirs.earlier_runs[y.step]
        and made_x.step == made_y.step == -1
        and made_x.digest != made_y.digest
    )
    return (-x.step, y.step, a, b) if are_usual else None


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
