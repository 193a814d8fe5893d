"""What a cure is worth and what it costs."""

import math
from statistics import median

from twinrun.checks.bisect.history import Flakiness, SearchTrial
from twinrun.checks.bisect.search import CONFIRMING_LUCK
from twinrun.checks.bisect.trials import LaunchedTrials
from twinrun.launching.controls.paste import python_lines, shell_lines
from twinrun.launching.controls.receipts import sites_of
from twinrun.launching.launch import Launch
from twinrun.report.bisect import Cure, Movement
from twinrun.report.document import Report

_MOST_RESULTS_COMPARED = 4


def describe_cure(trials: LaunchedTrials, winner: SearchTrial) -> Cure:
    result = trials.results[winner]
    spec = result.spec
    receipts = result.receipts
    flakiness = Flakiness.of(trials.history, tuple(control.name for control in trials.plan.own))
    luck = flakiness.luck(len(result.launches))
    changes_command = any(control.args or control.vars for control in spec.controls)
    cure = Cure(
        stage=result.stage.name,
        fresh=winner.purpose == "confirm",
        luck=luck,
        shell=shell_lines(spec.controls, receipts),
        python=python_lines(spec.controls, receipts),
        command=spec.full_command() if changes_command else None,
        sites=sites_of(receipts),
        library_sites={k: v for receipt in receipts for k, v in receipt.library_sites.items()},
        costs={control.name: control.cost for control in spec.controls if control.cost},
        seconds=median(launch.seconds for launch in result.launches),
    )
    if luck > CONFIRMING_LUCK and flakiness.disagreements:
        cure.launches_to_trust = flakiness.launches_for(CONFIRMING_LUCK)
    if differed := trials.differed():
        reference = min(differed, key=lambda trial: len(trial.controls))
        uncured = _launches_like(trials, reference)
        cure.uncured_seconds = median(launch.seconds for launch in uncured)
        cure.slowdown = cure.seconds / cure.uncured_seconds if cure.uncured_seconds else None
        quickest = min(launch.seconds for launch in result.launches)
        cure.times_overlap = quickest <= max(launch.seconds for launch in uncured)
        cure.movement = _movement(trials, reference, result.launches[0])
    return cure


def _launches_like(trials: LaunchedTrials, reference: SearchTrial) -> list[Launch]:
    return [
        launch
        for trial, result in trials.results.items()
        if trial.controls == reference.controls
        for launch, run in zip(result.launches, result.stage.runs, strict=True)
        if run.result is not None
    ]


def _movement(trials: LaunchedTrials, reference: SearchTrial, cured: Launch) -> Movement:
    result = trials.results[reference]
    numbers = [run.result for run in result.stage.runs]
    distinct = [result.launches[numbers.index(number)] for number in range(result.stage.distinct)]
    others = _launches_like(trials, reference)[len(numbers) :]
    uncured = [*distinct, *others][:_MOST_RESULTS_COMPARED]
    reports = [trials.session.compare(launch, cured) for launch in uncured]
    distances = [distance for distance in map(_distance, reports) if distance is not None]
    return Movement(
        matches_uncured=any(report.passed for report in reports),
        distance=min(distances, default=None),
        spread=_distance(result.comparison),
    )


def _distance(report: Report) -> float | None:
    judged = [row for row in report.rows if row.verdict]
    distances = [0.0 if row.status == "identical" else row.relative_l2 for row in judged]
    known = [distance for distance in distances if distance is not None and math.isfinite(distance)]
    return max(known) if known and len(known) == len(distances) else None
