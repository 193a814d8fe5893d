"""Whether launches agree: how many results there were, and what agreement proves."""

from collections import defaultdict
from collections.abc import Iterator

from twinrun.render.text import columns, draw
from twinrun.render.wording import describe
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.stages import log_lines, outcome, proof_lines
from twinrun.report.document import Report, amend
from twinrun.report.stages import Stage

_MOST_RESULTS = 6


def lines(report: Report) -> Iterator[str]:
    if not report.stages:
        yield "nothing was launched"
        return
    (stage,) = report.stages
    yield outcome(stage)
    if stage.controls:
        named = [name + " (unconfirmed)" * (name in stage.unconfirmed) for name in stage.controls]
        yield f"  controls: {', '.join(named)}"
    if stage.repeatable is False:
        yield from _result_lines(stage)
    if report.rows:
        others = list(dict.fromkeys(_inside_out(path, stage) for path in report.not_compared))
        headline, details = describe(amend(report, command="compare", not_compared=others))
        yield f"  {' against '.join(stage.compared)}: {headline}"
        yield from draw(details, "    ")
    if stage.problem and stage.repeatable is False:
        yield f"  then {stage.problem}"
    yield from log_lines(stage)
    if stage.repeatable:
        yield from proof_lines(stage)
    elif stage.repeatable is False:
        yield "  Next: twinrun bisect finds a cure, and twinrun trace the first op that differs."


def _inside_out(path: str, stage: Stage) -> str:
    """A file's path below `{out}`, which is the same for every launch."""
    return min((path, *(path.removeprefix(f"{run.output}/") for run in stage.runs)), key=len)


def _result_lines(stage: Stage) -> Iterator[str]:
    names = defaultdict(list)
    for run in stage.runs:
        if run.result is not None:
            names[run.result].append(run.name.removeprefix(f"{stage.name}_"))
    if any(len(group) > 1 for group in names.values()):
        table = [
            (f"result {number + 1}", counted(len(group), "launch", "launches"), listed(group, 8))
            for number, group in names.items()
        ]
        yield from columns(table[:_MOST_RESULTS])
        if rest := table[_MOST_RESULTS:]:
            yield f"  and {counted(len(rest), 'more result')}"
