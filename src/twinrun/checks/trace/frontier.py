"""What a search has yet to visit, and the roots that it has found."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from twinrun.checks.trace.matching import is_being_timed
from twinrun.checks.trace.records import Step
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
            (ours, number), (theirs, twin) = pair
            writers = _usual_writers(ours, theirs, ours.step(number), theirs.step(twin))
            if not writers:
                yield pair, slot
            seen = self.seen[ours]
            while writers:
                number, twin, a, b = writers.pop()
                if seen[number]:
                    continue
                is_next = not (writers or (self._waiting and -self._waiting[0][0] > number))
                if is_next and (writers := _usual_writers(ours, theirs, a, b)):
                    seen[number] = 1
                else:
                    self.add((At(ours, number), At(theirs, twin)), 0)


def _usual_writers(
    ours: Trace, theirs: Trace, a: Step, b: Step
) -> list[tuple[int, int, Step, Step]]:
    """For the usual step, the twins that wrote its differing inputs. Otherwise none.

    The usual step is an op of torch's that differs only in inputs which other such ops made whole.
    Nearly every step of a long trace is one, so this spares the search's other tests.
    """
    alike = a.arguments == b.arguments and len(a.inputs) == len(b.inputs)
    if not alike or a.detail or b.detail or ours.sites[a.site].kind != "op":
        return []
    writers = []
    for x, y in zip(a.inputs, b.inputs):  # noqa: B905 (a keyword doubles its cost)
        if x.digest == y.digest:
            if ours.layout(x) == theirs.layout(y):
                continue
            return []
        if x.digest is None or y.digest is None or x.step < 0 or y.step < 0:
            return []
        made_x, made_y = ours.step(x.step), theirs.step(y.step)
        site, out_x, out_y = ours.sites[made_x.site], made_x.outputs[x.slot], made_y.outputs[y.slot]
        if not (
            site.kind == "op"
            and site.key == theirs.sites[made_y.site].key
            and ours.earlier_runs[x.step] == theirs.earlier_runs[y.step]
            and out_x.step == out_y.step == -1
            and out_x.digest != out_y.digest
        ):
            return []
        writers.append((x.step, y.step, made_x, made_y))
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
