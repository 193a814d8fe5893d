"""Finding one launch's steps and values in the other."""

from collections import defaultdict
from collections.abc import Iterable

from twinrun.tracing.roots import Pair, outputs_differ
from twinrun.tracing.traces import At, Trace
from twinrun.tracing.writers import Write, last_write


def differing_exits(first: Trace, second: Trace) -> Iterable[Pair]:
    for at in (At(first, number) for number in first.exits):
        if (twin := at.twin(second)) and outputs_differ((at, twin)):
            yield at, twin


def counterparts(first: list[At], second: list[At]) -> Pair | None:
    """One step from each list: twins if there are any, or else two runs of one site."""
    by_site = defaultdict(list)
    for at in second:
        by_site[at.trace.rank, at.site.key].append(at)
    pairs = [(at, other) for at in first for other in by_site[at.trace.rank, at.site.key]]
    return min(pairs, key=lambda pair: not pair[0].is_twin(pair[1]), default=None)


def first_extra_draw(trace: Trace, other: Trace) -> At | None:
    draws = (At(trace, number) for number in trace.draws)
    return next((draw for draw in draws if not draw.twin(other)), None)


def made(at: At, digest: int | None, *, before: At) -> bool:
    """Whether the step made these bytes in time, and did not just pass them on."""
    in_time = at.trace is not before.trace or at.number < before.number
    copied = any(read.digest == digest for read in at.step.inputs)
    return in_time and not copied and at.site.kind not in ("entry", "unseen", "empty")


def either_made_both(first: Write, second: Write) -> bool:
    """Then the launches computed alike, and only used different results."""
    return any(
        maker.site.key == write.at.site.key
        for write, other in ((first, second), (second, first))
        if write.output.digest is not None
        for maker in other.at.trace.makers_of(write.output.digest)
    )


def is_blank_buffer(at: At, position: int) -> bool:
    read = at.step.inputs[position]
    write = last_write(at.trace, read)
    overwritten = any((o.layout, o.offset) == (read.layout, read.offset) for o in at.step.outputs)
    return overwritten and write is not None and write.at.site.kind == "empty"
