"""What a verdict covers, and what it does not."""

from collections import Counter
from collections.abc import Iterator

from twinrun.contract import Rule
from twinrun.render.wording.phrases import counted, listed
from twinrun.render.wording.stages import outcome
from twinrun.report.document import Report
from twinrun.report.ranking import STATUSES, all_images


def status_counts(report: Report) -> list[tuple[str, int]]:
    count = Counter[str](row.status for row in report.rows)
    return [(status, count[status]) for status in STATUSES if count[status]]


def judged(report: Report) -> Iterator[tuple[str, str]]:
    """Each subject, and what it was held to."""
    if report.engine:
        checks = report.engine.checks.by_name()
        if names := [name for name, check in checks.items() if check.verdict]:
            yield counted(len(report.engine.frames), "frame"), ", ".join(names)
    if stages := [stage for stage in report.stages if stage.repeatable is not None]:
        launches = counted(sum(len(stage.runs) for stage in stages), "launch", "launches")
        yield (
            (f"stage {stages[0].name}", outcome(stages[0]))
            if len(stages) == 1
            else (launches, f"in {len(stages)} stages")
        )
    rule = report.contract.detections
    if rule and (images := [i for i, _ in all_images(report) if i.verdict in ("pass", "fail")]):
        limits = (f"{k} {getattr(rule, k):g}" for k in ("min_score", "min_iou", "max_score_delta"))
        yield counted(len(images), "pair of images", "pairs of images"), ", ".join(limits)
    rules = Counter(row.rule for row in report.rows if row.verdict in ("pass", "fail"))
    for index, count in rules.items():
        limits_of = report.contract.rule_at(index)
        which = "" if limits_of.match == "*" else f" in {limits_of.match}"
        yield counted(count, "tensor") + which, _limits(limits_of, report)


def not_judged(report: Report) -> Iterator[str]:
    for label, items in _gaps(report):
        if items:
            yield f"{label}: {listed(items)}"
    for status, label in (
        ("error", "could not be compared"),
        ("inconclusive", "cannot be decided"),
        ("not_judged", "raw values, shown only"),
    ):
        if names := [row.name for row in report.rows if row.status == status]:
            yield f"{label}: {listed(names, 2)}"
    if report.excluded:
        yield f"left out by --include or --exclude: {counted(report.excluded, 'tensor')}"
    if report.not_compared:
        yield f"no tensors inside: {listed(report.not_compared, 3)}"
    if report.scope:
        yield f"scope: {report.scope}"


def _gaps(report: Report) -> Iterator[tuple[str, list[str]]]:
    if report.engine:
        checks = report.engine.checks
        yield "no verdict", [name for name, check in checks.by_name().items() if not check.verdict]
        yield "not confirmed", checks.signature.unconfirmed
        yield "no batch axis", checks.batch.unbatched
        yield "batch sizes not run", [str(b.size) for b in checks.batch.batches if b.not_run]
    yield "detections", [i.name for i, _ in all_images(report) if i.verdict not in ("pass", "fail")]
    yield "no verdict", [stage.name for stage in report.stages if stage.repeatable is None]
    yield "unconfirmed", sorted({name for stage in report.stages for name in stage.unconfirmed})
    if report.bisect:
        yield "controls not tried", [each.control for each in report.bisect.set_aside]
        yield "controls that cannot matter here", list(report.bisect.skipped)
    if report.trace:
        yield "partial", report.trace.partial
        yield "not traced", report.trace.not_traced


def _limits(rule: Rule, report: Report) -> str:
    if not rule.limits:
        return "the baseline's own noise" if report.noise else "exact equality"
    text = ", ".join(f"{key} {limit:.15g}" for key, limit in rule.limits.items())
    return text + (" on [{:g}, {:g}]".format(*rule.rescale.to) if rule.rescale else "")
