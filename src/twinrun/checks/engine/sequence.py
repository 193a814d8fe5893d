"""The order of the checks, and what goes on after an error.

The samples are read once, and each is judged and let go, so memory does not grow with their number.
A few stay in a pool, for the repeat and the batches.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.batches import Batches
from twinrun.checks.engine.driving import Driver, TensorDriver
from twinrun.checks.engine.engines import Engines, Notes
from twinrun.checks.engine.first_pass import FirstPass
from twinrun.checks.engine.next_step import command_line, next_command
from twinrun.checks.engine.pool import SamplePool
from twinrun.checks.engine.prompting import for_answers
from twinrun.checks.engine.request import EngineRequest
from twinrun.checks.engine.signature import SignatureInspector
from twinrun.checks.engine.slots import Single
from twinrun.checks.engine.trials import Case, RepeatNoise, Trials, for_output_names
from twinrun.comparison.metrics.measure import Progress
from twinrun.contract import Criteria
from twinrun.report.document import Report, new_report
from twinrun.report.engine import (
    BaselineCheck,
    BatchCheck,
    Checks,
    EngineFindings,
    RepeatCheck,
    SignatureCheck,
)
from twinrun.runners import RefusedError, UnreachableError
from twinrun.sources.storage import without_secrets

_REPEATS = 4


def check_engine(
    request: EngineRequest, criteria: Criteria, progress: Progress | None = None
) -> Report:
    """Raises TwinrunError for bad usage. Once an engine has been asked, errors are reported."""
    with ExitStack() as closer:
        sequence = _Sequence(request, criteria, closer)
        sequence.run(progress)
        return sequence.report()


class _Sequence:
    def __init__(self, request: EngineRequest, criteria: Criteria, closer: ExitStack) -> None:
        self._request, self._setup = request, request.setup
        self._criteria = criteria = for_answers(criteria) if request.language_model else criteria
        self._notes = Notes()
        self._engines = Engines(request, criteria.contract, self._notes, closer)
        self._trials = Trials(for_output_names(criteria))
        self._pass = FirstPass(request, self._engines, self._trials, self._notes)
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
            candidate = self._engines.open("candidate")
            if self._setup.reference is not None:
                self._engines.open("reference")
        except UnreachableError as error:
            self._notes.errors.append(str(error))
            return
        inspector = SignatureInspector(candidate.signature, request.expected, self._trials.criteria)
        candidate.watch = inspector.watch
        sizes = inspector.batch_sizes(request.batches and sorted(set(request.batches)))
        self._pass.open_inputs()
        pool = self._new_pool(max(_REPEATS, *sizes))
        with self._attempt(""):
            self._pass.run(pool, progress)
        self._checks.baseline = self._pass.baseline_check()
        answered = self._candidate_error is None and bool(self._pass.frames)
        if singles := pool.varied(_REPEATS):
            self._engines.look_for_overflow([single.sample for single in singles])
        if singles and self._is_reachable():
            self._repeat(candidate, singles)
        if singles and self._is_reachable():
            self._batch(candidate, pool, sizes)
        self._checks.signature = inspector.result(finished=answered)

    def report(self) -> Report:
        setup, engines, trials, notes = self._setup, self._engines, self._trials, self._notes
        candidate = engines.describe("candidate")
        assert candidate
        findings = EngineFindings(
            candidate=candidate,
            baseline=engines.describe("baseline") or self._pass.stored_baseline,
            reference=engines.describe("reference"),
            language_model=self._request.language_model,
            expected=self._request.expected,
            inputs=without_secrets(setup.inputs),
            preprocessing=setup.preprocessing,
            frames=self._pass.frames,
            checks=self._checks,
            saved=str(self._request.save) if self._pass.saver.has_saved else None,
        )
        findings.next_command = next_command(self._request, self._criteria, findings)
        notes.caveats += [
            f"--provider-option {key} had no effect" for key in engines.unused_options()
        ]
        return new_report(
            "engine",
            self._criteria,
            engine=findings,
            command_line=tuple(command_line(self._request)),
            candidate=candidate.name,
            baseline=findings.baseline and findings.baseline.name,
            reference=findings.reference and findings.reference.name,
            rows=trials.rows,
            detections=[
                each for trial in self._checks.baseline.trials for each in trial.detections
            ],
            suggested_contract=trials.suggested_contract,
            skipped=notes.skipped,
            errors=[setup.as_given(error) for error in notes.errors],
            warnings=list(dict.fromkeys([*notes.warnings, *trials.warnings])),
            caveats=list(dict.fromkeys([*notes.caveats, *trials.caveats])),
        )

    def _new_pool(self, size: int) -> SamplePool:
        if self._request.language_model:
            return SamplePool(size, lambda _: None, lambda _: None)
        layout = self._setup.batching.layout
        return SamplePool(size, lambda s: layout(s.arrays), lambda s: layout(s.arrays, padded=True))

    def _is_reachable(self) -> bool:
        return not isinstance(self._candidate_error, UnreachableError)

    @contextmanager
    def _attempt(self, doing: str) -> Iterator[None]:
        try:
            yield
        except TwinrunError as error:
            self._notes.errors.append(f"{doing}{error}")
            if isinstance(error, RefusedError | UnreachableError):
                self._candidate_error = error

    def _repeat(self, candidate: Driver, singles: list[Single]) -> None:
        cases: list[Case] = []
        with self._attempt("repeat: "):
            for single in singles:
                cases.append(Case(single.outputs, candidate.alone(single.sample), single.reference))
        trials = []
        with self._attempt("repeat: "):
            for single, comparison in zip(singles, self._trials.compare_runs(cases), strict=False):
                name = f"repeat/{single.sample.name}"
                trials.append(self._trials.record(name, single.sample.index, comparison))
        self._checks.repeat = RepeatCheck(finished=len(trials) == len(singles), trials=trials)

    def _batch(self, candidate: Driver, pool: SamplePool, sizes: dict[int, str | None]) -> None:
        singles, finished = pool.chosen(), False
        if isinstance(candidate, TensorDriver) and not candidate.takes_batches_of(
            singles[0].sample
        ):
            self._checks.batch = BatchCheck(whole_requests=True)
            if max(self._request.batches or [1]) > 1:
                self._notes.errors.append(
                    "--batches cannot be tried: each sample is a whole request. "
                    "Give --batch-axis NAME=AXIS for an input whose batch axis is not the first."
                )
            return
        batches = Batches(candidate, self._trials, singles, RepeatNoise(self._checks.repeat.trials))
        with self._attempt("batch: "):
            batches.run(sizes)
            finished = True
        self._notes.errors += batches.refusals
        left_out = pool.left_out() if max(sizes) > 1 else []
        self._checks.batch = check = batches.result(finished=finished, left_out=left_out)
        if check.only_copies:
            why = "no two distinct inputs have one shape" if left_out else "one distinct input"
            self._notes.warnings.append(
                f"{why}, so the batches were made of copies, which hide mix-ups between slots "
                "and dependence on neighbours. Give several distinct inputs of one shape, "
                "or --batches 1 to leave batching out."
            )
        if self._setup.batching.pad and not any(batch.padded for batch in check.batches):
            self._notes.caveats.append("no batch needed --pad")
        if batches.outputs_ignore_inputs:
            self._notes.warnings.append(
                f"{len(singles)} distinct inputs gave the same outputs, so most faults would not "
                "show. Check the preprocessing and the engine, or give more varied inputs."
            )
