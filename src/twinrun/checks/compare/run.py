"""Comparing two runs that already exist: on disk, in memory, or as a snapshot."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.checks.snapshot import is_snapshot
from twinrun.comparison.compare import compare_collections
from twinrun.contract import Criteria
from twinrun.report.document import Report, amend
from twinrun.sources import collect
from twinrun.sources.hints import Hint
from twinrun.tensors.tensor import ArrayValues, Collection, Tensor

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
    baseline_path, candidate_path = _as_path(baseline), _as_path(candidate)
    if candidate_path and is_snapshot(candidate_path):
        raise TwinrunError(
            f"{candidate_path} is a snapshot, which can only be the baseline. Put it first."
        )
    if baseline_path and is_snapshot(baseline_path):
        from twinrun.checks.snapshot.run import compare_with_snapshot

        if noise:
            raise TwinrunError("--noise needs a full baseline. For a snapshot, use calibrate.")
        if reference is not None:
            raise TwinrunError("--reference needs a full baseline, and not a snapshot of one.")
        return compare_with_snapshot(baseline_path, collect(candidate, hints), criteria, **options)

    sides = collect(baseline, hints), collect(candidate, hints)
    if noise:
        from twinrun.checks.noise.judge import NoiseJudge

        options["judge"] = NoiseJudge(*sides, [collect(run, hints) for run in noise])
    if reference is not None:
        options["reference"] = collect(reference, hints)
    report = compare_collections(*sides, criteria, suggest_maps=True, **options)
    if baseline_path and candidate_path and baseline_path.samefile(candidate_path):
        report.warnings.insert(0, f"{baseline_path} is compared with itself, which proves nothing")
    elif report.passed and all(row.elements == 0 for row in report.rows):
        report.warnings.insert(0, "every tensor is empty, so only shapes and dtypes were compared")
    elif report.passed and _share_their_values(*sides):
        report.warnings.insert(0, _SHARED)
    if baseline_path and candidate_path and report.verdict == "fail":
        from twinrun.launching.settings import setting_changes

        return amend(report, setting_changes=setting_changes(baseline_path, candidate_path))
    return report


def _share_their_values(baseline: Collection, candidate: Collection) -> bool:
    left, right = ([t for t in side.tensors if not t.is_number] for side in (baseline, candidate))
    return len(left) == len(right) > 0 and all(map(_is_same, left, right))


def _is_same(left: Tensor, right: Tensor) -> bool:
    if left.path and right.path:
        return os.path.samefile(left.path, right.path)
    if isinstance(left.values, ArrayValues) and isinstance(right.values, ArrayValues):
        return left.values.array.__array_interface__ == right.values.array.__array_interface__
    return False


def _as_path(source: object) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
