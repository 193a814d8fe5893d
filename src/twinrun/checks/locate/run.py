"""Locating between two engines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.trials import Case, Trials, for_output_names, mapped
from twinrun.checks.locate.builds import Build
from twinrun.checks.locate.causes import shown_op
from twinrun.checks.locate.ends import pair_names, require_includes
from twinrun.checks.locate.errors import relative_error
from twinrun.checks.locate.findings import SampleTally, output_error
from twinrun.checks.locate.next_step import next_command
from twinrun.checks.locate.recording import Recordable, Recording
from twinrun.checks.locate.saving import require_empty
from twinrun.checks.locate.store import Spill, TensorStore
from twinrun.contract import Contract, Criteria
from twinrun.report.document import Report, new_report
from twinrun.report.locate import LayerOp
from twinrun.runners import Runner, engine_name
from twinrun.runners.feeding import fit_inputs
from twinrun.runners.guard import one_line
from twinrun.runners.inputs import Inputs, Sample
from twinrun.runners.setup import EngineSetup
from twinrun.tensors.dtypes import Array

Progress = Callable[[int, int], None]


class PlainRuns:
    """One engine's outputs for every sample, kept on disk so that the engine can be let go."""

    def __init__(self, setup: EngineSetup, runner: Runner, spill: Spill) -> None:
        self.signature = runner.signature
        self._setup, self._spill = setup, spill
        self.outputs: dict[int, TensorStore] = {}
        self.varies_on: Sample | None = None

    def feed(self, sample: Sample) -> Mapping[str, Array]:
        return fit_inputs(sample.arrays, self.signature, cast=self._setup.cast_inputs)

    def run(self, runner: Runner, samples: Inputs, *, twice: bool = False) -> None:
        for sample in samples:
            outputs = runner.run(self.feed(sample))
            for name, array in outputs.items():
                if array.dtype == object and not all(
                    isinstance(each, str | bytes) for each in array.flat
                ):
                    raise TwinrunError(
                        f"the output '{name}' is a sequence or a map, and layers end in tensors. "
                        "Compare the outputs with twinrun engine."
                    )
            if (
                twice
                and not self.varies_on
                and output_error(outputs, runner.run(self.feed(sample)))
            ):
                self.varies_on = sample
            kept = self.outputs[sample.index] = TensorStore(self._spill)
            for name, array in outputs.items():
                kept.add(name, array)


def locate_engines(
    setup: EngineSetup,
    criteria: Criteria,
    *,
    save: Path | None,
    max_memory: int,
    sensitivity: bool = False,
    progress: Progress | None = None,
) -> Report:
    assert setup.baseline is not None
    builds = (
        Build.of(setup, setup.baseline, "baseline"),
        Build.of(setup, setup.candidate, "candidate"),
    )
    if save:
        require_empty(save)
    selecting = for_output_names(criteria)
    with closing(Spill(0)) as disk:
        samples, runs = _run_plainly(setup, builds, disk)
        require_includes(selecting, {name for each in runs[0].outputs.values() for name in each})
        fields: dict[str, Any] = {
            "baseline": builds[0].name,
            "candidate": builds[1].name,
            "reference": None if setup.reference is None else engine_name(setup.reference),
            "warnings": [*dict.fromkeys(each for run in runs for each in run.signature.warnings)],
        }
        if builds[0].spec == builds[1].spec:
            fields["warnings"].insert(
                0, f"{builds[0].name} is compared with itself, which proves nothing"
            )
        baseline = _open(builds[0], runs[0])
        frames: dict[str, int] = {}

        def search(candidate: Build, *, weigh: bool) -> SampleTally:
            tally = SampleTally(save, selecting.selects)
            sides = [*zip((baseline, _open(candidate, runs[1])), builds, runs, strict=False)]
            for done, sample in enumerate(samples):
                if progress:
                    progress(done, len(runs[0].outputs))
                frames[sample.name] = sample.index
                with _recorded(sides, sample, max_memory) as (ours, theirs):
                    plain = runs[0].outputs[sample.index], runs[1].outputs[sample.index]
                    tally.add(sample.name, ours, theirs, plain)
            if weigh and tally.outcome in ("rounding", "doubtful"):
                worst = next(each for each in samples if each.name == tally.worst_sample)
                with _recorded(sides, worst, max_memory) as (ours, theirs):
                    tally.weigh(ours, theirs)
            return tally

        def varying_op(sample: Sample) -> LayerOp | None:
            with _recorded([(baseline, builds[0], runs[0])] * 2, sample, max_memory) as twice:
                return _varying_op(*twice)

        if sample := runs[0].varies_on:
            op = varying_op(sample)
            report = SampleTally().report(criteria, baseline_repeats=False, varying_op=op, **fields)
        else:
            if criteria.contract.has_limits or setup.reference is not None:
                fields["outputs"] = _judge_outputs(samples, runs, criteria)
                sensitivity |= fields["outputs"].verdict == "fail"
            tally = search(builds[1], weigh=sensitivity)
            if tally.outcome == "hidden_by_recording" and builds[1].kind == "onnx":
                with suppress(TwinrunError), _optimised(builds[1]) as optimised:
                    tally, fields["optimised"] = search(optimised, weigh=sensitivity), True
            # The runtime may drop a random op, such as a Dropout, that recording then runs.
            op = varying_op(next(iter(samples))) if tally.doubts_baseline else None
            report = tally.report(criteria, baseline_repeats=not op, varying_op=op, **fields)
    assert report.locate is not None
    report.locate.next_command = next_command(setup, criteria, report.locate, frames)
    return report


def _run_plainly(
    setup: EngineSetup, builds: tuple[Build, Build], disk: Spill
) -> tuple[Inputs, list[PlainRuns]]:
    """The baseline's, the candidate's, and those of the reference if there is one."""
    openers: list[Callable[[], Runner]] = [build.open_runner for build in builds]
    if (reference := setup.reference) is not None:
        openers.append(lambda: setup.open(reference))
    runs: list[PlainRuns] = []
    for open_runner in openers:
        with closing(open_runner()) as runner:
            if not runs:
                samples = setup.samples(runner.signature.required_inputs)
            runs.append(PlainRuns(setup, runner, disk))
            runs[-1].run(runner, samples, twice=len(runs) == 1)
    return samples, runs


@contextmanager
def _as_refusal(build: Build) -> Iterator[None]:
    try:
        yield
    except TwinrunError:
        raise
    except Exception as error:
        raise TwinrunError(
            f"cannot look inside {build.name}: {one_line(error).removesuffix('.')}. "
            "Compare its outputs with twinrun engine."
        ) from error


def _open(build: Build, runs: PlainRuns) -> Recordable:
    with _as_refusal(build):
        return build.open_recordable(runs.signature)


@contextmanager
def _recorded(
    sides: Sequence[tuple[Recordable, Build, PlainRuns]], sample: Sample, max_memory: int
) -> Iterator[list[Recording]]:
    recordings = []
    with closing(Spill(max_memory)) as spill:
        for recordable, build, runs in sides:
            with _as_refusal(build):
                recordings.append(recordable.record(runs.feed(sample), TensorStore(spill)))
        yield recordings


@contextmanager
def _optimised(build: Build) -> Iterator[Build]:
    from twinrun.checks.locate.graphs.onnx_runtime import write_optimised

    with TemporaryDirectory() as folder:
        path = Path(folder, "optimised.onnx")
        with _as_refusal(build):
            write_optimised(build.path, build.device, build.setup.provider_options, path)
        yield replace(build, path=path)


def _varying_op(first: Recording, second: Recording) -> LayerOp | None:
    for op in first.ops:
        keys = (key for key in op.outputs if key in first.values and key in second.values)
        if any(relative_error(second.values[key], first.values[key]) for key in keys):
            return shown_op(op)
    return None


def _judge_outputs(samples: Inputs, runs: list[PlainRuns], criteria: Criteria) -> Report:
    """By the user's limits, judges and reference. Builds may differ in their outputs' types."""
    trials = Trials(replace(for_output_names(criteria), allow_dtype_change=True))
    detections = []
    for cases in _cases(samples, runs, criteria.contract, trials):
        for (name, index), comparison in zip(
            cases, trials.compare_all([*cases.values()]), strict=True
        ):
            detections += trials.record(name, index, comparison).detections
    notes = {"warnings": list(trials.warnings), "caveats": list(trials.caveats)}
    return new_report("compare", criteria, rows=trials.rows, detections=detections, **notes)


def _cases(
    samples: Inputs, runs: list[PlainRuns], contract: Contract, trials: Trials
) -> Iterator[dict[tuple[str, int], Case]]:
    """By each sample's name and number, in the groups that are judged together."""
    cases: dict[tuple[str, int], Case] = {}
    held = 0
    for sample in samples:
        baseline, *others = (
            mapped(dict(run.outputs[sample.index]), contract, side)
            for run, side in zip(runs, ("baseline", "candidate", "reference"), strict=False)
        )
        renamed = (
            {name: outputs[other] for name, other in pair_names(baseline, outputs).items()}
            for outputs in others
        )
        cases[sample.name, sample.index] = Case(baseline, *renamed)
        held += sum(array.nbytes for each in (baseline, *others) for array in each.values())
        if not trials.waits_for_more(held):
            yield cases
            cases, held = {}, 0
    yield cases
