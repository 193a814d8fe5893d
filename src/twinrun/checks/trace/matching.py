"""Finding one launch's steps and values in the other."""

import math
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from twinrun.checks.trace.records import TensorLayout
from twinrun.checks.trace.roots import (
    StepPair,
    detail_of,
    differing_inputs,
    drew_differently,
    given_differently,
    outputs_differ,
)
from twinrun.checks.trace.traces import At, LaunchTraces, Trace
from twinrun.checks.trace.writers import Write, last_write

# The values of their inputs decide the shapes of their outputs.
_SIZED_BY_VALUES = (
    *("argwhere", "bincount", "index", "masked_select", "nms", "nonzero", "nonzero_numpy"),
    *("repeat_interleave", "unique", "unique2", "unique_consecutive", "unique_dim", "where"),
)
_OPAQUE = ("kernel", "compiled")
_TRIAL_STEPS = 2000


def differing_exits(first: Trace, second: Trace) -> Iterable[StepPair]:
    for at in (At(first, number) for number in first.exits):
        if (twin := at.twin(second)) and outputs_differ((at, twin)):
            yield at, twin


def differing_numbers(first: Trace, second: Trace) -> dict[tuple[str, str], StepPair]:
    """The Python numbers that left torch unequal, and the first steps that gave them.

    Among them are lengths such as `len(x[mask])`, which reach Python with no step.
    """
    sized = (s for s in first.sites if s.op.rpartition(".")[2].lstrip("_") in _SIZED_BY_VALUES)
    steps = {*first.exits, *(number for site in sized for number in first.runs_of(site.key))}
    found: dict[tuple[str, str], StepPair] = {}
    for at in (At(first, number) for number in sorted(steps)):
        if (twin := at.twin(second)) and outputs_differ((at, twin)):
            numbers = detail_of(at).number, detail_of(twin).number
            if numbers[0] and numbers[1]:
                found.setdefault((numbers[0], numbers[1]), (at, twin))
            elif at.site.kind not in ("exit", "save"):
                for a, b in zip(at.step.outputs, twin.step.outputs, strict=False):
                    for lengths in differing_lengths(first.layout(a), second.layout(b)):
                        found.setdefault(lengths, (at, twin))
    return found


def differing_lengths(first: TensorLayout, second: TensorLayout) -> list[tuple[str, str]]:
    return [(str(a), str(b)) for a, b in zip(first.shape, second.shape, strict=False) if a != b]


def counterparts(first: list[At], second: list[At]) -> StepPair | None:
    """One step from each list: twins if there are any, or else two runs of one site."""
    by_site = defaultdict(list)
    for at in second:
        by_site[at.trace.rank, at.site.key].append(at)
    pairs = [(at, other) for at in first for other in by_site[at.trace.rank, at.site.key]]
    return min(pairs, key=lambda pair: not pair[0].is_twin(pair[1]), default=None)


class Draws:
    """One process's draws from the stream of one seed, set against another process's."""

    def __init__(self, trace: Trace, other: Trace, seed: int | None) -> None:
        self._trace = trace
        self._in_step, self._extra = array("I"), array("I")
        for draw in (At(trace, number) for number in trace.draws):
            if detail_of(draw).seed != seed:
                continue
            if (twin := draw.twin(other)) is None:
                self._extra.append(draw.number)
            elif detail_of(twin).state == detail_of(draw).state:
                self._in_step.append(draw.number)

    def last_in_step(self, before: At) -> At | None:
        """The last that began at the same place in both streams. Nothing earlier matters."""
        count = bisect_left(self._in_step, before.number)
        return At(self._trace, self._in_step[count - 1]) if count else None

    def first_extra(self, before: At) -> At | None:
        """Since the streams were last in step."""
        since = self.last_in_step(before)
        place = bisect_left(self._extra, since.number) if since else 0
        found = place < len(self._extra) and self._extra[place] < before.number
        return At(self._trace, self._extra[place]) if found else None


def original_makers(launch: LaunchTraces, entry: At) -> list[At]:
    """The steps that had made the bytes which enter torch here, and not just passed them on."""
    digest = entry.step.outputs[0].digest
    return [
        at
        for at in launch.makers_of(digest)
        if (at.trace is not entry.trace or at.number < entry.number)
        and at.site.kind not in ("entry", "unseen", "empty")
        and all(read.digest != digest for read in at.step.inputs)
    ]


def either_made_both(first: Write, second: Write) -> bool:
    """Then the launches computed alike, and only used different results."""
    return any(
        maker.site.key == write.at.site.key
        for write, other in ((first, second), (second, first))
        if write.output.digest is not None
        for maker in other.at.trace.makers_of(write.output.digest)
    )


def differing_operands(pair: StepPair) -> list[int]:
    """The inputs that differ, but for those that hold garbage which the step does not read."""
    return [
        position
        for position in differing_inputs(pair)
        if not (is_blank_buffer(pair[0], position) or is_unset_rng_state(pair, position))
    ]


def is_blank_buffer(at: At, position: int) -> bool:
    """A kernel or a compiled region is handed its output buffer, and is taken to fill it."""
    if at.site.kind not in _OPAQUE:
        return False
    read = at.step.inputs[position]
    write = last_write(at.trace, read)
    overwritten = any((o.layout, o.offset) == (read.layout, read.offset) for o in at.step.outputs)
    return overwritten and write is not None and write.at.site.kind == "empty"


def is_unset_rng_state(pair: StepPair, position: int) -> bool:
    """Fused attention hands its backward pass a seed and an offset, unwritten without dropout.

    A custom op or a compiled region has no schema that says so, but they are one or two int64s
    that came from a forward step which had equal inputs and drew nothing.
    """
    at = pair[0]
    layout = at.trace.layout(at.step.inputs[position])
    small = layout.dtype in ("int64", "uint64") and math.prod(layout.shape) <= 2
    if not small or at.site.kind not in _OPAQUE or at.site.forward is None:
        return False
    first, second = (last_write(each.trace, each.step.inputs[position]) for each in pair)
    if (
        not (first and second)
        or first.at.site.kind not in _OPAQUE
        or not first.at.is_twin(second.at)
    ):
        return False
    return not (given_differently((first.at, second.at)) or drew_differently((first.at, second.at)))


def is_being_timed(at: At) -> bool:
    """Around this step, its kernel ran over and over on one input, under several settings."""
    if at.site.kind != "kernel" or not at.step.inputs:
        return False
    numbers = range(max(at.number - _TRIAL_STEPS, 0), min(at.number + _TRIAL_STEPS, len(at.trace)))
    steps = (run.step for run in (At(at.trace, n) for n in numbers) if run.site.op == at.site.op)
    given = [read.digest for read in at.step.inputs[:1]]
    runs = Counter(
        tuple(step.arguments.items())
        for step in steps
        if [read.digest for read in step.inputs[:1]] == given
    )
    return sum(count >= 3 for count in runs.values()) > 1
