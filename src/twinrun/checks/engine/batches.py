"""Batch against single, and the experiments that say what a difference depends on."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from typing import get_args

import numpy as np

from twinrun.checks.engine.driving import Driver, TensorDriver
from twinrun.checks.engine.signature import count_not_finite
from twinrun.checks.engine.slots import Arrays, Single, SlotOutputs
from twinrun.checks.engine.trials import Case, RepeatNoise, Trials, as_trial
from twinrun.report.engine import Batch, BatchCause, BatchCheck, Dependence, Trial
from twinrun.runners import RefusedError, UnreachableError

_MUCH_NEARER = 100
_MOST_FAILED_SEARCHES = 4
_NOTHING, _WITHIN_LIMITS, _UNJUDGED, _FAILS = range(4)


class Batches:
    """Keeps what it has found so far, so that an error loses nothing."""

    def __init__(
        self, driver: Driver, trials: Trials, pool: Sequence[Single], noise: RepeatNoise
    ) -> None:
        self._driver = driver
        self._trials = trials
        self._pool = pool
        self._noise = noise
        self._constants = _constant_outputs(pool)
        self._batches: list[Batch] = []
        self._unbatched: dict[str, None] = {}
        self._depends_on: list[Dependence] = []
        self._waiting: list[tuple[Batch, SlotOutputs]] = []
        self._suspect: tuple[Batch, SlotOutputs] | None = None
        self.refusals: list[str] = []

    def run(self, sizes: Mapping[int, str | None]) -> None:
        for size, problem in sizes.items():
            frames = [member.sample.index for member in self._members(size)]
            batch = Batch(size=size, frames=frames, not_run=problem)
            self._batches.append(batch)
            try:
                if not problem:
                    self._try(batch)
                if not self._trials.pooled:
                    self._judge_waiting()
            except RefusedError as error:
                batch.not_run = "refused by the engine"
                self.refusals.append(f"batch {size}: {error}")
            except UnreachableError:
                batch.not_run = "the server did not answer"
                self._judge_waiting()
                raise
        self._judge_waiting()
        # A server forms its own batches from the requests, so no experiment can be set up there.
        if self._suspect and isinstance(self._driver, TensorDriver):
            self._depends_on = self._diagnose(*self._suspect)

    def result(self, *, finished: bool, left_out: list[int]) -> BatchCheck:
        return BatchCheck(
            finished=finished,
            batches=self._batches,
            depends_on=self._depends_on,
            unbatched=list(self._unbatched),
            left_out=left_out,
        )

    @property
    def outputs_ignore_inputs(self) -> bool:
        """Distinct inputs gave the same outputs, so swapping them would change nothing."""
        selected = set(filter(self._trials.selects, self._pool[0].outputs))
        return bool(selected) and selected <= self._constants

    def _members(self, size: int) -> list[Single]:
        return list(islice(cycle(self._pool), size))

    def _send(self, members: Sequence[Single], beside: Sequence[Single] = ()) -> SlotOutputs:
        return self._driver.together(members, self._constants, beside)

    def _experiment(
        self, subject: Single, slots: SlotOutputs, first: Arrays, second: Arrays
    ) -> Trial:
        """A trial that only informs the diagnosis, and leaves no rows in the report."""
        (report,) = self._trials.compare_runs([Case(first, second, subject.reference)], slots.uncut)
        return as_trial("", subject.sample.index, report)

    def _try(self, batch: Batch) -> None:
        slots = self._send(self._members(batch.size))
        batch.padded = slots.padded
        selected = [name for name in slots.outputs[0] if self._trials.selects(name)]
        batch.shapes = {name: array.shape for name, array in slots.response.items()}
        batch.finite = not any(
            count_not_finite(each[name]) for each in slots.outputs for name in selected
        )
        batch.faults = [fault for name, fault in slots.faults.items() if name in selected]
        self._unbatched.update({name: None for name in slots.unbatched if name in selected})
        if not set(selected) <= set(slots.uncut) and self._trials.can_leave_out(slots.uncut):
            self._waiting.append((batch, slots))

    def _judge_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        cases = [
            Case(member.outputs, outputs, member.reference)
            for batch, slots in waiting
            for member, outputs in zip(self._members(batch.size), slots.outputs, strict=True)
        ]
        uncut = [name for _, slots in waiting for name in slots.uncut]
        comparisons = iter(self._trials.compare_runs(cases, uncut))
        for batch, slots in waiting:
            for slot, member in enumerate(self._members(batch.size)):
                name = f"batch_{batch.size}/slot_{slot}/{member.sample.name}"
                trial = self._trials.record(
                    name, member.sample.index, next(comparisons), self._noise
                )
                batch.slots.append(trial)
            self._find_swaps(batch, slots)
            worst = max(map(_severity, batch.slots))
            so_far = max(map(_severity, self._suspect[0].slots)) if self._suspect else None
            if worst[0] > _NOTHING and (so_far is None or worst > so_far):
                self._suspect = batch, slots

    def _find_swaps(self, batch: Batch, slots: SlotOutputs) -> None:
        """Mark the slots that hold the result of another sample of the batch."""
        failed_searches = 0
        for trial, outputs in zip(batch.slots, slots.outputs, strict=True):
            if _concern(trial) < _UNJUDGED or failed_searches == _MOST_FAILED_SEARCHES:
                continue
            for other in self._pool[: batch.size]:
                frame = other.sample.index
                if frame != trial.frame and _is_better_fit(
                    self._experiment(other, slots, other.outputs, outputs), trial
                ):
                    trial.holds_frame = frame
                    break
            else:
                failed_searches += 1

    def _diagnose(self, batch: Batch, mixed: SlotOutputs) -> list[Dependence]:
        worst: dict[BatchCause, Trial] = {}
        for cause, trial in self._experiments(batch, mixed):
            moved = not trial.exact_equal and not self._noise.explains(trial)
            if moved and (cause not in worst or _severity(trial) > _severity(worst[cause])):
                worst[cause] = trial
        # A failure is explained by what fails. If it is a sum of small parts, by all of them.
        causes = [cause for cause in worst if _concern(worst[cause]) == _FAILS] or list(worst)
        if "chance" in causes:  # Then no other experiment can be trusted.
            causes = ["chance"]
        return [
            Dependence(cause=c, size=batch.size, frame=worst[c].frame, max_abs=worst[c].largest)
            for c in sorted(causes, key=get_args(BatchCause).index)
        ]

    def _experiments(self, batch: Batch, mixed: SlotOutputs) -> Iterator[tuple[BatchCause, Trial]]:
        """Change one thing at a time, for the samples that moved most.

        Two samples, because the one that sets a batch's scale does not feel its neighbours.
        """
        members = self._members(batch.size)
        ranked = sorted(range(batch.size), key=lambda i: _severity(batch.slots[i]), reverse=True)
        others = [slot for slot in ranked if members[slot] is not members[ranked[0]]]
        again = self._send(members).outputs
        for slot in (ranked[0], *others[:1]):
            subject, result = members[slot], mixed.outputs[slot]
            experiment = partial(self._experiment, subject, mixed)
            yield "chance", experiment(result, again[slot])
            yield "chance", experiment(subject.outputs, self._driver.alone(subject.sample))
            copies = self._send([subject] * batch.size).outputs
            # If any slot of the copies agrees with the sample alone, the size is not to blame.
            yield "batch_size", min((experiment(subject.outputs, c) for c in copies), key=_severity)
            yield "slot", max((experiment(copies[0], copy) for copy in copies), key=_severity)
            if mixed.padded:
                padded = self._send([subject] * batch.size, beside=members).outputs
                yield "padding", experiment(copies[slot], padded[slot])
                copies = padded
            swapped = batch.slots[slot].holds_frame is not None
            yield "swapped_slots" if swapped else "neighbours", experiment(copies[slot], result)


def _concern(trial: Trial) -> int:
    """How much a difference calls for an explanation."""
    if trial.verdict == "fail":
        return _FAILS
    if trial.exact_equal or trial.within_noise or trial.verdict == "error":
        return _NOTHING
    return _WITHIN_LIMITS if trial.verdict == "pass" else _UNJUDGED


def _severity(trial: Trial) -> tuple[int, bool, float]:
    return _concern(trial), trial.holds_frame is not None, trial.largest or 0


def _is_better_fit(other: Trial, own: Trial) -> bool:
    if other.exact_equal:
        return True
    if other.detections:
        seen = any(image.objects for image in other.detections)
        changed = [any(image.changed for image in each.detections) for each in (other, own)]
        return seen and changed == [False, True]
    nearer = other.largest is not None and _MUCH_NEARER * other.largest < (own.largest or 0)
    return nearer or (own.verdict == "fail" and other.verdict == "pass")


def _constant_outputs(pool: Sequence[Single]) -> set[str]:
    """Outputs that several distinct inputs leave unchanged, such as anchors."""
    first, *others = (single.outputs for single in pool)
    return {
        name
        for name, array in first.items()
        if others and all(name in other and np.array_equal(array, other[name]) for other in others)
    }
