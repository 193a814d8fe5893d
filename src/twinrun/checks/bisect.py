"""Which controls, and no more, make a job repeatable?"""

import dataclasses
import os
import shlex
import time
from collections.abc import Iterable
from pathlib import Path

from twinrun.checks.bisect_cure import describe_cure
from twinrun.checks.bisect_leads import leads, set_aside, trace_command
from twinrun.checks.bisect_stages import StageLab, stage_spec
from twinrun.contract import Criteria
from twinrun.controls import Control, control_variables, find_controls
from twinrun.controls.candidates import choose_candidates, with_candidates
from twinrun.controls.search import Answer, Question, next_step
from twinrun.controls.trials import BARE
from twinrun.errors import TwinrunError
from twinrun.launching.options import CommandLike, LaunchOptions, as_command
from twinrun.launching.session import open_session
from twinrun.launching.spec import planned_commands
from twinrun.plans import Plan, load_plan
from twinrun.report.bisect import BisectFindings, BisectStatus
from twinrun.report.document import Report, amend

DEFAULT_LAUNCHES = 3
DEFAULT_BUDGET = 150


def make_plan(
    command: CommandLike | None,
    path: Path | None,
    launches: int | None,
    controls: Iterable[str],
    criteria: Criteria,
    options: LaunchOptions,
) -> Plan:
    """One plan from a file or a command, and the options given beside it."""
    if path is not None and command:
        raise TwinrunError("a plan and a command were both given. The plan holds its command.")
    if path is None and not command:
        raise TwinrunError("there is nothing to launch. Give a command after --, or a --plan.")
    if launches is not None and launches < 2:
        raise TwinrunError(f"-n is {launches}, and it takes two launches to agree. Give 2 or more.")
    if path is None:
        plan = Plan(as_command(command or ()), criteria, options)
    else:
        plan = load_plan(path, criteria, options)
    added = [_control_from(text, plan.own) for text in controls]
    if added and plan.stages:
        raise TwinrunError(f"{path} lists its stages, so --control has no search to join. Drop it.")
    own = {control.name: control for control in (*plan.own, *added)}
    return dataclasses.replace(plan, launches=launches or plan.launches, own=tuple(own.values()))


def _control_from(text: str, own: Iterable[Control]) -> Control:
    """A name, `KEY=VALUE`, or arguments that start with a dash."""
    if text.startswith("-"):
        try:
            return Control(text, args=tuple(shlex.split(text)))
        except ValueError as error:
            raise TwinrunError(f"cannot split the control {text!r}: {error}. Mend it.") from None
    key, equals, value = text.partition("=")
    if key and equals:
        return Control(text, env={key: value})
    return find_controls([text], own)[0]


def known_launches(plan: Plan) -> dict[str, list[list[str]]]:
    """The commands that do not depend on any result, under a heading for each stage."""
    stages = {}
    for trial in plan.stages or [BARE]:
        spec = stage_spec(plan, trial)
        variables = {**plan.options.env, **control_variables(spec.controls, os.environ)}
        prefix = ["env", *map("=".join, variables.items())] if variables else []
        commands = planned_commands(spec, plan.launches or DEFAULT_LAUNCHES, plan.options)
        heading = f"{spec.name}: {', '.join(trial.controls) or 'no controls'}"
        stages[heading] = [prefix + command for command in commands]
    return stages


def bisect_plan(plan: Plan, max_launches: int | None = None, jobs: int | None = None) -> Report:
    """The rows are those of the cure's stage, or else of the first stage."""
    launches = plan.launches or DEFAULT_LAUNCHES
    if max_launches is not None and max_launches < 2:
        raise TwinrunError(f"--max-launches is {max_launches}: too few to compare. Give 2 or more.")
    budget = max_launches or max(DEFAULT_BUDGET, 8 * launches, 2 * launches * len(plan.stages))
    question = Question(launches, budget, stages=plan.stages)
    started = time.time()
    skipped: dict[str, str] = {}
    with open_session(
        "bisect", plan.command, plan.criteria, plan.options, frozen={"vars": plan.vars}, jobs=jobs
    ) as session:
        lab = StageLab(session, plan)
        while not isinstance(step := next_step(question, lab.history), Answer):
            lab.launch(step.trial, step.launches)
            if step.trial == BARE:
                candidates, skipped = choose_candidates(plan.own, lab.receipts(BARE))
                question = with_candidates(question, candidates)
        cure = describe_cure(lab, step.winner) if step.winner and step.winner.controls else None
    findings = BisectFindings(
        started=started,
        ended=time.time(),
        controller_pid=os.getpid(),
        directory=str(session.root),
        plan=str(plan.path) if plan.path else None,
        cure=cure,
        skipped=skipped,
        set_aside=set_aside(lab, step),
        leads=leads(lab) if step.reason == "no_cure" else [],
        trace_command=trace_command(lab) if step.reason == "no_cure" else None,
    )
    return _report(lab, step, findings)


def _report(lab: StageLab, answer: Answer, findings: BisectFindings) -> Report:
    shown = lab.results[answer.winner or next(iter(lab.results))]
    # What is doubtful about a control matters only if the answer rests on it.
    relevant = [shown] if answer.winner else lab.results.values()
    warnings = [*shown.comparison.warnings, *(w for result in relevant for w in result.warnings)]
    return amend(
        shown.comparison,
        command="bisect",
        scope=lab.plan.scope or shown.comparison.scope,
        stages=[result.stage for result in lab.results.values()],
        status=_status(lab, answer),
        minimal_controls=list(answer.winner.controls) if answer.winner else None,
        bisect=findings,
        warnings=list(dict.fromkeys(warnings)),
        errors=[],
    )


def _status(lab: StageLab, answer: Answer) -> BisectStatus | None:
    if answer.winner:
        return "repeatable_stage_found" if answer.winner.controls else "already_repeatable"
    if answer.reason == "broken":
        failed = any(result.stage.verdict == "error" for result in lab.results.values())
        return "launch_failed" if failed else None
    return "budget_exhausted" if answer.reason == "budget" else "no_repeatable_stage"
