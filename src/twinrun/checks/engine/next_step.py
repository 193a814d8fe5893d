"""The command that goes on from a failed check."""

import sys
from collections.abc import Iterator, Sequence

from twinrun.checks.engine.request import EngineRequest
from twinrun.contract import Criteria
from twinrun.report.engine import EngineFindings, Trial
from twinrun.runners import engine_file
from twinrun.sources.storage import without_secrets

_FILES_WRITTEN = ("--save", "--json", "--html", "--junit")


def next_command(
    request: EngineRequest, criteria: Criteria, findings: EngineFindings
) -> list[str] | None:
    """`locate` where both engines can be looked into, or else the least run that should fail."""
    checks, candidate, baseline = findings.checks, findings.candidate, findings.baseline
    suspect = _worst(checks.baseline.trials)
    if suspect is None and (overflow := candidate.overflow):
        suspect = next(frame.index for frame in findings.frames if frame.name == overflow.sample)
    if (
        suspect is not None
        and (arguments := request.setup.command_line())
        and (baseline and _shows_layers(baseline.name) and _shows_layers(candidate.name, ".xml"))
        and not baseline.name.startswith("openvino:")
    ):
        # A language model's limits are for answers, and locate reads its logits.
        arguments += () if request.language_model else criteria.flags
        return ["twinrun", "locate", *arguments, "--frames", str(suspect)]
    if not (request.typed and (failure := _least_failure(findings))):
        return None
    frames, size = failure
    narrowed = ["--frames", ",".join(map(str, sorted(set(frames)))), "--batches", str(size)]
    return [*command_line(request, "--frames", "--batches"), *narrowed]


def command_line(request: EngineRequest, *without: str) -> Iterator[str]:
    """The command as it was typed, but for these options, and so that it writes no file."""
    words, dropped = iter(request.typed), (*_FILES_WRITTEN, *without)
    for word in words:
        if word in dropped:
            next(words, None)
        elif word.partition("=")[0] not in dropped:
            yield without_secrets(word)


def _shows_layers(name: str, *other_suffixes: str) -> bool:
    if name.startswith(("python:", "transformers:")):
        return "torch" in sys.modules
    suffixes = (".onnx", ".pt2", *other_suffixes)
    return "://" not in name and engine_file(name).suffix.lower() in suffixes


def _worst(trials: Sequence[Trial]) -> int | None:
    """The sample that differs most. One without a figure has a NaN, or another shape."""
    failed = [trial for trial in trials if trial.verdict == "fail"]
    worst = max(failed, key=lambda trial: (trial.largest is None, trial.largest or 0), default=None)
    return None if worst is None else worst.frame


def _least_failure(findings: EngineFindings) -> tuple[list[int], int] | None:
    """Its samples, and its batch size."""
    checks = findings.checks
    for trials in (checks.baseline.trials, checks.repeat.trials):
        if (frame := _worst(trials)) is not None:
            return [frame], findings.candidate.min_batch or 1
    for batch in checks.batch.batches:
        if batch.faults or _worst(batch.slots) is not None:
            return batch.frames, batch.size
    return None
