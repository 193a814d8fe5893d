"""The one pass over all the samples: each is run alone on every engine, saved and compared."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from twinrun.base.errors import TwinrunError
from twinrun.base.hashing import file_sha256
from twinrun.checks.engine.baseline import OldAgainstNew, named_like
from twinrun.checks.engine.driving import stored_outputs
from twinrun.checks.engine.engines import Engines, Notes
from twinrun.checks.engine.pool import SamplePool
from twinrun.checks.engine.prompting import ANSWER
from twinrun.checks.engine.request import EngineRequest
from twinrun.checks.engine.saving import Saver
from twinrun.checks.engine.slots import Arrays, Single
from twinrun.checks.engine.trials import Case, Trials
from twinrun.comparison.metrics.measure import Progress
from twinrun.report.document import Report
from twinrun.report.engine import BaselineCheck, Engine, Frame
from twinrun.report.evidence import SkippedItem
from twinrun.runners import RefusedError, UnreachableError
from twinrun.runners.inputs import Sample
from twinrun.sources.formats.generations import unpack


class FirstPass:
    """Errors of the baseline are only noted, so that the candidate's own checks can go on."""

    def __init__(
        self, request: EngineRequest, engines: Engines, trials: Trials, notes: Notes
    ) -> None:
        self._setup, self._prompts = request.setup, request.language_model
        self._engines, self._trials, self._notes = engines, trials, notes
        self._check: OldAgainstNew | None = None
        self._waiting: list[tuple[Single, Arrays]] = []
        self._waiting_bytes = 0
        self._baseline_failed = self._finished = self._saw_values = False
        self._file_sha256 = cache(file_sha256)
        self.saver = Saver(request.save, answers=self._prompts)
        self.frames: list[Frame] = []
        self.stored_baseline: Engine | None = None

    def open_inputs(self) -> None:
        """And the baseline: an engine, or the outputs that are stored with the inputs."""
        setup, candidate = self._setup, self._engines.drivers["candidate"]
        self._inputs = inputs = setup.samples(candidate.signature.required_inputs)
        self._skip(inputs.unused, "it is no sample")
        if setup.baseline is not None:
            with self._baseline_step("baseline"):
                self._engines.open("baseline")
                self._check = OldAgainstNew(self._run_baseline, candidate, self._trials)
            if inputs.expected:
                self._skip(inputs.expected, "--baseline takes its place")
                self._notes.caveats.append("the stored output_*.pb were not compared")
        elif inputs.expected:
            self.stored_baseline = Engine(name="the output_*.pb beside each input")
            self._check = OldAgainstNew(_stored, candidate, self._trials)
        elif setup.reference is not None:
            raise TwinrunError("--reference measures by the baseline's own error. Add --baseline.")

    def run(self, pool: SamplePool, progress: Progress | None) -> None:
        try:
            for sample in self._inputs:
                single = self._run_alone(sample)
                comparisons = self._compare(single)
                images = [image for each in comparisons for image in each.detections]
                pool.offer(single, empty=not any(image.objects for image in images))
                if progress:
                    progress(len(self.frames), self._inputs.count or len(self.frames) + 1)
        finally:
            self.saver.finish()
            self._compare_waiting()
        self._finished = True
        if not self._saw_values and not self._notes.errors:
            raise TwinrunError(
                "every output of the candidate was empty, so there was nothing to compare. "
                "Choose inputs for which it returns something."
            )

    def baseline_check(self) -> BaselineCheck:
        if self._check is None:
            return BaselineCheck(finished=not self._baseline_failed)
        return self._check.result(finished=self._finished and not self._baseline_failed)

    def _skip(self, files: Sequence[object], reason: str) -> None:
        self._notes.skipped += [
            SkippedItem(self._setup.as_given(str(f)), reason, None) for f in files
        ]

    @contextmanager
    def _baseline_step(self, doing: str) -> Iterator[None]:
        try:
            yield
        except TwinrunError as error:
            self._notes.errors.append(f"{doing}: {error}")
            self._baseline_failed = True

    def _run_alone(self, sample: Sample) -> Single:
        drivers = self._engines.drivers
        try:
            outputs = drivers["candidate"].alone(sample)
        except (RefusedError, UnreachableError) as error:
            raise type(error)(f"{sample}: {error}") from error
        self.frames.append(self._frame(sample))
        self._saw_values |= self._has_values(outputs)
        self.saver.add("candidate", sample.name, outputs)
        if "reference" not in drivers:
            return Single(sample, outputs)
        try:
            reference = named_like(drivers["reference"].alone(sample), outputs)
        except TwinrunError as error:
            raise TwinrunError(f"reference on {sample}: {error}") from error
        self.saver.add("reference", sample.name, reference)
        return Single(sample, outputs, reference)

    def _has_values(self, outputs: Arrays) -> bool:
        if self._prompts:
            return bool(unpack(outputs[ANSWER]).text)
        return any(array.size and self._trials.selects(name) for name, array in outputs.items())

    def _frame(self, sample: Sample) -> Frame:
        return Frame(
            index=sample.index,
            name=sample.name,
            path=self._setup.as_given(sample.path),
            file_sha256=self._file_sha256(sample.path) if sample.picture_size else None,
            source_time=sample.source_time,
            input_sha256=sample.sha256,
            picture_size=sample.picture_size,
            shapes={} if self._prompts else {name: a.shape for name, a in sample.arrays.items()},
        )

    def _run_baseline(self, single: Single) -> Arrays:
        return named_like(self._engines.drivers["baseline"].alone(single.sample), single.outputs)

    def _compare(self, single: Single) -> list[Report]:
        """Old against new, where there is a baseline. Samples wait if they are to be pooled."""
        old = None
        if self._check and not self._baseline_failed:
            with self._baseline_step(f"baseline on {single.sample}"):
                old = self._check.run_baseline(single)
        if old:
            self.saver.add("baseline", single.sample.name, old)
            self._waiting.append((single, old))
            held = (single.sample.arrays, single.outputs, single.reference or {}, old)
            self._waiting_bytes += sum(array.nbytes for each in held for array in each.values())
            if not self._trials.waits_for_more(self._waiting_bytes):
                return self._compare_waiting()
        # A contract that does not fit the outputs is refused at the first sample, not the last.
        if len(self.frames) == 1 or self._trials.criteria.contract.detections:
            return self._trials.compare_all(
                [Case(single.outputs, single.outputs, single.reference)]
            )
        return []

    def _compare_waiting(self) -> list[Report]:
        runs, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not (runs and self._check):
            return []
        comparisons = self._check.compare(runs)
        for (single, old), comparison in zip(runs, comparisons, strict=True):
            with self._baseline_step(f"baseline on {single.sample}"):
                self._check.record(single, old, comparison)
        return comparisons


def _stored(single: Single) -> Arrays:
    if not (outputs := stored_outputs(single.sample)):
        raise TwinrunError(
            f"{single.sample.path} holds no output_0.pb. Add it, or drop the folder."
        )
    return named_like(outputs, single.outputs, by_place=True)
