"""What a verdict covers, and what it does not."""

from collections import Counter
from collections.abc import Iterator, Sequence

from twinrun.contract import Rule
from twinrun.render.blocks import Block, Coverage
from twinrun.render.html.scenes import images_by_check
from twinrun.render.wording.phrases import counted
from twinrun.render.wording.stages import outcome
from twinrun.report.document import Report
from twinrun.report.ranking import STATUSES, all_images

_SKIPPED = {True: "; not the same on both sides", False: "; equal bytes", None: ""}


def status_counts(report: Report) -> list[tuple[str, int]]:
    count = Counter[str](row.status for row in report.rows)
    return [(status, count[status]) for status in STATUSES if count[status]]


def covered(report: Report, details: Sequence[Block]) -> Coverage:
    """What the report's own fields show, after what the command's wording adds."""
    added = [block for block in details if isinstance(block, Coverage)]
    judged = {subject: how for each in added for subject, how in each.judged.items()}
    gaps = [gap for each in added for gap in each.not_judged.items()]
    not_judged: dict[str, list[str]] = {}
    for reason, names in (*gaps, *_gaps(report), *_left_out(report)):
        if names:
            not_judged.setdefault(reason, []).extend(names)
    return Coverage(judged | dict(_judged(report)), not_judged)


def _judged(report: Report) -> Iterator[tuple[str, str]]:
    """Each subject, and what it was held to."""
    if report.engine:
        checks = report.engine.checks.by_name()
        if names := [name for name, check in checks.items() if check.verdict]:
            yield counted(len(report.engine.frames), report.engine.noun), ", ".join(names)
    if stages := [stage for stage in report.stages if stage.repeatable is not None]:
        launches = counted(sum(len(stage.runs) for stage in stages), "launch", "launches")
        yield (
            (f"stage {stages[0].name}", outcome(stages[0]))
            if len(stages) == 1
            else (launches, f"in {len(stages)} stages")
        )
    for check, images in images_by_check(report).items():
        if count := sum(image.verdict in ("pass", "fail") for image in images):
            keys = ("min_score", "min_iou", "max_score_delta")
            limits = ", ".join(f"{k} {getattr(report.contract.detections, k):g}" for k in keys)
            yield f"{counted(count, 'image')}, {check}", limits
    rules = Counter(row.rule for row in report.rows if row.verdict in ("pass", "fail"))
    for index, count in rules.items():
        limits_of = report.contract.rule_at(index)
        which = "" if limits_of.match == "*" else f" in {limits_of.match}"
        noun = "answer" if limits_of.judge == "generations" else "tensor"
        yield counted(count, noun) + which, _limits(limits_of, report)


def _left_out(report: Report) -> Iterator[tuple[str, list[str]]]:
    for status, label in (
        ("error", "could not be compared"),
        ("inconclusive", "cannot be decided"),
        ("not_judged", "raw values, shown only"),
    ):
        yield label, [row.name for row in report.rows if row.status == status]
    yield (
        "what follows a fork",
        [row.name for row in report.rows if row.meaning and row.meaning.forks],
    )
    if report.excluded:
        yield "left out by --include or --exclude", [counted(report.excluded, "tensor")]
    for item in sorted(report.skipped, key=lambda item: not item.differs):
        yield f"{item.reason}{_SKIPPED[item.differs]}", [item.name]
    if not report.skipped:  # Reports of the first release have only this list.
        yield "no tensors inside", report.not_compared
    if report.scope:
        yield "scope", [report.scope]


def _gaps(report: Report) -> Iterator[tuple[str, list[str]]]:
    if report.engine:
        checks = report.engine.checks
        yield "no verdict", [name for name, check in checks.by_name().items() if not check.verdict]
        yield "not confirmed", checks.signature.unconfirmed
        yield "samples left out of batches", list(map(str, checks.batch.left_out))
        yield "no batch axis", checks.batch.unbatched
        yield "batch sizes not run", [str(b.size) for b in checks.batch.batches if b.not_run]
    yield "detections", [i.name for i, _ in all_images(report) if i.verdict not in ("pass", "fail")]
    yield "no verdict", [stage.name for stage in report.stages if stage.problem]
    yield "unconfirmed", sorted({name for stage in report.stages for name in stage.unconfirmed})
    if report.bisect:
        yield "controls not tried", [each.control for each in report.bisect.set_aside]
        yield "controls that cannot matter here", list(report.bisect.skipped)
    if report.trace:
        yield "partial", report.trace.partial
        yield "not traced", report.trace.not_traced


def _limits(rule: Rule, report: Report) -> str:
    limits = [f"{key} {limit:.15g}" for key, limit in rule.limits.items()]
    if limits and rule.rescale:
        limits[-1] += " on [{:g}, {:g}]".format(*rule.rescale.to)
    if rule.judge:
        own = [f"{key} {limit}" for key, limit in rule.judge_limits.items()]
        limits += [f"as {rule.judge}", *(own if own or report.reference else ["default limits"])]
    if report.reference:
        factor = f", times {rule.reference_factor:g}" if rule.reference_factor else ""
        limits.append(f"the baseline's own distance from the reference{factor}")
    return ", ".join(limits) or ("the baseline's own noise" if report.noise else "exact equality")
