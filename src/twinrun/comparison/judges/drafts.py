"""What every judge starts from: a pair's form, its raw figures, and the faults of either."""

import math
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges import Context
from twinrun.comparison.judges.rescaling import rescale_problem, tolerance_for
from twinrun.comparison.metrics.figures import Metrics, Oddity, Spot
from twinrun.comparison.metrics.measure import Outcome, Task
from twinrun.comparison.pairing import Pair
from twinrun.contract import Criteria, Rule
from twinrun.report.document import amend
from twinrun.report.rows import Broken, Row, Status, Worst
from twinrun.tensors.dtypes import STRING, is_integer
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor

NO_YARDSTICK = (
    "the baseline equals the reference, so there is no yardstick. "
    "Give a reference of higher precision, or limits."
)
_UNMATCHED: tuple[Oddity, ...] = ("baseline_nan", "candidate_nan", "other_infinity")


class Draft:
    """A row that has no status yet. `forgiven` lists the faults that its judge looks past."""

    def __init__(self, pair: Pair, criteria: Criteria, forgiven: Collection[str] = ()) -> None:
        self.pair, self._criteria, self._forgiven = pair, criteria, forgiven
        self._index = criteria.contract.rule_index(pair.name)
        self.rule = criteria.contract.rule_at(self._index)
        self.task: Task | None = None
        """What to measure; None when the elements cannot be lined up."""
        self.metrics: Metrics | None = None
        """Once measured, unless a NaN or an infinity is at fault."""
        self.fields: dict[str, Any] = {}
        self.faults: tuple[Broken, ...] = ()
        """What no tolerance forgives: `shape`, `dtype`, `nan`, `infinity` and `finite`."""
        self.error: str | None = None
        if pair.errors:
            self.error = "\n".join(dict.fromkeys(error.message for error in pair.errors))
        elif pair.baseline and pair.candidate:
            self._line_up(pair.baseline, pair.candidate)

    def _line_up(self, baseline: Tensor, candidate: Tensor) -> None:
        if baseline.shape != candidate.shape:
            self._add_fault("shape")
        any_dtype = self.rule.allow_dtype_change or self._criteria.allow_dtype_change
        any_dtype |= baseline.is_number and candidate.is_number  # 0 and 0.0
        if baseline.dtype != candidate.dtype and not any_dtype:
            self._add_fault("dtype")
        problem = rescale_problem(self.rule, baseline, candidate)
        if baseline.shape == candidate.shape and not problem:
            self.task = Task(baseline, candidate, tolerance_for(self.rule, baseline.dtype))
        elif self.faults or baseline.shape != candidate.shape:
            self.fields["exact_equal"] = False
        else:
            self.error = problem
        if self.error is None and not self.faults:
            self.error = self.pair.reference_problem or self._unlike_reference(baseline)

    def _unlike_reference(self, baseline: Tensor) -> str | None:
        reference = self.pair.reference
        if reference and (reference.dtype == STRING) != (baseline.dtype == STRING):
            return f"the reference holds {reference.dtype}. Give one that holds the same outputs."
        if reference is None or reference.shape == baseline.shape or "shape" in self._forgiven:
            return None
        return (
            f"the reference has shape {list(reference.shape)}, and the baseline "
            f"{list(baseline.shape)}. Give a reference that was made from the same inputs."
        )

    def _add_fault(self, limit: str, count: int | None = None) -> None:
        if limit not in self._forgiven:
            self.faults += (Broken(limit, count),)

    def take(self, outcome: Outcome) -> None:
        """Take the result of measuring `task`."""
        assert self.task
        if isinstance(outcome, UnreadableError):
            self.error = str(outcome)
            return
        faults = self.faults
        forbidden = self.take_oddities({kind: n.total for kind, n in outcome.oddities.items()})
        if self.faults == faults:
            self.metrics = outcome
        # Figures over the finite rest would understate a difference that has no size.
        if unmatched := outcome.oddities and outcome.found(*_UNMATCHED):
            self.fields.update(exact_equal=False, differing=outcome.differing + unmatched.total)
        else:
            self.fields.update(raw_figures(outcome, self.rule, self.task))
        if found := forbidden and outcome.found(*forbidden):
            spot: Spot | None = found.first
        else:
            outside = self.rule.elementwise and outcome.outside
            spot = (outside and outcome.furthest) or outcome.largest
        self.fields["worst"] = spot and worst_at(spot, self.task.baseline.shape)

    def take_oddities(self, counts: Mapping[Oddity, int]) -> tuple[Oddity, ...]:
        """Take the counts of NaNs and infinities. Returns the first kinds that are forbidden."""
        assert self.task
        both = counts.get("both_nan", 0)
        self.fields.update(
            elements=self.task.baseline.size,
            finite=not counts,
            baseline_nans=both + counts.get("baseline_nan", 0),
            candidate_nans=both + counts.get("candidate_nan", 0),
        )
        if not counts:
            return ()
        equal_nan = (self.rule.equal_nan or self._criteria.equal_nan) and not self.rule.finite
        nans: tuple[Oddity, ...] = ("baseline_nan", "candidate_nan")
        forbidden: dict[str, tuple[Oddity, ...]] = {
            "nan": nans if equal_nan else (*nans, "both_nan"),
            "infinity": ("other_infinity",),
            "finite": ("same_infinity",) if self.rule.finite else (),
        }
        first: tuple[Oddity, ...] = ()
        for limit, kinds in forbidden.items():
            if total := sum(counts.get(kind, 0) for kind in kinds):
                self._add_fault(limit, total)
                first = first or kinds
        return first

    def row(
        self,
        judge: str,
        broken: Sequence[Broken] = (),
        *,
        doubt: str | None = None,
        not_judged: str | None = None,
        **fields: Any,
    ) -> Row:
        """The row, given the limits that its judge found broken, or why it could not tell."""
        pair, gate = self.pair, self.rule.gate
        broken = (*self.faults, *broken) if gate else self.faults
        status: Status
        if self.error:
            status, message, broken = "error", self.error, ()
        elif pair.baseline is None or pair.candidate is None:
            lacking = "candidate" if pair.baseline else "baseline"
            status, message = "missing", f"not in the {lacking}"
        elif broken:
            status, message = "differs", None
        elif not_judged or not gate:
            status, message = "not_judged", not_judged or "gate = false"
        elif doubt:
            status, message = "inconclusive", doubt
        else:
            status, message = "identical" if self.fields.get("exact_equal") else "within", None
        # One dict, changed in place: each merge of thirty keys would cost a tenth of the row.
        row = describe(pair)
        row["status"], row["message"], row["broken"] = status, message, broken
        row["judge"], row["rule"], row["kind"] = judge, self._index, self.rule.kind
        row |= self.fields
        row |= fields
        return Row(**row)


def measured_drafts(
    pairs: Sequence[Pair], context: Context, forgiven: Collection[str] = ()
) -> Generator[Draft, None, None]:
    """A draft of each pair, in order, measured element by element where that can be done.

    Threads measure ahead until it ends or is closed, so close it if you work between drafts.
    """
    drafts = [Draft(pair, context.criteria, forgiven) for pair in pairs]
    tasks = [draft.task for draft in drafts if draft.task]
    drafts.reverse()
    with closing(context.measure(tasks, context.progress)) as outcomes:
        while drafts:  # Popped, so that only one draft at a time holds its figures.
            draft = drafts.pop()
            if draft.task:
                draft.take(next(outcomes))
            yield draft


def like_noise(row: Row) -> Row:
    """A failed row, as it stands once two runs of one engine are seen to differ as much."""
    return amend(row, status="inconclusive", message="like the noise between two runs")


def describe(pair: Pair) -> dict[str, Any]:
    """The fields of a row that need no measuring."""
    step, series = pair.place_in_series()
    old, new = pair.baseline, pair.candidate
    notes, is_number = pair.notes, not pair.errors
    for tensor in (old, new):
        if tensor:
            is_number &= tensor.is_number
            if tensor.label and tensor.label not in notes:
                notes += (tensor.label,)
    # A snapshot keeps no order.
    placed = new if old and new and old.format == "snapshot" else old
    # Keys are spelled out: Row finds literal keywords by identity, and built ones by search.
    return {
        "name": pair.name,
        "step": step,
        "series": series,
        "position": placed and placed.position,
        "notes": notes,
        "is_number": is_number,
        "baseline_path": old and old.path,
        "baseline_format": old and old.format,
        "baseline_shape": old and old.shape,
        "baseline_dtype": old and old.dtype,
        "candidate_path": new and new.path,
        "candidate_format": new and new.format,
        "candidate_shape": new and new.shape,
        "candidate_dtype": new and new.dtype,
    }


def raw_figures(metrics: Metrics, rule: Rule, task: Task) -> dict[str, Any]:
    whole = is_integer(task.baseline.dtype) and is_integer(task.candidate.dtype)
    figures: dict[str, Any] = {
        "differing": metrics.differing,
        "exact_equal": not metrics.differing,
        "max_abs": int(metrics.max_abs) if whole and not rule.rescale else float(metrics.max_abs),
        "rmse": metrics.rmse,
        "relative_l2": metrics.relative_l2,
        "outside": metrics.outside,
        "atol_needed": metrics.excess,
    }
    if rule.psnr_min is not None:
        figures["psnr"] = _psnr(figures["rmse"], metrics.peak, rule, task.baseline.dtype)
    if rule.cosine_min is not None:
        figures["cosine"] = metrics.cosine
    return figures


def _psnr(rmse: float, largest_baseline: float, rule: Rule, dtype: str) -> float:
    if rule.rescale:
        peak = rule.rescale.to[1] - rule.rescale.to[0]
    else:
        peak = 255.0 if dtype == "uint8" else largest_baseline
    if not rmse or not peak:
        return -math.inf if rmse else math.inf
    return 20 * (math.log10(peak) - math.log10(rmse))


def worst_at(spot: Spot, shape: tuple[int, ...]) -> Worst:
    rest, old, new = spot.position, spot.baseline, spot.candidate
    index: tuple[int, ...] = ()
    for length in shape[::-1]:
        index, rest = (rest % length, *index), rest // length
    old_text, new_text = _told_apart(old, new)
    return Worst(index, _real(old), _real(new), old_text, new_text)


def _real(value: complex) -> int | float | None:
    if isinstance(value, (float, int)):
        return value
    return float(value) if isinstance(value, np.floating) else None


def _told_apart(baseline: complex, candidate: complex) -> tuple[str, str]:
    """Both values, with four digits or as many more as show the difference."""
    for digits in (".4g", ".6g", ".9g", ".17g"):
        left = str(baseline) if isinstance(baseline, int) else format(baseline, digits)
        right = str(candidate) if isinstance(candidate, int) else format(candidate, digits)
        if left != right:
            break
    return left, right
