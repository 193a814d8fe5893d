"""Old against new, frame by frame."""

from dataclasses import replace

from twinrun.checks.engine.driving import Arrays, Driver
from twinrun.checks.engine.trials import RepeatNoise, Trials, as_trial
from twinrun.report.document import Report
from twinrun.report.engine import BaselineCheck, Trial
from twinrun.runners.inputs import Sample


class OldAgainstNew:
    def __init__(self, baseline: Driver, trials: Trials) -> None:
        self._baseline = baseline
        self._trials = trials
        self._recorded: list[Trial] = []
        self._repeat: Trial | None = None

    def run_baseline(self, sample: Sample) -> Arrays:
        """A rebuild often renames the only input, and there is no doubt which one is meant."""
        names = self._baseline.input_names
        if len(names) == len(sample.arrays) == 1:
            sample = replace(sample, arrays={names[0]: next(iter(sample.arrays.values()))})
        return self._baseline.alone(sample)

    def record(self, sample: Sample, old: Arrays, comparison: Report) -> None:
        try:
            if self._repeat is None and comparison.verdict == "fail":
                # Before the candidate is blamed, the baseline must agree with itself.
                again = self._trials.compare_runs(old, self.run_baseline(sample))
                self._repeat = as_trial(f"baseline_repeat/{sample.name}", sample.index, again)
        finally:
            noise = RepeatNoise([self._repeat] if self._repeat else [])
            name = f"baseline/{sample.name}"
            self._recorded.append(self._trials.record(name, sample.index, comparison, noise))

    def result(self, *, finished: bool) -> BaselineCheck:
        return BaselineCheck(finished=finished, trials=self._recorded, baseline_repeat=self._repeat)
