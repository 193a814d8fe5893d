"""Comparing two runs that already exist: on disk, in memory, or as a snapshot."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.checks.snapshot import SUFFIX, is_snapshot
from twinrun.comparison.compare import compare_collections
from twinrun.contract import Caution, Criteria
from twinrun.report.document import Report, amend
from twinrun.sources import collect, is_url, local_copy
from twinrun.sources.hints import Hint
from twinrun.sources.storage import without_secrets
from twinrun.tensors.tensor import ArrayValues, Collection

_SHARED = (
    "both sides are the same files or the same memory, which proves nothing. Look for links, "
    "or for an output buffer that the second run wrote over"
)


def compare_sources(
    baseline: object,
    candidate: object,
    criteria: Criteria,
    *,
    noise: Sequence[object] = (),
    reference: object = None,
    hints: Sequence[Hint] = (),
    **options: Any,
) -> Report:
    """`options` are those of `compare_collections`."""
    if noise and reference is not None:
        raise TwinrunError("--noise and --reference are two yardsticks. Give one of them.")
    if (
        isinstance(baseline, str)
        and is_url(baseline)
        and without_secrets(baseline).endswith(SUFFIX)
    ):
        with local_copy(baseline) as copy:
            options |= {"noise": noise, "reference": reference, "hints": hints}
            report = compare_sources(copy, candidate, criteria, **options)
        return amend(report, baseline=without_secrets(baseline))
    read = partial(collect, hints=hints, progress=options.get("progress"))
    baseline_path, candidate_path = _as_path(baseline), _as_path(candidate)
    for run, cure in ((candidate, "Put it first"), (reference, "Give the reference's own files")):
        if (path := _as_path(run)) and is_snapshot(path):
            raise TwinrunError(f"{path} is a snapshot, which can only be the baseline. {cure}.")
    if baseline_path and is_snapshot(baseline_path):
        from twinrun.checks.snapshot.run import compare_with_snapshot

        if noise:
            raise TwinrunError("--noise needs a full baseline. For a snapshot, use calibrate.")
        if reference is not None:
            raise TwinrunError("--reference needs a full baseline, and not a snapshot of one.")
        return compare_with_snapshot(baseline_path, read(candidate), criteria, **options)

    sides = read(baseline), read(candidate)
    if noise:
        from twinrun.checks.noise.judge import NoiseJudge

        options["judge"] = NoiseJudge(*sides, [read(run) for run in noise])
    if reference is not None:
        options["reference"] = read(reference)
    report = compare_collections(*sides, criteria, suggest_maps=True, **options)
    if caution := _proves_little(report, *sides):
        report.caveats.insert(0, caution.caveat)
        report.warnings.insert(0, caution.warning)
    if baseline_path and candidate_path and report.verdict == "fail":
        from twinrun.launching.settings import locate_command, setting_changes

        paths = baseline_path, candidate_path
        return amend(
            report, setting_changes=setting_changes(*paths), next_command=locate_command(*paths)
        )
    return report


def _proves_little(report: Report, baseline: Collection, candidate: Collection) -> Caution | None:
    tensors = [row for row in report.rows if not row.is_number]
    shared = [
        row.name
        for row in tensors
        if row.baseline_path
        and row.candidate_path
        and baseline.identity(row.baseline_path) == candidate.identity(row.candidate_path)
    ]
    places = [_as_path(side.origin) for side in (baseline, candidate)]
    if shared and places[0] and places[1] and places[0].resolve() == places[1].resolve():
        return Caution.of(f"{baseline.origin} is compared with itself", ", which proves nothing")
    if not report.passed:
        return None
    if not tensors:
        return Caution.of("only saved Python numbers were compared") if report.excluded else None
    if all(row.elements == 0 for row in tensors):
        return Caution.of("every tensor is empty", ", so only shapes and dtypes were compared")
    if len(shared) == len(tensors) or _share_their_memory(baseline, candidate):
        return Caution("each tensor is compared with itself", _SHARED)
    if shared:
        more = f", like {len(shared) - 1:,} more" if shared[1:] else ""
        caveat = f"{shared[0]} is compared with itself{more}"
        return Caution.of(caveat, ": both sides lead to one file. Look for links")
    return None


def _share_their_memory(baseline: Collection, candidate: Collection) -> bool:
    if baseline.files and candidate.files:
        return False
    left, right = (
        [tensor.values for tensor in side.tensors if not tensor.is_number]
        for side in (baseline, candidate)
    )
    return 0 < len(left) == len(right) and all(
        isinstance(old, ArrayValues)
        and isinstance(new, ArrayValues)
        and old.array.__array_interface__ == new.array.__array_interface__
        for old, new in zip(left, right, strict=True)
    )


def _as_path(source: object) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
