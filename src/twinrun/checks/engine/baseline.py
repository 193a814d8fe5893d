"""Old against new, sample by sample."""

from collections.abc import Callable, Sequence

from twinrun.checks.engine.driving import Driver
from twinrun.checks.engine.prompting import PromptDriver
from twinrun.checks.engine.slots import Arrays, Single
from twinrun.checks.engine.trials import Case, RepeatNoise, Trials, as_trial
from twinrun.report.document import Report
from twinrun.report.engine import BaselineCheck, Trial


class OldAgainstNew:
    def __init__(
        self, baseline: Callable[[Single], Arrays], candidate: Driver, trials: Trials
    ) -> None:
        self.run_baseline = baseline
        self._candidate = candidate
        self._trials = trials
        self._recorded: list[Trial] = []
        self._forced: set[int] = set()
        self._repeat: Trial | None = None

    def compare(self, runs: Sequence[tuple[Single, Arrays]]) -> list[Report]:
        """Each run is the candidate's result, and the baseline's outputs."""
        cases = [Case(old, single.outputs, single.reference) for single, old in runs]
        reports = self._trials.compare_all(cases)
        if not isinstance(self._candidate, PromptDriver):
            return reports
        # After a harmless fork, the rest of an answer can be judged only by teacher forcing.
        for at, ((single, old), report) in enumerate(zip(runs, reports, strict=True)):
            forks = report.passed and not single.reference and as_trial("", at, report).fork
            if forks and (forced := self._candidate.forced(single.sample, old)):
                cases[at] = Case(old, forced)
                self._forced.add(single.sample.index)
        return self._trials.compare_all(cases)

    def record(self, single: Single, old: Arrays, comparison: Report) -> None:
        sample = single.sample
        try:
            if self._repeat is None and comparison.verdict == "fail":
                # Before the candidate is blamed, the baseline must agree with itself.
                again = Case(old, self.run_baseline(single), single.reference)
                name = f"baseline_repeat/{sample.name}"
                self._repeat = as_trial(name, sample.index, self._trials.compare_runs([again])[0])
        finally:
            noise = RepeatNoise([self._repeat] if self._repeat else [])
            name = f"baseline/{sample.name}"
            trial = self._trials.record(name, sample.index, comparison, noise)
            trial.fork |= sample.index in self._forced
            self._recorded.append(trial)

    def result(self, *, finished: bool) -> BaselineCheck:
        return BaselineCheck(finished=finished, trials=self._recorded, baseline_repeat=self._repeat)


def named_like(outputs: Arrays, candidate: Arrays, *, by_place: bool = False) -> Arrays:
    """Sole outputs pair whatever their names. `by_place`, so do several with no name in common."""
    in_order = len(outputs) == len(candidate) and (by_place or len(outputs) == 1)
    if in_order and outputs.keys().isdisjoint(candidate):
        return dict(zip(candidate, outputs.values(), strict=True))
    return outputs
