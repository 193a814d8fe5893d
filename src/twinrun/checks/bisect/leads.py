"""What is left to try when no control helps."""

from twinrun.checks.bisect.history import BARE
from twinrun.checks.bisect.question import SearchAnswer
from twinrun.checks.bisect.trials import LaunchedTrials
from twinrun.launching.controls import catalogue
from twinrun.launching.controls.receipts import saw_the_job, sites_of
from twinrun.probe.clues import UNORDERED
from twinrun.report.bisect import SetAside

_UNINITIALISED = "It fills torch.empty with NaN, so the job may read memory that it never wrote"


def set_aside(trials: LaunchedTrials, answer: SearchAnswer) -> list[SetAside]:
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


def leads(trials: LaunchedTrials) -> list[str]:
    widest = trials.widest_failure()
    bare = trials.results[BARE].receipts if BARE in trials.results else []
    found = [
        f"{site}: {UNORDERED[call]}"
        for call, sites in sites_of(bare).items()
        if call in UNORDERED
        for site in sites
    ]
    if not saw_the_job(widest.receipts):
        found.append("the job left no receipt, so no control is known to have reached it")
    seeds = {
        frozenset(receipt.torch_seed for receipt in launch.receipts if not receipt.forked)
        for launch in widest.launches
    }
    if "seed" in widest.stage.controls and len(seeds) > 1:
        found.append("the job seeds torch itself, with another number in each launch")
    if trials.plan.stages:
        return [*found, "the catalogue's controls: without [[stage]] tables, a plan searches them"]
    return found or [
        "the clock, process ids or host names in the computation",
        "the order in which threads, workers or requests finish",
        "input and output: a changing file, a server's answers",
        "memory that is read before it is written, or a kernel of your own with atomics",
    ]
