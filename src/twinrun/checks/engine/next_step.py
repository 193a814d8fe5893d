"""The `locate` command that goes on from a failed check."""

from twinrun.report.engine import EngineFindings
from twinrun.runners import engine_file
from twinrun.runners.setup import EngineSetup

_BASELINES = (".onnx", ".pt2", ".py")
"""Those whose layers can be run one by one."""
_CANDIDATES = (*_BASELINES, ".xml")


def locate_command(setup: EngineSetup, findings: EngineFindings) -> list[str] | None:
    """On the sample that differs most, or that overflows, if both engines can be looked into."""
    arguments = setup.command_line()
    if arguments is None or not findings.baseline or setup.baseline is None:
        return None
    candidate, baseline = findings.candidate.name, findings.baseline.name
    if baseline.startswith("openvino:") or any(
        "://" in name or engine_file(name).suffix.lower() not in suffixes
        for name, suffixes in ((candidate, _CANDIDATES), (baseline, _BASELINES))
    ):
        return None
    failed = [trial for trial in findings.checks.baseline.trials if trial.verdict == "fail"]
    if failed:
        index = max(failed, key=lambda trial: trial.largest or 0).frame
    elif overflow := findings.candidate.overflow:
        index = next(frame.index for frame in findings.frames if frame.name == overflow.sample)
    else:
        return None
    return ["twinrun", "locate", *arguments, "--frames", str(index)]
