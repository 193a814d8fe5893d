"""What is left to try when no control helps."""

import shlex

from twinrun.checks.bisect.question import Answer
from twinrun.checks.bisect.trials import Trials, stage_spec
from twinrun.launching.controls import catalogue
from twinrun.launching.controls.injection import control_variables
from twinrun.launching.controls.receipts import may_use_torch, saw_the_job
from twinrun.report.bisect import SetAside

_UNINITIALISED = "It fills torch.empty with NaN, so the job may read memory that it never wrote"


def set_aside(trials: Trials, answer: Answer) -> list[SetAside]:
    found = []
    for name, trial in answer.breakers.items():
        result = trials.results[trial]
        reasons = [
            f"it did not apply: {each.reason}"
            for each in result.statuses
            if each.control == name and each.state == "not_applied"
        ]
        crash = result.stage.runs[-1].problem
        reasons += [f"a launch with it {crash}"] if crash else []
        reason = reasons[0] if reasons else result.stage.problem or ""
        if result.has_nans and name in catalogue() and catalogue()[name].fills_with_nan:
            reason += f". {_UNINITIALISED}"
        found.append(SetAside(name, result.stage.name, reason))
    return found


def leads(trials: Trials) -> list[str]:
    widest = max(trials.differed(), key=lambda trial: len(trial.controls))
    receipts = trials.receipts(widest)
    found = []
    if not saw_the_job(receipts):
        found.append("the job left no receipt, so no control is known to have reached it")
    seeds = {
        frozenset(receipt.torch_seed for receipt in launch.receipts if not receipt.forked)
        for launch in trials.results[widest].launches
    }
    if "seed" in widest.controls and len(seeds) > 1:
        found.append("the job seeds torch itself, with another number in each launch")
    if trials.plan.stages:
        return [*found, "the catalogue's controls: without [[stage]] tables, a plan searches them"]
    found += [
        "the clock, process ids or host names in the computation",
        "the order in which threads, workers or requests finish, as under in_order=False",
        "input and output: a changing file, a server's answers",
        "memory that is read before it is written, or a kernel of your own with atomics",
    ]
    if receipts and "urandom" not in widest.controls:
        found.append("seeds from os.urandom or uuid4: add --control urandom")
    if receipts and "listing-order" not in widest.controls:
        found.append("the order of a folder's files: add --control listing-order")
    return found


def trace_command(trials: Trials) -> list[str] | None:
    """Under the most controls that were tried, so that the trace meets only the cause left."""
    plan, widest = trials.plan, max(trials.differed(), key=lambda trial: len(trial.controls))
    if not may_use_torch(trials.receipts(widest)):
        return None
    spec = stage_spec(plan, widest)
    built_in = [control for control in spec.controls if catalogue().get(control.name) == control]
    own = [control for control in spec.controls if control not in built_in]
    variables = {**plan.options.env, **control_variables(own, {})}
    flags: list[tuple[str, ...]] = [
        *(("--control", control.name) for control in built_in),
        *(("--env", f"{name}={value}") for name, value in variables.items()),
        *(("--include", glob) for glob in plan.criteria.include),
        *(("--exclude", glob) for glob in plan.criteria.exclude),
    ]
    if plan.criteria.contract.all_files:
        flags.append(("--all-files",))
    if plan.options.wrapper:
        wrapper = spec.full_command(plan.options.wrapper)[: len(plan.options.wrapper)]
        flags.append(("--wrapper", shlex.join(wrapper)))
    words = [word for flag in flags for word in flag]
    return ["twinrun", "trace", *words, *plan.options.as_flags(), "--", *spec.full_command()]
