"""Two collections in, one report out: pair, measure, judge."""

from collections.abc import Sequence
from typing import Any

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.hashing import file_sha256
from twinrun.base.threads import thread_pool
from twinrun.comparison.judges import Context, Judge, Judgement, judge_named
from twinrun.comparison.judges.limits import LimitsJudge
from twinrun.comparison.metrics.block import kernel_in_use
from twinrun.comparison.metrics.measure import Measure, Progress, measure_all
from twinrun.comparison.pairing import Pair, pair_up
from twinrun.contract import Criteria, matches, may_match_inside
from twinrun.contract.rules import JUDGES
from twinrun.report.document import Report, new_report
from twinrun.report.rows import Row
from twinrun.tensors.tensor import Collection


def compare_collections(
    baseline: Collection,
    candidate: Collection,
    criteria: Criteria,
    *,
    judge: Judge | None = None,
    hash_files: bool = False,
    progress: Progress | None = None,
    measure: Measure | None = None,
) -> Report:
    """`judge` takes the place of the limits, for pairs that the contract names no judge for.

    Raises TwinrunError when there is nothing to compare, or a rule fits no row.
    """
    require_tensors(baseline, "baseline")
    require_tensors(candidate, "candidate")
    every_pair = pair_up(baseline, candidate)
    pairs = selected_pairs(every_pair, criteria)
    judges = [*map(judge_named, criteria.contract.judges), judge or LimitsJudge()]
    judged = _judge_all(pairs, judges, Context(criteria, progress, measure or measure_all))
    rows = judged.rows
    if len(judges) == 1 and any(row.status == "differs" for row in rows):
        judged.findings["suggested_contract"] = _suggested_contract(pairs)
    if hash_files:
        _add_file_hashes(rows)
    warnings = [*baseline.warnings, *candidate.warnings]
    warnings += [*_warnings(every_pair, rows, criteria), *judged.warnings]
    report = new_report(
        "compare",
        criteria,
        baseline=baseline.origin,
        candidate=candidate.origin,
        rows=rows,
        excluded=len(every_pair) - len(pairs),
        not_compared=list(dict.fromkeys(baseline.not_compared + candidate.not_compared)),
        warnings=list(dict.fromkeys(warnings)),
        **judged.findings,
    )
    report.versions["kernel"] = kernel_in_use()
    return report


def require_tensors(collection: Collection, role: str) -> None:
    if not collection.tensors and not collection.unreadable:
        others = len(collection.not_compared)
        seen = f", only {others} other file{'s' * (others > 1)}" if others else ""
        raise TwinrunError(
            f"the {role} {collection.origin or 'value'} holds no tensors{seen}. "
            "Check the path, and that the run saved its outputs."
        )


def selected_pairs(pairs: list[Pair], criteria: Criteria) -> list[Pair]:
    """Apply `include` and `exclude`. Rules and includes must fit a row, or a typo would pass."""
    for number, rule in enumerate(criteria.contract.rules, 1):
        if not any(_fits(pair, rule.match) for pair in pairs):
            raise TwinrunError(
                f"rule {number} of the contract (match = '{rule.match}') fits no row. Rows are "
                f"named like {_examples(pairs)}. Fix the pattern, or remove the rule."
            )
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


def _judge_all(pairs: Sequence[Pair], judges: Sequence[Judge], context: Context) -> Judgement:
    """Each judge in turn takes its pairs from those that are left. Rows keep the pairs' order."""
    rows: dict[str, Row] = {}
    warnings: list[str] = []
    findings: dict[str, Any] = {}
    for judge in judges:
        left = [pair for pair in pairs if pair.name not in rows]
        judged = judge.judge(judge.claim(left, context.criteria), context)
        rows.update((row.name, row) for row in judged.rows)
        warnings += judged.warnings
        findings |= judged.findings
    return Judgement([rows[pair.name] for pair in pairs], warnings, findings)


def _suggested_contract(pairs: Sequence[Pair]) -> str | None:
    try:
        return next(filter(None, (judge_named(name).suggest(pairs) for name in JUDGES)), None)
    except UnreadableError:
        return None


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
    with_nans = [row.name for row in rows if row.passed and row.baseline_nans]
    if with_nans and criteria.warn_of_nans:
        more = f" and {len(with_nans) - 1} more" if len(with_nans) > 1 else ""
        warnings.append(f"NaNs in the same places were taken as equal, in {with_nans[0]}{more}")
    return warnings
