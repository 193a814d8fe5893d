"""The command to run after a search that found no cure."""

import dataclasses

from twinrun.checks.bisect.plans import Plan
from twinrun.checks.bisect.question import SearchAnswer
from twinrun.checks.bisect.trials import LaunchedTrials
from twinrun.launching.arguments import as_arguments, try_again
from twinrun.launching.controls import catalogue
from twinrun.launching.controls.injection import control_variables
from twinrun.launching.controls.receipts import may_use_torch
from twinrun.launching.spec import StageSpec
from twinrun.report.stages import NextCommand

_BISECT = ("twinrun", "bisect")
_LAST_RESORTS = ("urandom", "listing-order")
"""Opt-in controls that can cure a job without torch."""


def trace_command(trials: LaunchedTrials) -> list[str] | None:
    """Under the most controls that were tried, so that the trace meets only the cause left."""
    widest = trials.widest_failure()
    if not may_use_torch(widest.receipts):
        return None
    return ["twinrun", "trace", *_without_plan(trials.plan, widest.spec)]


def _without_plan(plan: Plan, spec: StageSpec) -> list[str]:
    """One stage as arguments. The user's own controls become plain words and variables."""
    own = [
        each for each in spec.controls if each in plan.own and each != catalogue().get(each.name)
    ]
    options = dataclasses.replace(
        plan.options,
        env={**plan.options.env, **control_variables(own, {})},
        wrapper=tuple(spec.full_command(plan.options.wrapper)[: len(plan.options.wrapper)]),
    )
    built_in = [control.name for control in spec.controls if control not in own]
    contract = ["--contract", str(plan.contract_path)] if plan.contract_path else []
    arguments = as_arguments(spec.full_command(), plan.criteria, options, built_in)
    return [*contract, *_launches(plan), *arguments]


def next_command(trials: LaunchedTrials, answer: SearchAnswer, budget: int) -> NextCommand | None:
    """Another search. Where it can, it goes on in the same folder."""
    plan, folder = trials.plan, trials.session.root
    resume = [*_BISECT, "--dir", str(folder)]
    arguments = ["--plan", str(plan.path)] if plan.path else []
    arguments += _launches(plan)
    command = () if plan.path else plan.command
    arguments += as_arguments(command, plan.criteria, plan.options, plan.added)
    if answer.reason == "budget":
        return NextCommand("to go on", [*resume, "--max-launches", str(2 * budget), *arguments])
    if answer.reason == "broken":
        broken = [result for result in trials.results.values() if result.stage.problem][-1]
        if trials.differed() and trials.crashes:
            return NextCommand("to go on, once the job runs again", [*resume, *arguments])
        return try_again(_BISECT, arguments, broken, folder)
    if answer.reason != "no_cure" or may_use_torch((widest := trials.widest_failure()).receipts):
        return None
    if plan.stages:
        return NextCommand("to search the catalogue", [*_BISECT, *_without_plan(plan, widest.spec)])
    flags = [
        word for name in _LAST_RESORTS if name not in plan.added for word in ("--control", name)
    ]
    if not (flags and widest.receipts):  # Both act through the probe.
        return None
    purpose = "to try os.urandom, uuid4 and the order of files too"
    return NextCommand(purpose, [*resume, *flags, *arguments])


def _launches(plan: Plan) -> list[str]:
    return ["-n", str(plan.launches)] if plan.launches else []
