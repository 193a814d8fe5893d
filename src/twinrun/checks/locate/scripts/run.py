"""The launches: each script once as it is, and once recorded."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from twinrun.checks.locate.ends import require_includes
from twinrun.checks.locate.findings import SampleTally, output_error
from twinrun.checks.locate.next_step import compare_saved_layer, unused_folder
from twinrun.checks.locate.scripts.judging import SavedArrays, ScriptRun, judge_scripts
from twinrun.checks.locate.scripts.tapes import tape_paths
from twinrun.comparison.compare import compare_collections
from twinrun.contract import Criteria
from twinrun.launching.arguments import as_arguments
from twinrun.launching.controls import find_controls
from twinrun.launching.launch import Launch
from twinrun.launching.options import CommandLike, LaunchOptions, as_command, as_text
from twinrun.launching.outputs import collect_outputs
from twinrun.launching.session import Session, open_session
from twinrun.launching.settings import setting_changes
from twinrun.launching.spec import StageSpec
from twinrun.launching.stage import StageResult
from twinrun.report.document import Report, new_report
from twinrun.report.locate import BuildSide, LocateFindings


class _LaunchFailed(Exception):
    pass


@dataclass
class _Launcher:
    session: Session
    results: dict[str, StageResult] = field(default_factory=dict)

    def launch(self, spec: StageSpec, count: int = 1) -> Launch:
        result = self.session.run_stage(spec, count)
        if result.has_nans and spec.name.startswith("candidate"):  # That is what we are to explain.
            result.stage.problem, result.stage.log_tail = None, []
        self.results[spec.name] = result
        if result.stage.problem:
            raise _LaunchFailed(result.stage.problem)
        return result.launches[0]

    def record(self, spec: StageSpec) -> Launch:
        """A script that calls no module is launched again, and recorded from its first op."""
        for name, from_start in [("recorded", False), ("recorded-whole", True)]:
            request = {"layers": {"from_start": from_start}}
            launch = self.launch(replace(spec, name=f"{spec.name}-{name}", tracer=request))
            if tape_paths(launch):
                break
        return launch

    def repeats(self, spec: StageSpec) -> bool:
        self.launch(spec, 2)
        return self.results[spec.name].stage.repeatable is not False


def locate_scripts(
    candidate: CommandLike,
    baseline: CommandLike,
    criteria: Criteria,
    options: LaunchOptions,
    *,
    controls: Iterable[str] = (),
    save: Path | None = None,
) -> Report:
    chosen = find_controls(controls)
    specs: dict[BuildSide, StageSpec] = {
        "baseline": StageSpec("baseline", as_command(baseline), chosen),
        "candidate": StageSpec("candidate", as_command(candidate), chosen),
    }
    both = (*specs["baseline"].command, "--", *specs["candidate"].command)
    tally, warnings = SampleTally(save), list[str]()
    fields: dict[str, Any] = {side: as_text(spec.command) for side, spec in specs.items()}
    if specs["baseline"].command == specs["candidate"].command:
        warnings.append("the two commands are the same. To ask whether one repeats, use repeat")
    with open_session("locate", both, criteria, options) as session:
        launcher = _Launcher(session)
        try:
            fields |= _search(launcher, specs, tally, criteria, options, warnings)
        except _LaunchFailed as failure:
            fields["errors"] = [str(failure)]
    results = launcher.results.values()
    warnings += [*session.warnings, *(each for result in results for each in result.warnings)]
    fields |= {"stages": [each.stage for each in results], "warnings": [*dict.fromkeys(warnings)]}
    if "errors" in fields:
        return new_report("locate", criteria, **fields)
    report = tally.report(criteria, **fields)
    if report.locate and report.verdict != "pass":
        report.locate.next_command = _next_command(
            report.locate, launcher, specs, criteria, options
        )
    return report


def _next_command(
    found: LocateFindings,
    launcher: _Launcher,
    specs: dict[BuildSide, StageSpec],
    criteria: Criteria,
    options: LaunchOptions,
) -> list[str]:
    if command := compare_saved_layer(found):
        return command
    old, new = (spec.command for spec in specs.values())
    results = [launcher.results[side] for side in specs]
    if found.outcome == "baseline_varies":
        return ["twinrun", "bisect", *as_arguments(old, criteria, options)]
    if found.faults and found.faults[0].ops:  # Other inputs are no layer that could be saved.
        resumed = ["--dir", str(launcher.session.root), "--save", unused_folder()]
        again = as_arguments(new, criteria, options, results[0].stage.controls)
        return ["twinrun", "locate", *resumed, "--baseline", as_text(old), *again]
    outputs = (str(each.launches[0].place.out / (options.outputs or "")) for each in results)
    return ["twinrun", "compare", *outputs, "--allow-dtype-change", *criteria.flags]


def _search(
    launcher: _Launcher,
    specs: dict[BuildSide, StageSpec],
    tally: SampleTally,
    criteria: Criteria,
    options: LaunchOptions,
    warnings: list[str],
) -> dict[str, Any]:
    """Fills the tally, and returns the other arguments of its report."""
    plain = {side: launcher.launch(spec) for side, spec in specs.items()}
    require_includes(criteria, SavedArrays(plain["baseline"], criteria, options))
    fields: dict[str, Any] = {
        "setting_changes": setting_changes(*(launch.place.folder for launch in plain.values()))
    }
    if criteria.contract.has_limits:
        judging = replace(criteria, allow_dtype_change=True)
        ours, theirs = (collect_outputs(launch, options) for launch in plain.values())
        fields["outputs"] = compare_collections(ours, theirs, judging)
    for side, launch in plain.items():
        if not any("torch" in receipt.uses for receipt in launch.receipts):
            tally.gap(
                f"No process of the {side} was seen to import torch. For ONNX and the like, give "
                "the model's file as an engine. Python is out of reach under -I, -E or -S, in a "
                "container, and where PYTHONPATH is replaced."
            )
            return fields
    runs = []
    for side, spec in specs.items():
        recorded = launcher.record(spec)
        saved = (SavedArrays(each, criteria, options) for each in (plain[side], recorded))
        runs.append(ScriptRun(recorded, *saved))
        if not (error := output_error(runs[-1].plain, runs[-1].saved)):
            continue
        if launcher.repeats(spec):
            tally.changed(side, error)
        elif side == "baseline":
            return fields | {"baseline_repeats": False}
        else:
            warnings.append("the candidate does not repeat. The layers are those of one launch")
    judge_scripts(runs[0], runs[1], tally, options)
    return fields
