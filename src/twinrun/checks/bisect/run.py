"""Launches what the search asks for, until it has its answer."""

import dataclasses
import os
import time

from twinrun.base.errors import TwinrunError
from twinrun.checks.bisect.candidates import choose_candidates, with_candidates
from twinrun.checks.bisect.cure import describe_cure
from twinrun.checks.bisect.history import BARE
from twinrun.checks.bisect.leads import leads, set_aside
from twinrun.checks.bisect.next_command import next_command, trace_command
from twinrun.checks.bisect.plans import Plan
from twinrun.checks.bisect.question import Question, SearchAnswer
from twinrun.checks.bisect.search import next_step
from twinrun.checks.bisect.suspects import choose_suspects
from twinrun.checks.bisect.trials import LaunchedTrials
from twinrun.launching.options import DEFAULT_LAUNCHES
from twinrun.launching.session import open_session
from twinrun.report.bisect import BisectFindings, BisectStatus
from twinrun.report.document import Report, amend

DEFAULT_BUDGET = 150


def bisect_plan(plan: Plan, max_launches: int | None = None) -> Report:
    """The rows are those of the cure's stage, or else of the first stage."""
    launches = plan.launches or DEFAULT_LAUNCHES
    if max_launches is not None and max_launches < 2:
        raise TwinrunError(f"--max-launches is {max_launches}: too few to compare. Give 2 or more.")
    budget = max_launches or max(DEFAULT_BUDGET, 8 * launches, 2 * launches * len(plan.stages))
    started = time.time()
    skipped: dict[str, str] = {}
    with open_session(
        "bisect", plan.command, plan.criteria, plan.options, frozen={"vars": plan.vars}
    ) as session:
        question = Question(launches, budget, stages=plan.stages, edition=session.edition)
        trials = LaunchedTrials(session, plan)
        while not isinstance(
            step := next_step(question, trials.history, trials.crashes), SearchAnswer
        ):
            trials.launch(step.trial, step.launches)
            if step.trial == BARE:
                question, skipped = _with_evidence(question, trials)
        cure = describe_cure(trials, step.winner) if step.winner and step.winner.controls else None
    findings = BisectFindings(
        started=started,
        ended=time.time(),
        controller_pid=os.getpid(),
        directory=str(session.root),
        plan=str(plan.path) if plan.path else None,
        cure=cure,
        skipped=skipped,
        set_aside=set_aside(trials, step),
        leads=leads(trials) if step.reason == "no_cure" else [],
        trace_command=trace_command(trials) if step.reason == "no_cure" else None,
        next_command=next_command(trials, step, budget),
    )
    return _report(trials, step, findings, session.warnings)


def _with_evidence(question: Question, trials: LaunchedTrials) -> tuple[Question, dict[str, str]]:
    """What the launches without controls say is worth trying, and why the rest is not."""
    plan = trials.plan
    candidates, skipped = choose_candidates(
        plan.own,
        trials.results[BARE].receipts,
        question.edition,
        shuffled=plan.options.shuffle_listings,
    )
    question = with_candidates(question, candidates)
    if question.edition > 1:
        suspects = choose_suspects(trials.results[BARE], question.candidates, question.own)
        question = dataclasses.replace(question, suspects=suspects)
    return question, skipped


def _report(
    trials: LaunchedTrials, answer: SearchAnswer, findings: BisectFindings, resumed: list[str]
) -> Report:
    shown = trials.results[answer.winner or next(iter(trials.results))]
    # What is doubtful about a control matters only if the answer rests on it.
    relevant = [shown] if answer.winner else trials.results.values()
    warnings = [warning for result in relevant for warning in result.warnings]
    if trials.crashes and answer.reason != "broken":
        warnings.append(
            f"the answer blames controls for {', '.join(trials.crashes)}, but no launch has "
            "succeeded since. If a queue or a host was down, resume with the same --dir"
        )
    return amend(
        shown.comparison,
        command="bisect",
        scope=trials.plan.scope or shown.comparison.scope,
        stages=[result.stage for result in trials.results.values()],
        status=_status(trials, answer),
        minimal_controls=list(answer.winner.controls) if answer.winner else None,
        bisect=findings,
        warnings=list(dict.fromkeys(resumed + warnings)),
        errors=[],
    )


def _status(trials: LaunchedTrials, answer: SearchAnswer) -> BisectStatus | None:
    if answer.winner:
        return "repeatable_stage_found" if answer.winner.controls else "already_repeatable"
    if answer.reason == "broken":
        failed = any(result.stage.verdict == "error" for result in trials.results.values())
        return "launch_failed" if failed else None
    return "budget_exhausted" if answer.reason == "budget" else "no_repeatable_stage"
