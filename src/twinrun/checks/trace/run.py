"""Which operation, at which line, makes two launches differ?"""

import dataclasses
import shutil
from collections.abc import Iterable
from importlib.resources import files

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.trace.blame import differing_outputs, share_a_difference
from twinrun.checks.trace.findings import Analysis, analyse
from twinrun.contract import Criteria
from twinrun.launching.arguments import as_arguments, try_again
from twinrun.launching.controls import find_controls
from twinrun.launching.controls.receipts import saw_the_job
from twinrun.launching.options import CommandLike, LaunchOptions, as_command, require_two_launches
from twinrun.launching.outputs import collect_outputs
from twinrun.launching.session import Session, open_session
from twinrun.launching.spec import StageSpec
from twinrun.launching.stage import StageResult
from twinrun.probe.tracer.writer import OPERANDS_SUFFIX
from twinrun.report.document import Report, amend
from twinrun.report.stages import NextCommand
from twinrun.report.trace import Divergence, TraceFindings, TraceOutcome


def trace_launches(
    command: CommandLike,
    launches: int,
    controls: Iterable[str],
    criteria: Criteria,
    options: LaunchOptions,
    *,
    save_op: bool = False,
) -> Report:
    """The verdict and the rows are those of the untraced launches."""
    require_two_launches(launches)
    spec = StageSpec("untraced", as_command(command), find_controls(controls))
    with open_session("trace", spec.command, criteria, options) as session:
        results = [session.run_stage(spec, launches, stop_early=True)]
        if outcome := _settled_without_tracing(results[0]):
            analysis = Analysis(TraceFindings(outcome=outcome))
        else:
            traced = dataclasses.replace(spec, name="traced", tracer={})
            results.append(session.run_stage(traced, launches, stop_early=True))
            analysis = _analyse(results[1], options)
            if analysis.divergence and not share_a_difference(*(r.comparison for r in results)):
                analysis.findings.partial.append(
                    "the traced launches differ in other outputs than the untraced ones, so this "
                    "may be a separate fault"
                )
        warnings = [warning for result in results for warning in result.warnings]
        if save_op and analysis.divergence:
            warnings += _save_op(session, spec, analysis)
    if results[0].stage.listings and analysis.divergence:
        _suspect_listings(analysis.divergence)
    untraced, findings = results[0], analysis.findings
    again = as_arguments(spec.command, criteria, options, untraced.stage.controls)
    if untraced.stage.problem:
        findings.next_command = try_again(["twinrun", "trace"], again, untraced, session.root)
    elif findings.outcome == "vanished":
        more = ["twinrun", "trace", "-n", str(4 * launches), "--dir", str(session.root), *again]
        findings.next_command = NextCommand("to trace more launches", more)
    elif untraced.stage.repeatable is False:
        arguments = as_arguments(spec.command, criteria, options)
        findings.next_command = _next_command(analysis, arguments, untraced.stage.controls)
    return amend(
        results[0].comparison,
        command="trace",
        stages=[result.stage for result in results],
        first_divergence=analysis.divergence,
        trace=analysis.findings,
        warnings=list(dict.fromkeys(session.warnings + warnings)),
        errors=[],
    )


def _next_command(analysis: Analysis, arguments: list[str], applied: list[str]) -> NextCommand:
    """For launches that differ. Advice must not loop, so `bisect` is named only once."""
    controls = [word for control in applied for word in ("--control", control)]
    found, outcome = analysis.divergence, analysis.findings.outcome
    if found and found.controls:
        cure = ["--control", found.controls[0]]
        return NextCommand("to try the cure", ["twinrun", "repeat", *controls, *cure, *arguments])
    if outcome == "not_traced":
        return NextCommand("once that is fixed", ["twinrun", "trace", *controls, *arguments])
    # A trace under controls is what bisect advises when it finds no cure.
    if not (found or applied):
        return NextCommand("to look for a control that cures it", ["twinrun", "bisect", *arguments])
    return NextCommand("to check your change", ["twinrun", "repeat", *controls, *arguments])


def _suspect_listings(divergence: Divergence) -> None:
    """The job listed a folder, and each launch got another order."""
    if divergence.cause in ("outside_input", "control_flow"):
        divergence.controls.insert(0, "listing-order")


def _settled_without_tracing(untraced: StageResult) -> TraceOutcome | None:
    stage = untraced.stage
    if stage.repeatable:
        return "repeatable"
    if stage.repeatable is None:
        return "launch_failed" if stage.verdict == "error" else "undecided"
    receipts = [receipt for launch in untraced.launches for receipt in launch.receipts]
    if saw_the_job(receipts) and not any("torch" in receipt.uses for receipt in receipts):
        return "no_torch"
    return None


def _analyse(traced: StageResult, options: LaunchOptions) -> Analysis:
    if any(launch.failure for launch in traced.launches) and traced.stage.repeatable is None:
        return _not_traced(
            "a traced launch failed, though the untraced ones ran. Tracing takes more time and "
            "memory, and changes the timing of threads"
        )
    if traced.stage.repeatable is None:
        return _not_traced("the traced launches could not be compared")
    by_name = {launch.place.name: launch for launch in traced.launches}
    first, second = (by_name[name] for name in traced.stage.compared)
    if not any("torch" in receipt.uses for receipt in first.receipts):
        return _not_traced(
            "no process that the tracer reached imported torch. It does not reach Python run "
            "with -I, -E or -S, in a container, or with PYTHONPATH replaced"
        )
    try:
        sides = collect_outputs(first, options), collect_outputs(second, options)
        outputs = differing_outputs(traced.comparison, *sides)
        return analyse((first.place.probe, second.place.probe), outputs, traced.stage.controls)
    except TwinrunError as error:
        return _not_traced(str(error))


def _not_traced(why: str) -> Analysis:
    return Analysis(TraceFindings(outcome="not_traced", partial=[why]))


def _save_op(session: Session, spec: StageSpec, analysis: Analysis) -> list[str]:
    """Launch once more, and note the saved files in the findings. Returns what went wrong."""
    if analysis.save_request is None:
        return ["--save-op saved nothing: that step is not an op that computes from its inputs"]
    saving = dataclasses.replace(spec, name="saving", tracer={"save": analysis.save_request})
    (launch,) = session.run_stage(saving, 1).launches
    saved = min(launch.place.probe.glob(f"*{OPERANDS_SUFFIX}"), default=None)
    if saved is None:
        ending = launch.failure or "did not reach that run of the op"
        return [f"--save-op saved nothing: {launch.place.name} {ending}. See {launch.place.log}"]
    operands = session.root / "replay" / "operands.pt"
    operands.parent.mkdir(exist_ok=True)
    shutil.copyfile(saved, operands)
    analysis.findings.operands = str(operands)
    if analysis.replayable:
        script = operands.with_name("replay.py")
        write_atomically(script, (files("twinrun.checks.trace") / "replay_script.py").read_text())
        analysis.findings.replay = str(script)
    return []
