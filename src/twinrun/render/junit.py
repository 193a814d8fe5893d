"""A report as JUnit XML, which is green exactly when the verdict is pass."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from twinrun.render.blocks import CheckResult
from twinrun.render.text import draw, text_lines
from twinrun.render.wording import describe
from twinrun.render.wording.detections import detection_blocks, detection_headline
from twinrun.render.wording.phrases import printable
from twinrun.render.wording.rows import reasons
from twinrun.report.document import Report
from twinrun.report.verdict import Verdict

# CI counts a skip as green, so only what was never meant to be judged may be one.
_TAGS: dict[Verdict | None, str] = {
    "fail": "failure",
    "error": "error",
    "inconclusive": "error",
    None: "skipped",
}


class _Case(NamedTuple):
    group: str
    name: str
    verdict: Verdict | None
    lines: Sequence[str] = ()


def render_junit(report: Report) -> str:
    text = [*text_lines(report), *(f"  warning: {warning}" for warning in report.warnings)]
    cases = [_Case("", "verdict", report.verdict, text), *_parts(report)]
    tags = Counter(_TAGS.get(case.verdict) for case in cases)
    totals = {
        "name": f"twinrun {report.command}",
        "tests": str(len(cases)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        totals,
        skipped=str(tags["skipped"]),
        timestamp=printable(report.created),
        hostname=printable(report.host),
    )
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("verdict", "baseline", "candidate", "contract_sha256"):
        if value := getattr(report, name):
            ElementTree.SubElement(properties, "property", name=name, value=printable(value))
    suite.extend(_element(case, report.command) for case in cases)
    ElementTree.indent(root, " ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _parts(report: Report) -> Iterator[_Case]:
    """The parts that the verdict is the gravest of. A search's failing stages are not such."""
    results = [block for block in describe(report)[1] if isinstance(block, CheckResult)]
    for each in results:
        yield _Case("checks", each.name, each.verdict, [each.summary, *draw(each.blocks, "")])
    if report.engine and not results:
        for name, check in report.engine.checks.by_name().items():
            yield _Case("checks", name, check.verdict)
    if report.command == "compare":
        for frame in report.detections:
            lines = [detection_headline([frame]), *draw(detection_blocks([frame]))]
            yield _Case(
                "detections", frame.name, frame.verdict, () if frame.verdict == "pass" else lines
            )
        for row in report.rows:
            yield _Case(
                "rows", row.name, row.verdict, () if row.passed else draw(reasons(report, row), "")
            )


def _element(case: _Case, command: str) -> ElementTree.Element:
    group = ".".join(filter(None, ("twinrun", command, case.group)))
    element = ElementTree.Element("testcase", classname=group, name=printable(case.name))
    # `printable` also spells out every character that XML forbids.
    lines = [printable(line) for line in case.lines]
    if case.verdict == "pass":
        if lines:
            ElementTree.SubElement(element, "system-out").text = "\n".join(lines)
        return element
    message = lines[0] if lines else case.verdict or "not judged"
    outcome = ElementTree.SubElement(element, _TAGS[case.verdict], message=message)
    if case.verdict:
        outcome.set("type", case.verdict)
        outcome.text = "\n".join(lines)
    return element
