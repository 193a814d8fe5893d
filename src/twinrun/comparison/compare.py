"""Two collections in, one report out: pair, measure, judge."""

from twinrun.base.errors import TwinrunError
from twinrun.base.hashing import file_sha256
from twinrun.base.threads import thread_pool
from twinrun.comparison.judges.limits import judge, task_for
from twinrun.comparison.metrics.block import kernel_in_use
from twinrun.comparison.metrics.measure import Measure, Progress, measure_all
from twinrun.comparison.pairing import Pair, pair_up
from twinrun.contract import Criteria, matches, may_match_inside
from twinrun.report.detections import FrameDetections
from twinrun.report.document import Report, amend, new_report
from twinrun.report.rows import JUDGED_AS_DETECTIONS, Row
from twinrun.tensors.tensor import Collection


def compare_collections(
    baseline: Collection,
    candidate: Collection,
    criteria: Criteria,
    *,
    hash_files: bool = False,
    progress: Progress | None = None,
    measure: Measure | None = None,
) -> Report:
    """Raises TwinrunError when there is nothing to compare, or a rule fits no row."""
    every_pair = checked_pairs(baseline, candidate, criteria)
    pairs = selected_pairs(every_pair, criteria)
    tasks = [task_for(pair, criteria) for pair in pairs]
    outcomes = iter((measure or measure_all)([task for task in tasks if task], progress))
    rows = [
        judge(pair, criteria, next(outcomes) if task else None)
        for pair, task in zip(pairs, tasks, strict=True)
    ]
    frames, suggested_contract = _judge_as_objects(pairs, rows, criteria)
    if hash_files:
        _add_file_hashes(rows)
    report = new_report(
        "compare",
        criteria,
        baseline=baseline.origin,
        candidate=candidate.origin,
        rows=rows,
        detections=frames,
        suggested_contract=suggested_contract,
        excluded=len(every_pair) - len(pairs),
        not_compared=list(dict.fromkeys(baseline.not_compared + candidate.not_compared)),
        warnings=[
            *dict.fromkeys(baseline.warnings + candidate.warnings),
            *_warnings(every_pair, rows, criteria),
        ],
    )
    report.versions["kernel"] = kernel_in_use()
    return report


def checked_pairs(baseline: Collection, candidate: Collection, criteria: Criteria) -> list[Pair]:
    """Every pair, once both sides are known to hold something and every rule to fit a row."""
    for side, collection in (("baseline", baseline), ("candidate", candidate)):
        require_tensors(collection, side)
    pairs = pair_up(baseline, candidate)
    for number, rule in enumerate(criteria.contract.rules, 1):
        if not any(_fits(pair, rule.match) for pair in pairs):
            raise TwinrunError(
                f"rule {number} of the contract (match = '{rule.match}') fits no row. Rows are "
                f"named like {_examples(pairs)}. Fix the pattern, or remove the rule."
            )
    return pairs


def require_tensors(collection: Collection, role: str) -> None:
    if not collection.tensors and not collection.unreadable:
        others = len(collection.not_compared)
        seen = f", only {others} other file{'s' * (others > 1)}" if others else ""
        raise TwinrunError(
            f"the {role} {collection.origin or 'value'} holds no tensors{seen}. "
            "Check the path, and that the run saved its outputs."
        )


def selected_pairs(pairs: list[Pair], criteria: Criteria) -> list[Pair]:
    """Apply `include` and `exclude`. Each `include` must fit a row, or a typo would pass."""
    for glob in criteria.include:
        if not any(_fits(pair, glob) for pair in pairs):
            raise TwinrunError(
                f"--include '{glob}' fits no row. Rows are named like {_examples(pairs)}."
            )
    selected = [pair for pair in pairs if is_selected(pair, criteria)]
    if not selected:
        raise TwinrunError("--exclude leaves nothing to compare. Exclude fewer rows.")
    return selected


def is_selected(pair: Pair, criteria: Criteria) -> bool:
    """An unreadable file is selected if any row that it may hold would be."""
    included = not criteria.include or any(_fits(pair, glob) for glob in criteria.include)
    return included and not any(_covers(pair, glob) for glob in criteria.exclude)


def _fits(pair: Pair, glob: str) -> bool:
    return matches(pair.name, glob) or (pair.hides_names and may_match_inside(pair.name, glob))


def _covers(pair: Pair, glob: str) -> bool:
    """`*.0` may be meant for keys, so it does not excuse an unreadable `ckpt.0` and its rows."""
    if pair.hides_names and not (pair.baseline or pair.candidate):
        return glob == pair.name or (glob.endswith("*") and matches(pair.name, glob))
    return matches(pair.name, glob)


def _examples(pairs: list[Pair]) -> str:
    return ", ".join(dict.fromkeys(f"'{pairs[i].name}'" for i in (0, len(pairs) // 2, -1)))


def _judge_as_objects(
    pairs: list[Pair], rows: list[Row], criteria: Criteria
) -> tuple[list[FrameDetections], str | None]:
    """The detections, whose rows keep only their raw figures; or a table that would judge them."""
    rule = criteria.contract.detections
    if rule is None and not any(row.status == "differs" for row in rows):
        return [], None
    from twinrun.comparison.judges.detections import compare_detections, suggest_table

    if rule is None:
        return [], suggest_table(pairs)
    frames, names = compare_detections(pairs, rule)
    for index, row in enumerate(rows):
        if row.name in names and row.status not in ("missing", "error"):
            still_broken = tuple(b for b in row.broken if b.limit in ("dtype", "nan", "finite"))
            status = "differs" if still_broken else "not_judged"
            message = None if still_broken else JUDGED_AS_DETECTIONS
            rows[index] = amend(row, status=status, broken=still_broken, message=message)
    return frames, None


def _add_file_hashes(rows: list[Row]) -> None:
    paths = {path for row in rows for path in (row.baseline_path, row.candidate_path) if path}
    with thread_pool() as pool:
        hashes: dict[str | None, str | None] = dict(
            zip(paths, pool.map(file_sha256, paths), strict=True)
        )
    for row in rows:
        row.baseline_sha256 = hashes.get(row.baseline_path)
        row.candidate_sha256 = hashes.get(row.candidate_path)


def _warnings(pairs: list[Pair], rows: list[Row], criteria: Criteria) -> list[str]:
    warnings = [
        f"--exclude '{glob}' fits no row"
        for glob in criteria.exclude
        if not any(_fits(pair, glob) for pair in pairs)
    ]
    warnings += [
        f"--exclude '{glob}' may not fit all that the unreadable {row.name} holds; end it with *"
        for row in rows
        if row.status == "error"
        for glob in criteria.exclude
        if matches(row.name, glob)
    ]
    rules = criteria.contract.rules
    if len(rules) > 1:
        used = {criteria.contract.rule_index(pair.name) for pair in pairs}
        warnings += [
            f"rule {index + 1} (match = '{rule.match}') judges nothing: earlier rules take its rows"
            for index, rule in enumerate(rules)
            if index not in used and not any(pair.hides_names for pair in pairs)
        ]
    if with_nans := [row.name for row in rows if row.passed and row.baseline_nans]:
        more = f" and {len(with_nans) - 1} more" if len(with_nans) > 1 else ""
        warnings.append(f"NaNs in the same places were taken as equal, in {with_nans[0]}{more}")
    return warnings
