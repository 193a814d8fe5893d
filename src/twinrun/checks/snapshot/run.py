"""Taking a snapshot of a run, and judging a candidate against one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.ordering import natural_key
from twinrun.checks.snapshot.document import RecordedTensor, Snapshot, read_snapshot
from twinrun.checks.snapshot.fingerprint import Fingerprint, fingerprint_all
from twinrun.checks.snapshot.judge import SnapshotJudge
from twinrun.comparison.compare import as_rows, compare_collections
from twinrun.comparison.evidence import unjudged_caveats, with_text_rows
from twinrun.comparison.metrics.measure import Progress
from twinrun.contract import Contract, Criteria
from twinrun.report.document import Report, amend
from twinrun.report.evidence import SkippedItem
from twinrun.tensors.tensor import Collection, Tensor, row_name


def take_snapshot(
    run: Collection, *, all_files: bool = False, progress: Progress | None = None
) -> Snapshot:
    """Raises UnreadableError rather than leave out a tensor, which would then go unguarded."""
    run = as_rows(run, Criteria(Contract(all_files=all_files)), "run")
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
    return Snapshot(
        edition=max(2 if all_files else 1, *(tensor.edition for tensor in tensors)),
        single_file=run.single_file,
        all_files=all_files,
        tensors=tuple(entries),
    )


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
    snapshot = read_snapshot(path)
    if snapshot.all_files:
        criteria = replace(criteria, contract=amend(contract, all_files=True))
    held = with_text_rows(candidate, criteria) if snapshot.all_files else candidate
    names = {row.name for row in held.tensors if row.edition <= snapshot.edition}
    return compare_with_stored(
        snapshot.as_collection(path),
        with_text_rows(held, criteria),
        criteria,
        can_hold=lambda row: row.name in names,
        judge=SnapshotJudge(),
        **options,
    )


def compare_with_stored(
    baseline: Collection,
    candidate: Collection,
    criteria: Criteria,
    *,
    can_hold: Callable[[Tensor], bool],
    **options: Any,
) -> Report:
    """A stored baseline keeps only some kinds of rows. The others are named, and do not fail."""
    stored = {tensor.name for tensor in baseline.tensors}
    beyond = {t.name for t in candidate.tensors if not can_hold(t) and t.name not in stored}
    tensors = [tensor for tensor in candidate.tensors if tensor.name not in beyond]
    if not tensors:  # Then nothing pairs, and the report says so.
        beyond, tensors = set(), candidate.tensors
    reason = "the stored baseline cannot hold it"
    aside = [SkippedItem(name, reason, None) for name in sorted(beyond)]
    aside += [SkippedItem(item.name, item.reason, None) for item in candidate.skipped]
    stems = {tensor.path: tensor.stem for tensor in tensors}
    texts = [
        row_name(stems.get(path, ""), key)
        for path, strings in candidate.strings.items()
        for key in strings
    ]
    aside += [SkippedItem(name, reason, None, is_string=True) for name in texts]
    rows = amend(candidate, tensors=tensors, skipped=[], strings={})
    report = compare_collections(baseline, rows, criteria, set_aside=aside, **options)
    if candidate.origin:  # For values in memory, this would warn in every test that has a string.
        report.caveats += unjudged_caveats([SkippedItem(n, reason, None) for n in texts], criteria)
    return report
