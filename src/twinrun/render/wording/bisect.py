"""The cure and how to use it, or what is left to try."""

from collections.abc import Iterator

from twinrun.render.blocks import Block, Fact, Facts, Paste, Section, Table, TextOnly
from twinrun.render.wording.evidence import skipped_blocks
from twinrun.render.wording.phrases import counted, figure, listed
from twinrun.render.wording.stages import (
    duration,
    launch_count,
    log_blocks,
    next_blocks,
    outcome,
    proof_lines,
    shell_line,
)
from twinrun.report.bisect import BisectFindings, Cure, Movement
from twinrun.report.document import Report, amend
from twinrun.report.stages import NextCommand, Stage

_NOISE_IN_TIMINGS = 0.1


def headline(report: Report) -> str:
    spent = launch_count(sum(len(stage.runs) for stage in report.stages))
    match report.status if report.stages else None:
        case "already_repeatable":
            return f"the job needs no control: {outcome(report.stages[-1])}"
        case "repeatable_stage_found":
            return f"repeatable with {' + '.join(report.minimal_controls or ())}; found in {spent}"
        case "no_repeatable_stage":
            planned = report.bisect and report.bisect.plan and not report.bisect.skipped
            return f"no {'stage' if planned else 'control'} makes the job repeatable; {spent} made"
        case "budget_exhausted":
            return f"no answer within the budget, after {spent}"
        case _:
            problems = [stage.problem for stage in report.stages if stage.problem]
            return problems[-1] if problems else "the search did not finish"


def details(report: Report) -> Iterator[Block]:
    findings = report.bisect
    if findings is None or not report.stages:
        return
    if findings.cure:
        yield from _how_to_apply(findings.cure)
        yield Facts(list(_cure_facts(report, findings.cure)))
    elif report.status == "already_repeatable":
        yield from proof_lines(report.stages[-1])
    elif report.status == "budget_exhausted":
        yield from _best_so_far(report)
    if report.passed and any(item.differs for item in report.skipped):
        yield from skipped_blocks(amend(report, not_compared=[]))
    stages = Table([(stage.name, _stage_outcome(stage)) for stage in report.stages])
    yield TextOnly([Section(f"stages, in {findings.directory}", [stages])])
    yield from _unexplained_logs(report, findings)
    yield from _untried(report, findings)
    if findings.leads:
        yield Section("what is left", findings.leads)
    traced = findings.trace_command and NextCommand(
        "to find the first torch op that differs", findings.trace_command
    )
    yield from next_blocks(traced or findings.next_command)


def _how_to_apply(cure: Cure) -> Iterator[Block]:
    if cure.shell:
        yield Paste(cure.shell, "in the shell")
    if cure.python:
        yield Paste(cure.python, "at the top of the script", "python")
    if cure.command:
        yield Paste([shell_line(cure.command)], "as the command")
    for control, sites in cure.sites.items():
        lines = [line for site in sites for line in _site(site, cure.library_sites.get(site))]
        yield Section(f"change these lines, which {control} had to override", lines)


def _site(own: str, library: str | None) -> list[Block]:
    return [own, Facts([Fact("", f"through {library}")])] if library else [own]


def _cure_facts(report: Report, cure: Cure) -> Iterator[Fact]:
    stage = next(stage for stage in report.stages if stage.name == cure.stage)
    agreement = outcome(stage, fresh=cure.fresh)
    if any(stage.repeatable is False for stage in report.stages):
        evidence = [f"{agreement}; the chance of luck is {_percent(cure.luck)}"]
    else:
        evidence = [f"{agreement}, but no stage differed, so the chance of luck is unknown"]
    if cure.launches_to_trust:
        evidence.append(f"to confirm it, resume with -n {cure.launches_to_trust}")
    yield Fact("evidence", evidence)
    if cure.slowdown and cure.uncured_seconds:
        times = f"{duration(cure.seconds)} a launch, against {duration(cure.uncured_seconds)}"
        slower = cure.slowdown > 1 + _NOISE_IN_TIMINGS and not cure.times_overlap
        yield Fact(
            "slowdown",
            f"{cure.slowdown:.2f}x: {times}" if slower else f"none beyond the noise: {times}",
        )
    if cure.costs:
        yield Fact("cost", [f"{control}: {cost}" for control, cost in cure.costs.items()])
    if cure.movement:
        yield Fact("values", _movement(cure.movement))


def _percent(chance: float) -> str:
    return "under 0.1%" if chance < 0.001 else f"{100 * chance:.{1 if chance < 0.1 else 0}f}%"


def _movement(movement: Movement) -> str:
    if movement.matches_uncured:
        return "not moved: the result is one that also came without the cure"
    if movement.distance is None:
        return "moved: names, shapes or non-finite values differ from those without the cure"
    moved = f"moved by relative L2 {figure(movement.distance)}"
    if movement.spread is None:
        return moved
    return f"{moved}; two launches without the cure were {figure(movement.spread)} apart"


def _best_so_far(report: Report) -> Iterator[Block]:
    failed = [set(stage.controls) for stage in report.stages if stage.repeatable is False]
    hopeful = [
        stage.controls
        for stage in report.stages
        if stage.repeatable and not any(set(stage.controls) <= controls for controls in failed)
    ]
    if hopeful and (fewest := min(hopeful, key=len)):
        yield f"the best so far, not confirmed: {listed(fewest, 8)}"


def _unexplained_logs(report: Report, findings: BisectFindings) -> Iterator[Block]:
    explained = {each.control for each in findings.set_aside}
    logs = {tuple(s.log_tail): s for s in report.stages if explained.isdisjoint(s.controls)}
    for stage in logs.values():
        yield from log_blocks(stage)


def _stage_outcome(stage: Stage) -> str:
    if stage.repeatable is None and not stage.problem:
        return (
            f"1 launch agrees with {stage.same_as}" if stage.same_as else "ran once without a fault"
        )
    if stage.runs and (problem := stage.runs[-1].problem):
        return f"launch {len(stage.runs)} {problem}"
    return stage.problem or outcome(stage)


def _untried(report: Report, findings: BisectFindings) -> Iterator[Block]:
    stages = {stage.name: stage for stage in report.stages}
    for each in findings.set_aside:
        stage = stages[each.stage]
        log = log_blocks(stage) if stage.runs[-1].returncode != 0 else []
        yield Section("not tried", log, f"{each.control}, because {each.reason}")
    if report.status != "no_repeatable_stage":
        return
    widest_first = sorted(report.stages, key=lambda stage: -len(stage.controls))
    tried = {name: None for s in widest_first if s.repeatable is False for name in s.controls}
    if tried:
        yield f"tried: {', '.join(tried)}"
    if findings.skipped:
        reasons = ", ".join(dict.fromkeys(findings.skipped.values()))
        yield f"skipped: {counted(len(findings.skipped), 'control')} ({reasons})"
