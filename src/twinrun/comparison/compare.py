"""Two collections in, one report out: pair, measure, judge."""

from collections.abc import Iterator, Sequence

from twinrun.base.errors import TwinrunError, UnreadableError, first_of
from twinrun.base.hashing import file_sha256
from twinrun.base.threads import thread_pool
from twinrun.comparison.evidence import skipped_items, unjudged_caveats, with_text_rows
from twinrun.comparison.judges import Context, Judge, Judgement, judge_named
from twinrun.comparison.judges.limits import LimitsJudge
from twinrun.comparison.judges.text import TextJudge
from twinrun.comparison.metrics.block import kernel_in_use
from twinrun.comparison.metrics.measure import Measure, Progress, measure_all
from twinrun.comparison.pairing import Pair, add_reference, pair_up
from twinrun.comparison.selection import idle_globs, selected_pairs
from twinrun.contract import Caution, Criteria, matches
from twinrun.contract.maps import Side
from twinrun.report.document import Report, new_report
from twinrun.report.evidence import SkippedItem
from twinrun.report.rows import Row
from twinrun.tensors.tensor import Collection

_SUGGESTED = ("logits", "mask")


def compare_collections(
    baseline: Collection,
    candidate: Collection,
    criteria: Criteria,
    *,
    reference: Collection | None = None,
    judge: Judge | None = None,
    set_aside: Sequence[SkippedItem] = (),
    suggest_maps: bool = False,
    hash_files: bool = False,
    progress: Progress | None = None,
    measure: Measure | None = None,
) -> Report:
    """`judge` takes the place of the limits, for pairs that the contract names no judge for.

    Raises TwinrunError when there is nothing to compare, or a rule fits no row.
    """
    baseline = as_rows(baseline, criteria, "baseline")
    candidate = as_rows(candidate, criteria, "candidate")
    every_pair = pair_up(baseline, candidate)
    pairs = selected_pairs(every_pair, criteria)
    if reference:
        from twinrun.comparison.judges.yardstick import YardstickJudge

        reference = as_rows(reference, criteria, "reference")
        add_reference(pairs, baseline, reference)
        judge = YardstickJudge()
    context = Context(criteria, progress, measure or measure_all)
    judged = _judge_all(pairs, judge or LimitsJudge(), context)
    rows, findings = judged.rows, judged.findings
    if not criteria.contract.judges and any(row.status == "differs" for row in rows):
        findings["suggested_contract"] = _suggested_contract(pairs, rows)
    if suggest_maps and any(map(_did_not_pair, rows)):
        from twinrun.comparison.mapping.suggest import suggest_map

        any_file = baseline.single_file and candidate.single_file
        findings["suggested_map"] = suggest_map(every_pair, any_file=any_file)
    errors = _add_file_hashes(rows, baseline, candidate) if hash_files else []
    skipped = [*set_aside, *skipped_items(baseline, candidate, pairs, criteria)]
    cautions = [
        *criteria.cautions,
        *(Caution(caveat, "") for caveat in unjudged_caveats(skipped, criteria)),
        *judged.cautions,
        *idle_globs(every_pair, [item.name for item in skipped], criteria),
        *(
            Caution.of(f"--read-as '{glob}' fits no file")
            for glob in baseline.unused_hints
            if glob in candidate.unused_hints
        ),
    ]
    warnings = [*baseline.warnings, *candidate.warnings, *(reference.warnings if reference else ())]
    warnings += [*(each.warning for each in cautions), *_warnings(rows, criteria), *judged.warnings]
    report = new_report(
        "compare",
        criteria,
        baseline=baseline.origin,
        candidate=candidate.origin,
        reference=reference and reference.origin,
        rows=rows,
        excluded=len(every_pair) - len(pairs),
        not_compared=list(dict.fromkeys(baseline.not_compared + candidate.not_compared)),
        errors=sorted(errors),
        skipped=skipped,
        caveats=list(dict.fromkeys(each.caveat for each in cautions if each.caveat)),
        warnings=list(dict.fromkeys(filter(None, warnings))),
        **findings,
    )
    report.versions["kernel"] = kernel_in_use()
    return report


def as_rows(run: Collection, criteria: Criteria, role: str) -> Collection:
    """The run as the contract reads it. All roles but the candidate take the baseline's maps."""
    run = with_text_rows(run, criteria)
    _require_tensors(run, role)
    if maps := criteria.contract.maps:
        from twinrun.comparison.mapping.apply import apply_maps

        side: Side = "candidate" if role == "candidate" else "baseline"
        return apply_maps(run, maps, side)
    return run


def _require_tensors(collection: Collection, role: str) -> None:
    if not collection.tensors and not collection.unreadable:
        others = len(collection.not_compared)
        seen = f", only {others} other {'file' if others == 1 else 'files'}" if others else ""
        option = " If those files are its outputs, add --all-files." if others else ""
        cure = f"Check the path, and that the run saved its outputs.{option}"
        cause = f"the {role} {collection.origin or 'value'} holds no tensors{seen}."
        raise TwinrunError(" ".join([cause, cure, *collection.warnings]))


def _judge_all(pairs: Sequence[Pair], last: Judge, context: Context) -> Judgement:
    """Each judge in turn claims pairs, and the last takes the rest. Rows keep the pairs' order."""
    contract = context.criteria.contract
    judges = [*([TextJudge()] if last.has_values else []), *map(judge_named, contract.judges)]
    if contract.maps:
        from twinrun.comparison.mapping.copies import CopiesJudge, name_shards

        judges.insert(0, CopiesJudge(context))
    rows: dict[str, Row] = {}
    whole = Judgement([])
    for judge in (*judges, last):
        left = [pair for pair in pairs if pair.name not in rows] if rows else pairs
        part = judge.judge(left if judge is last else judge.claim(left, context.criteria), context)
        rows.update((row.name, row) for row in part.rows)
        whole.warnings += part.warnings
        whole.cautions += part.cautions
        whole.findings |= part.findings
    whole.rows = [rows[pair.name] for pair in pairs]
    if contract.maps:
        name_shards(pairs, whole.rows)
    return whole


def _did_not_pair(row: Row) -> bool:
    return not row.passed and (
        row.status == "missing" or any(broken.limit == "shape" for broken in row.broken)
    )


def _is_about_values(row: Row) -> bool:
    """No judge forgives another shape or dtype, or a NaN."""
    return row.measured and all(broken.limit != "dtype" for broken in row.broken)


def _suggested_contract(pairs: Sequence[Pair], rows: Sequence[Row]) -> str | None:
    numeric = [(pair, row) for pair, row in zip(pairs, rows, strict=True) if row.judge != "text"]
    differing = [pair for pair, row in numeric if row.status == "differs"]
    alike = [pair for pair, row in numeric if row.status == "differs" and _is_about_values(row)]
    try:
        table = differing and judge_named("detections").suggest([pair for pair, _ in numeric])
        rules = (judge_named(name).suggest(alike) for name in _SUGGESTED if alike)
        return table or "".join(filter(None, rules)) or None
    except UnreadableError:  # A row reports it, or the baseline is a snapshot.
        return None


def _add_file_hashes(rows: list[Row], baseline: Collection, candidate: Collection) -> list[str]:
    """Returns the errors of files that changed after they were read: those must not pass."""
    files = baseline.files | candidate.files
    errors: list[str] = []

    def sha256(path: str) -> str | None:
        try:
            return files[path].sha256() if path in files else file_sha256(path)
        except UnreadableError as error:
            errors.append(str(error))
            return None

    paths = {path for row in rows for path in (row.baseline_path, row.candidate_path) if path}
    with thread_pool() as pool:
        hashes: dict[str | None, str | None] = dict(
            zip(paths, pool.map(sha256, paths), strict=True)
        )
    for row in rows:
        row.baseline_sha256 = hashes.get(row.baseline_path)
        row.candidate_sha256 = hashes.get(row.candidate_path)
    return errors


def _warnings(rows: Sequence[Row], criteria: Criteria) -> Iterator[str]:
    yield from (
        f"--exclude '{glob}' may not fit all that the unreadable {row.name} holds; end it with *"
        for row in rows
        if row.status == "error"
        for glob in criteria.exclude
        if matches(row.name, glob)
    )
    with_nans = [row.name for row in rows if row.baseline_nans and row.passed]
    if with_nans and criteria.warn_of_nans:
        yield f"NaNs in the same places were taken as equal, in {first_of(with_nans)}"
