"""Comparing two sets of outputs for one sample, and telling a real difference from noise."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from glob import escape
from typing import NamedTuple

import msgspec

from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.slots import Arrays
from twinrun.comparison.compare import compare_collections
from twinrun.comparison.judges import judged_together
from twinrun.comparison.judges.drafts import like_noise
from twinrun.comparison.mapping.apply import apply_maps
from twinrun.contract import Contract, Criteria
from twinrun.report.document import Report, amend
from twinrun.report.engine import Trial
from twinrun.report.rows import Row
from twinrun.report.verdict import gravest
from twinrun.sources import collect

_NOISE_MARGIN = 3
_MOST_POOLED_BYTES = 256 << 20


class Case(NamedTuple):
    """One sample's outputs, made in two ways."""

    first: Arrays
    second: Arrays
    reference: Arrays | None = None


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
        """Noise that keeps to the contract never excuses a difference that breaks it."""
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
        self.criteria = criteria
        contract = criteria.contract
        self.pooled = any(rule.judge for rule in contract.rules) and not contract.detections
        """The cases of one call are judged as one run: a mean KL or a yardstick needs many."""
        self.rows: list[Row] = []
        self.warnings: dict[str, None] = {}
        self.caveats: dict[str, None] = {}
        self.suggested_contract: str | None = None

    def waits_for_more(self, held_bytes: int) -> bool:
        return self.pooled and held_bytes <= _MOST_POOLED_BYTES

    def selects(self, output: str) -> bool:
        return self.criteria.selects(output)

    def can_leave_out(self, outputs: Sequence[str]) -> bool:
        return judged_together(self.criteria).isdisjoint(outputs)

    def compare_all(self, cases: Sequence[Case], criteria: Criteria | None = None) -> list[Report]:
        criteria = criteria or self.criteria
        if self.pooled and len(cases) > 1:
            return _compare_pooled(cases, criteria)
        return [_compare(case, criteria) for case in cases]

    def compare_runs(self, cases: Sequence[Case], leave_out: Sequence[str] = ()) -> list[Report]:
        """One engine against itself. NaNs that stay in place are for the signature to report."""
        exclude = (*self.criteria.exclude, *leave_out)
        criteria = replace(self.criteria, exclude=exclude, equal_nan=True, warn_of_nans=False)
        return self.compare_all(cases, criteria)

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
        self.caveats.update(dict.fromkeys(comparison.caveats))
        self.suggested_contract = self.suggested_contract or comparison.suggested_contract
        return trial


def _compare(case: Case, criteria: Criteria) -> Report:
    reference = collect(case.reference) if case.reference else None
    return compare_collections(
        collect(case.first), collect(case.second), criteria, reference=reference
    )


def _compare_pooled(cases: Sequence[Case], criteria: Criteria) -> list[Report]:
    sides = [
        {
            f"sample {at}:{name}": a
            for at, each in enumerate(side)
            for name, a in (each or {}).items()
        }
        for side in zip(*cases, strict=True)
    ]
    outputs = {name for case in cases for name in (*case.first, *case.second)}
    in_any = _with_globs(criteria, lambda glob: f"*:{escape(glob) if glob in outputs else glob}")
    report = _compare(Case(*sides), in_any)
    rows: dict[str, list[Row]] = {f"sample {at}": [] for at in range(len(cases))}
    for row in report.rows:
        case, _, output = row.name.partition(":")
        rows[case].append(amend(row, name=output, series=None))
    return [amend(report, rows=each) for each in rows.values()]


def mapped(outputs: Arrays, contract: Contract, side: str) -> Arrays:
    """The outputs as the contract's `[[map]]` entries name them. A reference is like a baseline."""
    if not contract.maps:
        return outputs
    run = apply_maps(
        collect(outputs), contract.maps, "candidate" if side == "candidate" else "baseline"
    )
    if run.unreadable:
        raise TwinrunError(run.unreadable[0].message)
    return {tensor.name: tensor.read() for tensor in run.tensors}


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
        fork=any(row.meaning.forks for row in comparison.rows if row.meaning),
        detections=[
            amend(image, name=name if len(images) == 1 else f"{name}:{image.name}")
            for image in images
        ],
    )


def for_output_names(criteria: Criteria) -> Criteria:
    """Let `*:logits`, as written for saved files, fit the output that is named `logits` here.

    Maps are dropped: outputs are mapped as they leave their engine.
    """
    unmapped = replace(criteria, contract=msgspec.structs.replace(criteria.contract, maps=()))
    return _with_globs(unmapped, lambda glob: glob.removeprefix("*:"))


def _with_globs(criteria: Criteria, change: Callable[[str], str]) -> Criteria:
    contract = criteria.contract
    rules = tuple(msgspec.structs.replace(r, match=change(r.match)) for r in contract.rules)
    return replace(
        criteria,
        contract=msgspec.structs.replace(contract, rules=rules),
        include=tuple(map(change, criteria.include)),
        exclude=tuple(map(change, criteria.exclude)),
    )
