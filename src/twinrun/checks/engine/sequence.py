"""The order of the checks, and what goes on after an error.

The frames are read once, and each is judged and let go, so memory does not grow with their number.
A few stay in a pool, for the repeat and the batches.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from twinrun.base.errors import TwinrunError
from twinrun.base.hashing import file_sha256
from twinrun.checks.engine.baseline import OldAgainstNew
from twinrun.checks.engine.batches import Batches
from twinrun.checks.engine.driving import Arrays, Driver
from twinrun.checks.engine.pool import SamplePool, Single
from twinrun.checks.engine.request import EngineRequest
from twinrun.checks.engine.saving import save_outputs
from twinrun.checks.engine.signature import SignatureInspector
from twinrun.checks.engine.trials import RepeatNoise, Trials, for_output_names
from twinrun.comparison.metrics.measure import Progress
from twinrun.contract import Criteria
from twinrun.report.detections import FrameDetections
from twinrun.report.document import Report, new_report
from twinrun.report.engine import (
    BaselineCheck,
    BatchCheck,
    Checks,
    Engine,
    EngineFindings,
    Frame,
    RepeatCheck,
    SignatureCheck,
)
from twinrun.runners import RefusedError, Runner, UnreachableError, engine_name
from twinrun.runners.inputs import Inputs, Sample

_REPEATS = 4


def check_engine(
    request: EngineRequest, criteria: Criteria, progress: Progress | None = None
) -> Report:
    """Raises TwinrunError for bad usage. Once an engine has been asked, errors are reported."""
    with ExitStack() as engines:
        sequence = _Sequence(request, criteria, engines)
        sequence.run(progress)
        return sequence.report()


class _Sequence:
    def __init__(self, request: EngineRequest, criteria: Criteria, engines: ExitStack) -> None:
        self._request = request
        self._setup = request.setup
        self._criteria = criteria
        self._engines = engines
        self._output_criteria = for_output_names(criteria)
        self._trials = Trials(self._output_criteria)
        self._errors: list[str] = []
        self._warnings: list[str] = []
        self._frames: list[Frame] = []
        self._file_hashes: dict[str, str | None] = {}
        self._drivers: dict[str, Driver] = {}
        self._old_against_new: OldAgainstNew | None = None
        self._baseline_failed = False
        self._saw_values = False
        self._saved = False
        self._candidate_error: TwinrunError | None = None
        self._checks = Checks(
            signature=SignatureCheck(finished=False),
            repeat=RepeatCheck(finished=False),
            baseline=BaselineCheck(finished=self._setup.baseline is None),
            batch=BatchCheck(finished=False),
        )

    def run(self, progress: Progress | None) -> None:
        request = self._request
        try:
            runner = self._open("candidate")
        except UnreachableError as error:
            self._errors.append(str(error))
            return
        inspector = SignatureInspector(runner.signature, request.expected, self._output_criteria)
        sizes = inspector.batch_sizes(request.batches and sorted(set(request.batches)))
        candidate = Driver(engine_name(self._setup.candidate), runner, inspector.watch)
        self._drivers["candidate"] = candidate
        inputs = self._setup.samples(candidate.input_names)
        self._open_baseline()
        pool = SamplePool(max(_REPEATS, *sizes))
        self._run_frames(candidate, inputs, pool, progress)
        answered = self._candidate_error is None and bool(self._frames)
        if not self._saw_values and not self._errors:
            self._errors.append(
                "every output of the candidate was empty, so there was nothing to compare. "
                "Choose inputs for which it returns something."
            )
        if pool.chosen() and self._is_reachable():
            self._repeat(candidate, pool.chosen())
        if pool.chosen() and self._is_reachable():
            self._batch(candidate, pool, sizes)
        self._checks.signature = inspector.result(finished=answered)

    def report(self) -> Report:
        request = self._request
        findings = EngineFindings(
            candidate=self._describe("candidate"),
            baseline=None if self._setup.baseline is None else self._describe("baseline"),
            expected=request.expected,
            inputs=str(self._setup.inputs),
            preprocessing=self._setup.preprocessing,
            frames=self._frames,
            checks=self._checks,
            saved=str(request.save) if self._saved else None,
        )
        return new_report(
            "engine",
            self._criteria,
            engine=findings,
            candidate=findings.candidate.name,
            baseline=findings.baseline.name if findings.baseline else None,
            rows=self._trials.rows,
            detections=[
                each for trial in self._checks.baseline.trials for each in trial.detections
            ],
            suggested_contract=self._trials.suggested_contract,
            warnings=[*self._warnings, *self._trials.warnings],
            errors=self._errors,
        )

    def _describe(self, side: str) -> Engine:
        if driver := self._drivers.get(side):
            return driver.describe()
        return Engine(name=engine_name(getattr(self._setup, side)))

    def _open(self, side: str) -> Runner:
        runner = self._setup.open(getattr(self._setup, side))
        self._engines.enter_context(closing(runner))
        self._warnings += [f"{side}: {warning}" for warning in runner.signature.warnings]
        return runner

    def _is_reachable(self) -> bool:
        return not isinstance(self._candidate_error, UnreachableError)

    @contextmanager
    def _baseline_step(self, doing: str) -> Iterator[None]:
        """If the baseline fails, the candidate's own checks can go on."""
        try:
            yield
        except TwinrunError as error:
            self._errors.append(f"{doing}: {error}")
            self._baseline_failed = True

    @contextmanager
    def _attempt(self, doing: str) -> Iterator[None]:
        try:
            yield
        except TwinrunError as error:
            self._errors.append(f"{doing}{error}")
            if isinstance(error, RefusedError | UnreachableError):
                self._candidate_error = error

    def _open_baseline(self) -> None:
        if self._setup.baseline == self._setup.candidate:
            self._warnings.append("the baseline and the candidate are the same engine")
        if self._setup.baseline is not None:
            with self._baseline_step("baseline"):
                driver = Driver(engine_name(self._setup.baseline), self._open("baseline"))
                self._drivers["baseline"] = driver
                self._old_against_new = OldAgainstNew(driver, self._trials)

    def _run_frames(
        self, candidate: Driver, inputs: Inputs, pool: SamplePool, progress: Progress | None
    ) -> None:
        finished = False
        with self._attempt(""):
            for sample in inputs:
                single = Single(sample, _alone(candidate, sample))
                self._frames.append(self._frame(sample))
                self._saw_values |= any(
                    array.size and self._trials.selects(name)
                    for name, array in single.outputs.items()
                )
                self._save("candidate", sample, single.outputs)
                images = self._judge_frame(single)
                pool.offer(single, empty=not any(image.objects for image in images))
                if progress:
                    progress(len(self._frames), inputs.count or len(self._frames) + 1)
            finished = not self._baseline_failed
        if self._old_against_new:
            self._checks.baseline = self._old_against_new.result(finished=finished)

    def _frame(self, sample: Sample) -> Frame:
        if sample.picture_size and sample.path not in self._file_hashes:
            self._file_hashes[sample.path] = file_sha256(sample.path)
        return Frame(
            index=sample.index,
            name=sample.name,
            path=sample.path,
            file_sha256=self._file_hashes.get(sample.path),
            source_time=sample.source_time,
            input_sha256=sample.sha256,
            picture_size=sample.picture_size,
        )

    def _judge_frame(self, single: Single) -> list[FrameDetections]:
        """Old against new, where there is a baseline. Returns the objects that the frame holds."""
        sample, check, old = single.sample, self._old_against_new, None
        if check and not self._baseline_failed:
            with self._baseline_step(f"baseline on {sample.name}"):
                old = check.run_baseline(sample)
        if check and old:
            self._save("baseline", sample, old)
            comparison = self._trials.compare(old, single.outputs)
            with self._baseline_step(f"baseline on {sample.name}"):
                check.record(sample, old, comparison)
            return comparison.detections
        # A contract that does not fit the outputs is refused at the first frame, not the last.
        if len(self._frames) == 1 or self._criteria.contract.detections:
            return self._trials.compare(single.outputs, single.outputs).detections
        return []

    def _save(self, side: str, sample: Sample, outputs: Arrays) -> None:
        if self._request.save:
            save_outputs(self._request.save / side / sample.name, outputs)
            self._saved = True

    def _repeat(self, candidate: Driver, singles: list[Single]) -> None:
        trials = []
        with self._attempt("repeat: "):
            for single in singles[:_REPEATS]:
                sample = single.sample
                comparison = self._trials.compare_runs(single.outputs, candidate.alone(sample))
                name = f"repeat/{sample.name}"
                trials.append(self._trials.record(name, sample.index, comparison))
        finished = len(trials) == len(singles[:_REPEATS])
        self._checks.repeat = RepeatCheck(finished=finished, trials=trials)

    def _batch(self, candidate: Driver, pool: SamplePool, sizes: dict[int, str | None]) -> None:
        singles, finished = pool.chosen(), False
        noise = RepeatNoise(self._checks.repeat.trials)
        batches = Batches(candidate, self._trials, singles, noise)
        with self._attempt("batch: "):
            batches.run(sizes)
            finished = True
        self._errors += batches.refusals
        self._checks.batch = batches.result(finished=finished)
        if self._checks.batch.only_copies:
            why = "no two distinct inputs have one shape" if pool.mixed else "one distinct input"
            self._warnings.append(
                f"{why}, so the batches were made of copies, which hide mix-ups between slots "
                "and dependence on neighbours. Give several distinct inputs of one shape, "
                "or --batches 1 to leave batching out."
            )
        if batches.outputs_ignore_inputs:
            self._warnings.append(
                f"{len(singles)} distinct inputs gave the same outputs, so most faults would not "
                "show. Check the preprocessing and the engine, or give more varied inputs."
            )


def _alone(candidate: Driver, sample: Sample) -> Arrays:
    try:
        return candidate.alone(sample)
    except (RefusedError, UnreachableError) as error:
        raise type(error)(f"{sample.name}: {error}") from error
