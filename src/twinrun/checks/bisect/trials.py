"""The search's trials as real stages of launches."""

import dataclasses
from itertools import product, takewhile

from msgspec.structs import replace

from twinrun.checks.bisect.history import BARE, BARE_AGAIN, SearchTrial, Tally
from twinrun.checks.bisect.plans import Plan
from twinrun.launching.controls import find_controls
from twinrun.launching.outputs import judged_outputs
from twinrun.launching.session import Session
from twinrun.launching.spec import StageSpec, digest_of
from twinrun.launching.stage import StageResult

_PREFIXES = {"narrow": "try", "drop": "only", "confirm": "confirm"}
_MOST_NAMES = 3


def stage_spec(plan: Plan, trial: SearchTrial) -> StageSpec:
    controls = find_controls(trial.controls, plan.own)
    name = _stage_name(trial)
    while any(stage.name == name and stage.controls != trial.controls for stage in plan.stages):
        name += "_"
    return StageSpec(name, plan.command, controls, plan.vars)


def _stage_name(trial: SearchTrial) -> str:
    """Named by content, so that a resume with another -n or budget finds the same launches."""
    if trial.name is not None:
        return trial.name
    if trial.after:  # A check that followed other crashes must not be replayed for these.
        return f"no_controls_last_{digest_of(trial.after)[:6]}"
    if not trial.controls:
        return "no_controls_again" if trial == BARE_AGAIN else "no_controls"
    if len(trial.controls) > _MOST_NAMES:
        content = f"{len(trial.controls)}_controls_{digest_of(trial.controls)[:6]}"
    else:
        content = "+".join(trial.controls)
    return f"{_PREFIXES[trial.purpose]}_{content}"


def _with_problem(result: StageResult, problem: str, has_nans: bool = False) -> StageResult:
    stage = replace(result.stage, repeatable=None, problem=problem)
    return dataclasses.replace(result, stage=stage, has_nans=has_nans)


class LaunchedTrials:
    """Runs trials, and keeps each one's result and its tally for the search."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self.session = session
        self.plan = plan
        self.results: dict[SearchTrial, StageResult] = {}
        self.history: dict[SearchTrial, Tally] = {}
        self.crashes: tuple[str, ...] = ()
        """The launches that crashed or timed out since the last that did not, by name."""

    def launch(self, trial: SearchTrial, launches: int) -> None:
        spec = stage_spec(self.plan, trial)
        result = self.session.run_stage(spec, launches, stop_early=True)
        for new in result.launches[self.history.get(trial, Tally()).launches :]:
            self.crashes = (*self.crashes, new.place.name) if new.failure else ()
        blamed = [each.control for each in result.statuses if each.state == "not_applied"]
        if filler := self._filled_with_nans(trial, result):
            blamed.append(filler)
            result = _with_problem(
                result, "the results hold more NaNs than without the controls", True
            )
        elif lost := self._lost_row(result):
            result = _with_problem(
                result, f"the results lack {lost}, which differed between launches"
            )
        same_as = self._same_results(trial, result)
        if same_as and len(result.launches) == 1:
            name = self.results[same_as[0]].stage.name
            result = dataclasses.replace(result, stage=replace(result.stage, same_as=name))
        self.results[trial] = result
        stage = result.stage
        self.history[trial] = Tally(
            launches=len(stage.runs),
            agreed=len(list(takewhile(lambda run: run.result == 0, stage.runs))),
            state="differed" if stage.distinct > 1 else "broke" if stage.problem else "agreeing",
            blamed=tuple(blamed),
            recurred=trial == BARE_AGAIN and not stage.problem and self._result_recurred(),
            same_as=frozenset(same_as),
        )
        self._announce(trial)
        if self.differed() == [trial]:
            self._review_agreements()

    def differed(self) -> list[SearchTrial]:
        return [trial for trial, tally in self.history.items() if tally.state == "differed"]

    def widest_failure(self) -> StageResult:
        """The stage that differed under the most controls."""
        return self.results[max(self.differed(), key=lambda trial: len(trial.controls))]

    def _review_agreements(self) -> None:
        """A plan may agree before anything differs, with no outputs yet to hold its own against."""
        for trial, tally in list(self.history.items()):
            result = self.results[trial]
            if self._filled_with_nans(trial, result) or self._lost_row(result):
                self.launch(trial, tally.launches)  # Judges again, and launches nothing.

    def _same_results(self, trial: SearchTrial, result: StageResult) -> list[SearchTrial]:
        if self.session.edition == 1 or self.plan.stages or result.stage.problem:
            return []
        others = (other for other in self.results if other != trial)
        return [other for other in others if self.results[other].digests & result.digests]

    def _result_recurred(self) -> bool:
        pairs = product(self.results[BARE].launches, self.results[BARE_AGAIN].launches)
        return any(self.session.compare(*pair).passed for pair in pairs)

    def _filled_with_nans(self, trial: SearchTrial, result: StageResult) -> str | None:
        """The control that hid a read of uninitialised memory, by filling it the same each time."""
        controls = find_controls(trial.controls, self.plan.own)
        filler = next((control.name for control in controls if control.fills_with_nan), None)
        if not (filler and result.stage.repeatable and self.differed()):
            return None
        before = {
            row.name: max(row.baseline_nans or 0, row.candidate_nans or 0)
            for row in self.results[self.differed()[0]].comparison.rows
        }
        rows = result.comparison.rows
        return filler if any((r.baseline_nans or 0) > before.get(r.name, 0) for r in rows) else None

    def _lost_row(self, result: StageResult) -> str | None:
        """An output that differed, and that the job no longer writes. The rest may well agree."""
        if result.stage.problem or result.stage.distinct > 1 or not self.differed():
            return None
        rows = self.results[self.differed()[0]].comparison.rows
        outputs = judged_outputs(result.launches[0], self.plan.criteria, self.plan.options).tensors
        written = {tensor.name for tensor in outputs if self.plan.criteria.selects(tensor.name)}
        # Names that vary by themselves, or that a control changes, are no loss.
        if any(row.status == "missing" for row in rows) or written - {row.name for row in rows}:
            return None
        return next((r.name for r in rows if r.status == "differs" and r.name not in written), None)

    def _announce(self, trial: SearchTrial) -> None:
        tally, name = self.history[trial], self.results[trial].stage.name
        news = {
            "agreeing": f"{tally.agreed} launches agree" if tally.agreed > 1 else None,
            "differed": f"launch {tally.launches} differs",
            "broke": "gave nothing to judge",
        }[tally.state]
        if news:
            self.plan.options.announce(f"{name}: {news}")
