"""Measuring, for each row, every launch of a job against every other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.checks.noise.contrast import Contrast, contrast_of
from twinrun.checks.noise.gaps import Evidence, Gaps
from twinrun.checks.noise.rounding import rounding_step
from twinrun.comparison.judges import Context
from twinrun.comparison.judges.rescaling import tolerance_for
from twinrun.comparison.metrics.figures import Metrics
from twinrun.comparison.metrics.measure import Outcome, Task
from twinrun.comparison.pairing import Pair
from twinrun.tensors.tensor import Collection, Tensor


class Trouble(NamedTuple):
    """Why a launch says nothing about a row's noise."""

    status: Literal["error", "inconclusive"]
    message: str


@dataclass
class RowLaunches:
    """One row in several launches, which are numbered from 0, the baseline."""

    name: str
    tensors: dict[int, Tensor]
    """The launches that can be used."""
    troubles: list[Trouble] = field(default_factory=list)
    metrics: dict[tuple[int, int], Metrics] = field(default_factory=dict)
    scale: float = 1.0
    """The factor of the rule's `rescale`, which the metrics include."""

    def add(self, number: int, label: str, pair: Pair | None) -> None:
        """Take the tensor that `pair` sets against the baseline's, if it is of the same form."""
        baseline, tensor = self.tensors[0], pair.candidate if pair else None
        if pair and pair.errors:
            problem = pair.errors[0].message
        elif tensor is None:
            problem = f"not in {label}"
        elif tensor.shape != baseline.shape:
            problem = f"{label} has shape {list(tensor.shape)}, not {list(baseline.shape)}"
        elif tensor.dtype != baseline.dtype and not (tensor.is_number and baseline.is_number):
            problem = f"{label} has dtype {tensor.dtype}, not {baseline.dtype}"
        else:
            self.tensors[number] = tensor
            return
        self.troubles.append(Trouble("error", problem))

    def record(self, first: int, second: int, label: str, outcome: Outcome) -> None:
        """Pairs come in order, so a bad launch is the second of a pair with the baseline."""
        if first not in self.tensors or second not in self.tensors:
            return
        if isinstance(outcome, UnreadableError):
            trouble = Trouble("error", str(outcome))
        elif outcome.found("baseline_nan", "candidate_nan", "other_infinity"):
            trouble = Trouble(
                "inconclusive", f"NaNs or infinities come and go between launches, as in {label}"
            )
        elif not math.isfinite(_l2(outcome) + outcome.max_abs):
            trouble = Trouble("inconclusive", f"{label} differs by more than float64 can hold")
        else:
            self.metrics[first, second] = outcome
            return
        self.troubles.append(trouble)
        del self.tensors[second]

    @property
    def with_baseline(self) -> Metrics:
        """The baseline against its last usable launch."""
        return self.metrics[0, max(self.tensors)]

    def evidence(self) -> Evidence:
        baseline, metrics, gaps = self.tensors[0], self.with_baseline, self._gaps()
        signal = metrics.baseline_norm
        contrast = contrast_of(baseline, Contrast(signal, metrics.peak), gaps.l2.max(), self.scale)
        worst = self.scale * abs(metrics.largest.baseline) if metrics.largest else math.inf
        step = rounding_step(baseline, min(worst, contrast.peak), self.scale)
        return Evidence(gaps, metrics.count, baseline.dtype, signal, contrast.norm, step)

    def _gaps(self) -> Gaps:
        matrices = np.zeros((3, len(self.tensors), len(self.tensors)))
        for (i, first), (j, second) in combinations(enumerate(self.tensors), 2):
            found = self.metrics[first, second]
            matrices[:, i, j] = matrices[:, j, i] = _l2(found), found.max_abs, found.differing
        return Gaps(*matrices)


def measure_launches(
    rows: Sequence[RowLaunches],
    labels: Sequence[str],
    context: Context,
) -> None:
    """Fill in the rows' metrics, on the scale of each row's rule."""
    places: list[tuple[RowLaunches, int, int]] = []
    tasks: list[Task] = []
    for row in rows:
        rule = context.criteria.contract.rule_for(row.name)
        tolerance = tolerance_for(rule, row.tensors[0].dtype)
        row.scale = tolerance.scale
        for first, second in combinations(row.tensors, 2):
            places.append((row, first, second))
            tasks.append(Task(row.tensors[first], row.tensors[second], tolerance))
    outcomes = list(context.measure(tasks, context.progress))
    for (row, first, second), outcome in zip(places, outcomes, strict=True):
        row.record(first, second, labels[second], outcome)


def is_same_run(one: Collection, other: Collection) -> bool:
    files = [{run.identity(path) for path in run.files} for run in (one, other)]
    return files[0] == files[1] and bool(files[0])


def _l2(metrics: Metrics) -> float:
    return metrics.rmse * math.sqrt(metrics.count)
