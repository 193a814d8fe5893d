"""An engine report in the layout of the classic engine check."""

from typing import Any

from twinrun.render.wording.engine import what_was_judged
from twinrun.report.document import Report
from twinrun.report.engine import Engine, EngineFindings, Port, Profile

_NOTHING_FOUND = EngineFindings(candidate=Engine(name=""), inputs="")


def layout(report: Report) -> dict[str, Any]:
    findings = report.engine or _NOTHING_FOUND
    old_against_new = {trial.frame: trial.max_abs for trial in findings.checks.baseline.trials}
    precision = findings.candidate.precision or findings.expected.precision
    return {
        "quality": what_was_judged(report) if report.engine else "Nothing was judged.",
        "frames": {
            str(frame.index): {
                "index": frame.index,
                "source_time_s": frame.source_time,
                "input_sha256": frame.input_sha256,
                "max_abs_old_new": old_against_new.get(frame.index, {}),
            }
            for frame in findings.frames
        },
        "batches": {
            str(batch.size): {
                "ids": batch.frames,
                "shapes": batch.shapes,
                "finite": batch.finite,
                "max_abs_vs_single": [slot.max_abs for slot in batch.slots],
            }
            for batch in findings.checks.batch.batches
        },
        "precision": precision and f"{_short(precision)} enabled",
        "profile_from_build_command": _profile(findings),
        "dtype_verification": _dtype_verification(findings.candidate),
        "contract_pass": report.passed,
    }


def _short(dtype: str) -> str:
    return dtype.replace("bfloat", "bf").replace("float", "fp").upper()


def _profile(findings: EngineFindings) -> Profile | None:
    built = (port.profile for port in findings.candidate.inputs if port.profile)
    return next(iter(findings.expected.profiles.values()), None) or next(built, None)


def _dtype_verification(engine: Engine) -> str:
    seen = [port for port in (*engine.inputs, *engine.outputs) if port.dtype]
    if not seen:
        return "Not verified: no request was answered."
    return f"Actual request and response dtypes: {'; '.join(map(_dtype_of, seen))}."


def _dtype_of(port: Port) -> str:
    actual = f"{port.name} {_short(port.dtype or '')}"
    if port.declared_dtype is None:
        return f"{actual}, none declared"
    if port.declared_dtype == port.dtype:
        return f"{actual}, as declared"
    return f"{actual}, but declared {_short(port.declared_dtype)}"
