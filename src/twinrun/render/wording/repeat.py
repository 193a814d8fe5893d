"""Whether launches agree: how many results there were, and what agreement proves."""

from collections import defaultdict
from collections.abc import Iterator

from twinrun.render.blocks import Block, Section, Table
from twinrun.render.wording import describe
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.stages import (
    launch_count,
    log_blocks,
    next_blocks,
    outcome,
    proof_lines,
)
from twinrun.report.document import Report, amend
from twinrun.report.stages import Stage

_MOST_RESULTS = 6


def headline(report: Report) -> str:
    return outcome(report.stages[0]) if report.stages else "nothing was launched"


def details(report: Report) -> Iterator[Block]:
    if not report.stages:
        return
    (stage,) = report.stages
    if stage.controls:
        named = [f"{n} (unconfirmed)" if n in stage.unconfirmed else n for n in stage.controls]
        yield f"controls: {', '.join(named)}"
    if stage.repeatable is False:
        yield from _results(stage)
    if report.rows:
        others = list(dict.fromkeys(_inside_out(path, stage) for path in report.not_compared))
        summary, blocks = describe(
            amend(report, command="compare", not_compared=others, caveats=[])
        )
        yield Section(" against ".join(stage.compared), blocks, summary)
    if stage.problem and stage.repeatable is False:
        yield f"then {stage.problem}"
    yield from log_blocks(stage)
    if stage.repeatable:
        yield from proof_lines(stage)
    elif stage.repeatable is False and stage.listings:
        yield Section("listings were shuffled at these lines; sort them", stage.listings)
    yield from next_blocks(stage.next_command)


def _inside_out(path: str, stage: Stage) -> str:
    """A file's path below `{out}`, which is the same for every launch."""
    return min((path, *(path.removeprefix(f"{run.output}/") for run in stage.runs)), key=len)


def _results(stage: Stage) -> Iterator[Block]:
    names = defaultdict(list)
    for run in stage.runs:
        if run.result is not None:
            names[run.result].append(run.name.removeprefix(f"{stage.name}_"))
    if any(len(group) > 1 for group in names.values()):
        table = [
            (f"result {number + 1}", launch_count(len(group)), listed(group, 8))
            for number, group in names.items()
        ]
        yield Table(table[:_MOST_RESULTS])
        if rest := table[_MOST_RESULTS:]:
            yield f"and {counted(len(rest), 'more result')}"
