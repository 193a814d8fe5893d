"""Taking a snapshot of a run, and judging a candidate against one."""

from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.ordering import natural_key
from twinrun.checks.snapshot.document import RecordedTensor, Snapshot, read_snapshot
from twinrun.checks.snapshot.fingerprint import Fingerprint, fingerprint_all
from twinrun.checks.snapshot.judge import SnapshotJudge
from twinrun.comparison.compare import compare_collections, require_tensors
from twinrun.comparison.metrics.measure import Progress
from twinrun.contract import Criteria
from twinrun.report.document import Report
from twinrun.tensors.tensor import Collection


def take_snapshot(run: Collection, *, progress: Progress | None = None) -> Snapshot:
    """Raises UnreadableError rather than leave out a tensor, which would then go unguarded."""
    require_tensors(run, "run")
    problems = [item.message for item in run.unreadable]
    tensors = [] if problems else sorted(run.tensors, key=lambda tensor: natural_key(tensor.name))
    outcomes = fingerprint_all([(tensor, tensor.dtype) for tensor in tensors], progress)
    problems += [str(outcome) for outcome in outcomes if isinstance(outcome, UnreadableError)]
    if problems:
        raise UnreadableError("\n".join([*dict.fromkeys(problems), "No snapshot was written."]))
    entries = (
        RecordedTensor(
            file=tensor.stem,
            key=tensor.key,
            dtype=tensor.dtype,
            shape=tensor.shape,
            is_number=tensor.is_number,
            values=values,
        )
        for tensor, values in zip(tensors, outcomes, strict=True)
        if isinstance(values, Fingerprint)
    )
    return Snapshot(single_file=run.single_file, tensors=tuple(entries))


def compare_with_snapshot(
    path: Path, candidate: Collection, criteria: Criteria, **options: Any
) -> Report:
    """`options` are those of `compare_collections`."""
    contract = criteria.contract
    if contract.judges:
        judge = contract.judges[0]
        needs = (
            "boxes for [detections] to match"
            if judge == "detections"
            else f"values for the {judge} judge"
        )
        raise TwinrunError(f"{path} is a snapshot, which holds no {needs}. Give the full baseline.")
    if any(e.side == "baseline" and (e.join is not None or e.permute) for e in contract.maps):
        raise TwinrunError(
            f"{path} is a snapshot, whose tensors cannot be joined or permuted. "
            "Map the candidate's side, or give the full baseline."
        )
    baseline = read_snapshot(path).as_collection(path)
    return compare_collections(baseline, candidate, criteria, judge=SnapshotJudge(), **options)
