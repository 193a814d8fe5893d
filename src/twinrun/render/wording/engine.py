"""An engine's four checks: each verdict, the figures behind it, and what to do next."""

from collections.abc import Iterator, Sequence

from twinrun.render.blocks import Advice, Block, CheckResult, Fact, Facts, Subjects
from twinrun.render.wording.advice import advice_lines
from twinrun.render.wording.batches import batch_details, batch_summary, causes_text
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.trials import (
    max_abs_text,
    only_not_finite,
    rows_of,
    trial_details,
    trials_summary,
)
from twinrun.report.document import Report
from twinrun.report.engine import Engine, EngineFindings, Port


def details(report: Report) -> Iterator[Block]:
    findings = _findings(report)
    yield Subjects(list(_subjects(findings)))
    if not findings.frames:
        yield Facts([Fact("signature", fault) for fault in findings.checks.signature.faults])
        return
    yield from _check_results(report, findings)
    if findings.saved:
        sides = "candidate/ and baseline/" if findings.checks.baseline.trials else "candidate/"
        yield f"Outputs are saved under {findings.saved}, in {sides}."
    yield from advice_lines(report)


def _findings(report: Report) -> EngineFindings:
    assert report.engine is not None
    return report.engine


def _check_results(report: Report, findings: EngineFindings) -> Iterator[CheckResult]:
    texts = {
        "signature": (_signature_summary(findings), _signature_details(findings)),
        "repeat": (_repeat_summary(findings), _repeat_details(report, findings)),
        "baseline": (_baseline_summary(findings), _baseline_details(report, findings)),
        "batch": (batch_summary(findings.checks.batch), batch_details(report, findings)),
    }
    for name, check in findings.checks.by_name().items():
        summary, blocks = texts[name]
        summary += "" if check.finished else "; stopped by an error"
        yield CheckResult(name, check.verdict, summary, list(blocks))


def what_was_judged(report: Report) -> str:
    """One sentence that keeps a pass from claiming more than it shows."""
    findings = _findings(report)
    verdicts = "; ".join(
        f"{name}: {check.verdict or 'not judged'}"
        for name, check in findings.checks.by_name().items()
    )
    ways = []
    if any(image.verdict for trial in findings.trials for image in trial.detections):
        ways.append("detections were judged as objects")
    if any(trial.rows_verdict for trial in findings.trials):
        ways.append("tensors were judged element by element")
    sentence = "; ".join([*(ways or ["no values were judged"]), *_caveats(report, findings)])
    return f"{verdicts}. {sentence[0].upper()}{sentence[1:]}."


def _caveats(report: Report, findings: EngineFindings) -> Iterator[str]:
    """What a reader would take the verdict to cover, and it does not."""
    if unconfirmed := findings.checks.signature.unconfirmed:
        yield f"{_and(unconfirmed)} not confirmed"
    if unbatched := findings.checks.batch.unbatched:
        yield f"{listed([repr(name) for name in unbatched], 3)} not judged in batches"
    if ungated := _not_judged(report, findings):
        yield ungated


def _not_judged(report: Report, findings: EngineFindings) -> str | None:
    """What `gate = false` kept from being judged."""
    contract, images = report.contract, [each for t in findings.trials for each in t.detections]
    as_objects = {output for image in images for output in image.max_abs}
    outputs = {output: None for trial in findings.trials for output in trial.max_abs}
    ungated = as_objects if contract.detections and not contract.detections.gate else set()
    for trial in findings.trials[:1]:
        rows = rows_of(report, [trial])
        shown = {output for output, row in rows if not contract.rule_at(row.rule).gate}
        ungated = ungated | (shown - as_objects)
    if not ungated:
        return None
    which = "" if ungated == outputs.keys() else f" of {listed(sorted(ungated))}"
    return f"values{which} were not judged (gate = false)"


def headline(report: Report) -> str:
    findings = _findings(report)
    if not findings.frames:
        return "no frame was run"
    checks = findings.checks
    failures = {
        "signature": "the signature is wrong",
        "repeat": "the same input gives different results",
        "baseline": "the candidate differs from the baseline",
        "batch": f"batches differ from single frames{causes_text(checks.batch)}",
    }
    for name in ("repeat", "baseline", "batch"):
        if only_not_finite(getattr(checks, name).trials):
            failures[name] = "the detections are not finite"
    parts = [failures[name] for name, check in checks.by_name().items() if check.verdict == "fail"]
    for verdict, one, several in (
        ("error", "check did not finish", "checks did not finish"),
        ("inconclusive", "check cannot be decided", "checks cannot be decided"),
        ("pass", "check holds", "checks hold"),
    ):
        names = [name for name, check in checks.by_name().items() if check.verdict == verdict]
        if names and not (parts and verdict == "pass"):
            parts.append(f"the {_and(names)} {one if len(names) == 1 else several}")
    if report.verdict == "error" and not any(
        c.verdict == "error" for c in checks.by_name().values()
    ):
        parts = [f"stopped after {counted(len(findings.frames), 'frame')}"]
    return "; ".join([*dict.fromkeys(parts), *_caveats(report, findings)])


def _and(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _subjects(findings: EngineFindings) -> Iterator[Fact]:
    yield Fact("candidate", _engine_text(findings.candidate))
    if findings.baseline:
        yield Fact("baseline", _engine_text(findings.baseline))
    if frames := findings.frames:
        names = [
            frame.name if frame.source_time is None else f"{frame.index} at {frame.source_time:g} s"
            for frame in frames
        ]
        yield Fact(
            "inputs", f"{counted(len(frames), 'frame')} of {findings.inputs}: {listed(names)}"
        )


def _engine_text(engine: Engine) -> str:
    limit = engine.max_batch and f"batches up to {engine.max_batch}"
    facts = ", ".join(filter(None, [engine.runtime, engine.precision, limit or None]))
    return f"{engine.name} ({facts})" if facts else engine.name


def _signature_summary(findings: EngineFindings) -> str:
    check, engine = findings.checks.signature, findings.candidate
    if not check.responses:
        return "no response"
    responses = counted(check.responses, "response")
    if check.faults:
        return f"{counted(len(check.faults), 'fault')} in {responses}"
    if any(port.declared_dtype for port in engine.outputs):
        return f"names, dtypes and shapes as declared, in {responses}"
    return f"no fault in {responses}; the engine declares no dtypes or shapes"


def _signature_details(findings: EngineFindings) -> Iterator[Block]:
    def ports(word: str, ports: Sequence[Port]) -> Fact:
        seen = [
            f"{port.name} {port.dtype} {list(port.shape or ())}" for port in ports if port.dtype
        ]
        return Fact(word, listed(seen, 3))

    yield from findings.checks.signature.faults
    if findings.checks.signature.responses:
        engine = findings.candidate
        yield Facts([ports("in", engine.inputs), ports("out", engine.outputs)])
    for claim in findings.checks.signature.unconfirmed:
        yield f"not confirmed: {claim}; the engine does not report its own"
    if findings.checks.signature.precision_unknown:
        yield Advice("Leave out --expect-precision for this engine.")


def _repeat_summary(findings: EngineFindings) -> str:
    trials = findings.checks.repeat.trials
    if not trials:
        return "not run"
    return f"{counted(len(trials), 'frame')} run twice: {trials_summary(trials)}"


def _repeat_details(report: Report, findings: EngineFindings) -> Iterator[Block]:
    check = findings.checks.repeat
    yield from trial_details(report, check.trials, ("first", "second"), most=1)
    if any(trial.failing and not trial.exact_equal for trial in check.trials):
        yield Advice("Look for randomness, state kept between calls, or kernels that race.")


def _baseline_summary(findings: EngineFindings) -> str:
    trials = findings.checks.baseline.trials
    if not trials:
        return "not run" if findings.baseline else "no --baseline, so old was not compared with new"
    return f"{counted(len(trials), 'frame')}, old against new: {trials_summary(trials)}"


def _baseline_details(report: Report, findings: EngineFindings) -> Iterator[Block]:
    check = findings.checks.baseline
    yield from trial_details(report, check.trials)
    if check.baseline_repeat and check.baseline_repeat.failing:
        figures = max_abs_text([check.baseline_repeat])
        yield f"The baseline breaks the contract against itself, with {figures}."
