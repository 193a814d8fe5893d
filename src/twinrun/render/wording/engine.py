"""An engine's four checks: each verdict, the figures behind it, and what to do next."""

from collections.abc import Iterator, Sequence

from twinrun.render.blocks import Advice, Block, CheckResult, Fact, Facts, PageOnly, Paste, Subjects
from twinrun.render.wording.advice import advice_blocks
from twinrun.render.wording.batches import batch_details, batch_summary, causes_text
from twinrun.render.wording.detections import one_way_crossings
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.stages import shell_line
from twinrun.render.wording.trials import (
    failing_shapes,
    max_abs_text,
    only_not_finite,
    rows_of,
    trial_details,
    trials_summary,
)
from twinrun.report.document import Report
from twinrun.report.engine import Engine, EngineFindings, Port

_SHOWN_OPTIONS = (
    "use_tf32",
    "cudnn_conv_algo_search",
    "trt_fp16_enable",
    "trt_int8_enable",
    "model",
    "endpoint",
    "attention",
)
"""Those that bear most on the results. The JSON report has them all."""


def details(report: Report) -> Iterator[Block]:
    findings = _findings(report)
    yield Subjects(list(_subjects(findings)))
    if not findings.frames:
        yield Facts([Fact("signature", fault) for fault in findings.checks.signature.faults])
        return
    yield from _check_results(report, findings)
    if findings.saved:
        sides = ["candidate/"]
        sides += ["baseline/"] if findings.checks.baseline.trials else []
        sides += ["reference/"] if findings.reference else []
        yield f"Outputs are saved under {findings.saved}, in {_and(sides)}."
    # No limit should be widened to hide a slot that holds another's result, or its own padding.
    causes = {dependence.cause for dependence in findings.checks.batch.depends_on}
    advice = [] if causes & {"padding", "swapped_slots"} else list(advice_blocks(report))
    yield from advice
    if command := findings.next_command:
        if command[1] == "locate":
            yield Paste([shell_line(command)], "To find the layer at fault")
        elif not any(isinstance(block, Paste) for block in advice):
            yield Paste([shell_line(command)], "To run only what failed")


def _findings(report: Report) -> EngineFindings:
    assert report.engine is not None
    return report.engine


def _check_results(report: Report, findings: EngineFindings) -> Iterator[Block]:
    texts = {
        "signature": (_signature_summary(findings), _signature_details(findings)),
        "repeat": (_repeat_summary(findings), _repeat_details(report, findings)),
        "baseline": (_baseline_summary(findings), _baseline_details(report, findings)),
        "batch": (batch_summary(findings), batch_details(report, findings)),
    }
    for name, check in findings.checks.by_name().items():
        summary, blocks = texts[name]
        summary += "" if check.finished else "; stopped by an error"
        inside = list(blocks)
        yield CheckResult(name, check.verdict, summary, inside)
        for section in inside:  # The page looks for its sections at the top level.
            if isinstance(section, PageOnly):
                yield PageOnly(f"{section.title}: {name}", section.blocks, section.note)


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
    if overflow := findings.candidate.overflow:
        yield f"but node '{overflow.node}' overflows float16, which this CPU computed as float32"
    elif findings.candidate.widened:
        yield "float16 did not run: this CPU computed it as float32"
    if crossings := one_way_crossings(report.detections):
        yield f"the objects match{crossings}"
    if left_out := findings.checks.batch.left_out:
        share = f"{len(left_out):,} of {counted(len(findings.frames), findings.noun)}"
        yield f"{share} left out of batches, which did not mix shapes"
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
        return "no sample was run"
    checks = findings.checks
    failures = {
        "signature": "the signature is wrong",
        "repeat": "the same input gives different results",
        "baseline": "the candidate differs from the baseline",
        "batch": f"batches differ from single {findings.noun}s{causes_text(checks.batch)}",
    }
    if findings.language_model:
        failures["batch"] = "answers change when prompts arrive together"
    if shapes := failing_shapes(checks.baseline.trials, findings.frames):
        failures["baseline"] += f" where {shapes[0]} is {shapes[1]}"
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
        parts = [f"stopped after {counted(len(findings.frames), findings.noun)}"]
    return "; ".join([*dict.fromkeys(parts), *_caveats(report, findings)])


def _and(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _subjects(findings: EngineFindings) -> Iterator[Fact]:
    for side in ("candidate", "baseline", "reference"):
        if engine := getattr(findings, side):
            yield Fact(side, _engine_text(engine))
    if frames := findings.frames:
        names = [
            frame.name if frame.source_time is None else f"{frame.index} at {frame.source_time:g} s"
            for frame in frames
        ]
        yield Fact(
            "inputs",
            f"{counted(len(frames), findings.noun)} from {findings.inputs}: {listed(names)}",
        )


def _engine_text(engine: Engine) -> str:
    limit = engine.max_batch and f"batches up to {engine.max_batch}"
    options = [f"{key}={engine.options[key]}" for key in _SHOWN_OPTIONS if key in engine.options]
    facts = ", ".join(filter(None, [engine.runtime, engine.precision, limit or None, *options]))
    return f"{engine.name} ({facts})" if facts else engine.name


def _signature_summary(findings: EngineFindings) -> str:
    check, engine = findings.checks.signature, findings.candidate
    if not check.responses:
        return "no response"
    responses = counted(check.responses, "response")
    if check.faults:
        return f"{counted(len(check.faults), 'fault')} in {responses}"
    if findings.language_model:
        return f"{responses}, with log-probabilities"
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
    if overflow := findings.candidate.overflow:
        yield f"{overflow.op} '{overflow.node}' gives more than 65,504 for '{overflow.sample}'."
        yield Advice("On float16 hardware that is infinity. Keep this node in float32.")
    if findings.checks.signature.responses and not findings.language_model:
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
    return f"{counted(len(trials), findings.noun)} run twice: {trials_summary(trials)}"


def _repeat_details(report: Report, findings: EngineFindings) -> Iterator[Block]:
    check = findings.checks.repeat
    yield from trial_details(report, check.trials, ("first", "second"), most=1)
    if any(trial.failing and not trial.exact_equal for trial in check.trials):
        yield Advice("Look for randomness, state kept between calls, or kernels that race.")


def _baseline_summary(findings: EngineFindings) -> str:
    trials = findings.checks.baseline.trials
    if not trials:
        return "not run" if findings.baseline else "no --baseline, so old was not compared with new"
    return f"{counted(len(trials), findings.noun)}, old against new: {trials_summary(trials)}"


def _baseline_details(report: Report, findings: EngineFindings) -> Iterator[Block]:
    check = findings.checks.baseline
    if shapes := failing_shapes(check.trials, findings.frames):
        yield "Outputs differ where {} is {}, and agree where it is {}.".format(*shapes)
    yield from trial_details(report, check.trials)
    if check.baseline_repeat and check.baseline_repeat.failing:
        figures = max_abs_text([check.baseline_repeat])
        yield f"The baseline breaks the contract against itself, with {figures}."
