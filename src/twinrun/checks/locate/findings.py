"""Summing up the samples into one answer."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from twinrun.checks.locate.causes import LayerSides
from twinrun.checks.locate.ends import pair_names
from twinrun.checks.locate.errors import finite_or_none, relative_error
from twinrun.checks.locate.families import family
from twinrun.checks.locate.recording import OpRole, Recording, ReplayError
from twinrun.checks.locate.rounding import unit_of
from twinrun.checks.locate.sample import MOST_FAULTS, SampleResult, judge_sample
from twinrun.checks.locate.saving import require_empty, save_layer
from twinrun.checks.locate.scoring import HARMLESS
from twinrun.contract import Criteria
from twinrun.report.document import Report, amend, new_report
from twinrun.report.locate import BuildSide, Fault, LayerOp, LocateFindings, LocateOutcome
from twinrun.tensors.dtypes import Array, dtype_name

Outputs = Mapping[str, Array]
Route = tuple[int, int]
"""For each build, a hash of the ops that it ran."""

_NAMED_SAMPLES = 8
_GRAVITY = {"identical": 0, "rounding": 0, "unchecked": 1, "doubtful": 2, "blamed": 3}
_FULL_PRECISION_ERROR = 1e-5
"""What a whole float32 model may lose through rounding alone."""


@dataclass
class _KnownFault:
    fault: Fault
    span: set[str]
    """The tensors that its layer computes in the candidate."""
    route: Route


class SampleTally:
    """Keeps the worst sample's layers and each fault once, so it does not grow with the samples."""

    def __init__(
        self, save: Path | None = None, wanted: Callable[[str], bool] = lambda name: True
    ) -> None:
        if save:
            require_empty(save)
        self._save, self._wanted = save, wanted
        self._count = 0
        self._worst: tuple[str, SampleResult] = "", SampleResult()
        self._faults: list[_KnownFault] = []
        self._clean: list[str] = []
        self._clean_routes: set[Route] = set()
        self._output_error = 0.0
        self._changed: dict[BuildSide, float] = {}
        self._unseen: dict[str, None] = {}
        self._gaps: dict[str, None] = {}
        self._too_little = self._hidden = self._any_values = False

    def add(
        self,
        sample: str,
        baseline: Recording,
        candidate: Recording,
        plain: tuple[Outputs, Outputs] | None = None,
    ) -> None:
        """`plain` holds each build's outputs from a run that was not recorded."""
        result = judge_sample(baseline, candidate, self._wanted)
        route = _route(baseline), _route(candidate)
        for fault, sides in result.faults:
            self._note(fault, sides, sample, route)
        if not result.faults:
            self._clean = [*self._clean, sample][:_NAMED_SAMPLES]
            self._clean_routes.add(route)
        result.faults = []  # They lead to the recordings.
        if not self._count or _gravity(result) > _gravity(self._worst[1]):
            self._worst = sample, result
        self._count += 1
        self._too_little |= result.too_little_paired
        self._any_values |= result.any_values
        self._unseen |= dict.fromkeys([*baseline.unseen, *candidate.unseen])
        self._gaps |= dict.fromkeys(result.gaps)
        error = result.output_error
        if plain:
            error = self._check_recording(plain, (baseline, candidate), error)
        self._output_error = error if math.isnan(error) else max(self._output_error, error)

    def _note(self, fault: Fault, sides: LayerSides | None, sample: str, route: Route) -> None:
        """Samples may pair differently, so faults that share an op are one. The surest is kept."""
        span = sides.work if sides else {fault.layer.name}
        known = next((each for each in self._faults if not each.span.isdisjoint(span)), None)
        if known is None:
            self._faults.append(known := _KnownFault(fault, span, route))
        elif not known.fault.saved and _surety(fault, span) > _surety(known.fault, known.span):
            fault.samples, fault.sample_count = known.fault.samples, known.fault.sample_count
            known.fault, known.span, known.route = fault, span, route
        known.fault.sample_count += 1
        known.fault.samples = [*known.fault.samples, sample][:_NAMED_SAMPLES]
        if self._save and sides and known.fault is fault:
            number = 1 + sum(bool(each.fault.saved) for each in self._faults)
            with suppress(ReplayError):
                fault.saved = save_layer(sides, self._save / f"layer_{number}")

    @property
    def worst_sample(self) -> str:
        return self._worst[0]

    @property
    def doubts_baseline(self) -> bool:
        """Recording moved the baseline about as far as the builds differ, and found a fault."""
        return bool(self._faults) and self._changed.get("baseline", 0) > self._output_error / 2

    def weigh(self, baseline: Recording, candidate: Recording) -> None:
        """Find the layers that cost most at the output, from new recordings of the worst sample."""
        weighed = judge_sample(baseline, candidate, self._wanted, weigh=True)
        self._worst[1].costliest = weighed.costliest

    def changed(self, side: BuildSide, error: float) -> None:
        """Note that recording moved a side's output."""
        if error:
            self._changed[side] = max(self._changed.get(side, 0), error)

    def gap(self, sentence: str) -> None:
        """Note something that is missing altogether, and so forbids a pass."""
        self._gaps[sentence] = None

    def note_output(self, error: float) -> None:
        """Count an output that no recording holds."""
        self._output_error = max(self._output_error, error)

    def _check_recording(
        self, plain: tuple[Outputs, Outputs], recordings: tuple[Recording, Recording], seen: float
    ) -> float:
        """Returns the output's real error. `seen` is the one that the layers account for."""
        sides: tuple[BuildSide, BuildSide] = "baseline", "candidate"
        for side, outputs, recording in zip(sides, plain, recordings, strict=True):
            recorded = {name: recording.values[key] for name, key in recording.outputs.items()}
            self.changed(side, output_error(outputs, recorded))
        error = output_error(*plain, self._wanted)
        unit = max(unit_of(dtype_name(each.dtype)) for side in plain for each in side.values())
        self._hidden |= error > max(HARMLESS * max(seen, unit), _FULL_PRECISION_ERROR)
        return error

    @property
    def outcome(self) -> LocateOutcome:
        layers = {layer.status for layer in self._worst[1].layers}
        if "blamed" in layers:
            return "blamed"
        if self._too_little:
            return "too_little_paired"
        if "doubtful" in layers:
            return "doubtful"
        if self._hidden:
            return "hidden_by_recording"
        if self._gaps or not self._any_values or "unchecked" in layers:
            return "unchecked"
        return "rounding" if self._output_error or self._worst[1].first_difference else "identical"

    def report(
        self,
        criteria: Criteria,
        *,
        baseline_repeats: bool = True,
        varying_op: LayerOp | None = None,
        optimised: bool = False,
        outputs: Report | None = None,
        **fields: Any,
    ) -> Report:
        """`outputs` is the comparison of the two builds' outputs, if limits were given."""
        sample, worst = self._worst
        if worst.layers and not self._any_values:
            self.gap("Every output is empty, which proves nothing. Check the inputs.")
        faults = self._ordered_faults() if baseline_repeats else []
        findings = LocateFindings(
            outcome=self.outcome if baseline_repeats else "baseline_varies",
            samples=self._count,
            sample=sample,
            output_error=finite_or_none(self._output_error),
            paired=worst.paired,
            baseline_tensors=worst.baseline_tensors,
            candidate_tensors=worst.candidate_tensors,
            faults=faults[:MOST_FAULTS],
            more_faults=max(worst.more_faults, len(faults) - MOST_FAULTS),
            clean_samples=self._clean,
            smallest_visible={name: median(each) for name, each in worst.visible.items()},
            costliest=worst.costliest,
            recording_changed={side: finite_or_none(each) for side, each in self._changed.items()},
            varying_op=varying_op,
            optimised=optimised,
            unseen=list(self._unseen),
            gaps=list(self._gaps),
        )
        first = worst.first_difference
        for fault in faults:
            if first and first.tensor in (fault.layer.name, fault.place.tensor):
                first = fault.place
        fields |= {
            "locate": findings,
            "layers": worst.layers,
            "first_difference": first,
            "first_divergence": faults[0].place if findings.outcome == "blamed" else None,
        }
        if outputs is None:
            return new_report("locate", criteria, **fields)
        for name in ("warnings", "caveats", "errors"):
            fields[name] = [*dict.fromkeys([*fields.get(name, ()), *getattr(outputs, name)])]
        return amend(outputs, command="locate", **fields)

    def _ordered_faults(self) -> list[Fault]:
        for known in self._faults:
            # One build ran as it did on a clean sample, and the other did not.
            parted = known.route not in self._clean_routes and any(
                known.route[0] == ours or known.route[1] == theirs
                for ours, theirs in self._clean_routes
            )
            if parted and known.fault.place.cause in ("operation", "weights"):
                known.fault.place.cause = "control_flow"
        order = {layer.name: index for index, layer in enumerate(self._worst[1].layers)}

        def rank(known: _KnownFault) -> tuple[bool, float]:
            places = (order[key] for key in (known.fault.layer.name, *known.span) if key in order)
            return known.fault.layer.status != "blamed", min(places, default=math.inf)

        return [known.fault for known in sorted(self._faults, key=rank)]


def _surety(fault: Fault, span: set[str]) -> tuple[int, int]:
    return _GRAVITY[fault.layer.status], -len(span)


def output_error(
    baseline: Outputs, candidate: Outputs, wanted: Callable[[str], bool] = lambda name: True
) -> float:
    names = pair_names(baseline, candidate)
    errors = (
        relative_error(candidate[names[name]], baseline[name]) for name in filter(wanted, names)
    )
    return max(errors, default=math.nan)


def _route(build: Recording) -> int:
    computing = (op for op in build.ops if op.role is OpRole.COMPUTE)
    return hash(frozenset((family(op), op.node, op.module, op.line) for op in computing))


def _gravity(result: SampleResult) -> tuple[int, float, bool]:
    status = max((_GRAVITY[layer.status] for layer in result.layers), default=0)
    return status, result.output_error, result.first_difference is not None
