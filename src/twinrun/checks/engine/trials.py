"""Comparing two sets of outputs for one frame, and with_objects a real difference from noise."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from twinrun.checks.engine.driving import Arrays
from twinrun.comparison.compare import compare_collections
from twinrun.comparison.judges import judged_together
from twinrun.comparison.judges.drafts import like_noise
from twinrun.contract import Criteria
from twinrun.report.document import Report, amend
from twinrun.report.engine import Trial
from twinrun.report.rows import Row
from twinrun.report.verdict import gravest
from twinrun.sources import collect

_NOISE_MARGIN = 3


class RepeatNoise:
    """How far an engine's outputs move between two runs of one input."""

    def __init__(self, repeats: Iterable[Trial] = ()) -> None:
        self._largest: dict[str, float] = {}
        self._breaks_contract: set[str] = set()
        for trial in repeats:
            self._breaks_contract.update(trial.failing)
            for output, figure in trial.max_abs.items():
                self._largest[output] = max(figure or 0, self._largest.get(output, 0))

    def explains(self, trial: Trial) -> bool:
        """RepeatNoise that keeps to the contract never excuses a difference that breaks it."""
        if trial.exact_equal or not self._breaks_contract.issuperset(trial.failing):
            return False
        outputs = trial.failing or trial.max_abs
        figures = ((trial.max_abs[name], self._largest.get(name, 0)) for name in outputs)
        return all(
            figure is not None and figure <= _NOISE_MARGIN * noise and (figure or not trial.failing)
            for figure, noise in figures
        )


class Trials:
    """Compares outputs, and gathers the rows and warnings of the trials that it records."""

    def __init__(self, criteria: Criteria) -> None:
        self._criteria = criteria
        self.rows: list[Row] = []
        self.warnings: dict[str, None] = {}
        self.suggested_contract: str | None = None

    def selects(self, output: str) -> bool:
        return self._criteria.selects(output)

    def can_leave_out(self, outputs: Sequence[str]) -> bool:
        return judged_together(self._criteria).isdisjoint(outputs)

    def compare(self, old: Arrays, new: Arrays) -> Report:
        return compare_collections(collect(old), collect(new), self._criteria)

    def compare_runs(self, first: Arrays, second: Arrays, leave_out: Sequence[str] = ()) -> Report:
        """One engine against itself. NaNs that stay in place are for the signature to report."""
        exclude = (*self._criteria.exclude, *leave_out)
        criteria = replace(self._criteria, exclude=exclude, equal_nan=True, warn_of_nans=False)
        return compare_collections(collect(first), collect(second), criteria)

    def record(
        self, name: str, frame: int, comparison: Report, noise: RepeatNoise | None = None
    ) -> Trial:
        trial = as_trial(name, frame, comparison)
        if noise and noise.explains(trial):
            trial = amend(trial, within_noise=True)
        for row in comparison.rows:
            row = amend(row, name=f"{name}:{row.name}", step=frame)
            excused = trial.within_noise and row.verdict == "fail"
            self.rows.append(like_noise(row) if excused else row)
        self.warnings.update(dict.fromkeys(comparison.warnings))
        self.suggested_contract = self.suggested_contract or comparison.suggested_contract
        return trial


def as_trial(name: str, frame: int, comparison: Report) -> Trial:
    verdicts = [row.verdict for row in comparison.rows if row.verdict]
    images = comparison.detections
    as_objects = {output for image in images if image.verdict == "fail" for output in image.max_abs}
    return Trial(
        name=name,
        frame=frame,
        rows_verdict=gravest(verdicts) if verdicts else None,
        exact_equal=all(row.exact_equal for row in comparison.rows),
        max_abs={row.name: row.max_abs for row in comparison.rows},
        failing=[r.name for r in comparison.rows if r.verdict == "fail" or r.name in as_objects],
        detections=[
            amend(image, name=name if len(images) == 1 else f"{name}:{image.name}")
            for image in images
        ],
    )


def for_output_names(criteria: Criteria) -> Criteria:
    """Let `*:logits`, as written for saved files, fit the output that is named `logits` here."""

    def bare(globs: Iterable[str]) -> tuple[str, ...]:
        return tuple(glob[2:] if glob.startswith("*:") else glob for glob in globs)

    rules = tuple(
        msgspec.structs.replace(rule, match=bare([rule.match])[0])
        for rule in criteria.contract.rules
    )
    return replace(
        criteria,
        contract=msgspec.structs.replace(criteria.contract, rules=rules),
        include=bare(criteria.include),
        exclude=bare(criteria.exclude),
    )
