"""What a stage's verdict does not say, for the report's first line and its warnings."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from filecmp import cmp
from pathlib import Path

from twinrun.contract import Caution
from twinrun.launching.controls.receipts import ControlStatus, saw_the_job
from twinrun.launching.grouping import LaunchPair
from twinrun.launching.launch import Launch
from twinrun.launching.options import LaunchOptions
from twinrun.launching.outputs import OutputCheck
from twinrun.report.document import Report
from twinrun.report.evidence import SkippedItem


def about_controls(statuses: Sequence[ControlStatus]) -> Iterator[Caution]:
    states = {"unconfirmed": "is unconfirmed", "idle": "had nothing to act on"}
    alike: dict[str, dict[str, None]] = defaultdict(dict)
    for each in statuses:
        if each.state in states:
            alike[f"{states[each.state]}: {each.reason}"][each.control] = None
    for fate, names in alike.items():
        yield Caution(
            "", f"{'each of' if len(names) > 1 else 'the control'} {', '.join(names)} {fate}"
        )


def about_launches(
    launches: Sequence[Launch], outputs: Sequence[OutputCheck], options: LaunchOptions
) -> Iterator[Caution]:
    if launch := next((each for each in launches if each.result.left_running), None):
        programs = ", ".join(launch.result.left_running)
        yield Caution(
            "a launch left processes running",
            f"{launch.place.name} left processes running ({programs}), "
            "which were ended, so what they had yet to write is not judged. "
            "Have the job wait for them, as `wait` does in a shell",
        )
    if any(each.only_numbers for each in outputs):
        yield Caution(
            "every tensor is empty",
            "every tensor is empty, and only the numbers saved beside them were judged. "
            "Check that the job had input",
        )
    ran = [launch for launch in launches if not launch.failure]
    if options.stdout and ran and _prints_nan(ran[0].place.stdout):
        yield Caution(
            "the job printed NaN",
            f"the job printed NaN, which equals any other NaN. See {ran[0].place.stdout}",
        )
    if options.stdout and not all(cmp(ran[0].place.log, each.place.log, False) for each in ran):
        yield Caution("stderr differs but was not judged", "")  # Python's logging writes there.
    if options.shuffle_listings and not all(saw_the_job(launch.receipts) for launch in ran):
        yield Caution(
            "listings may not have been shuffled",
            "--shuffle-listings acts through the probe, and the job left no receipt. "
            "It reaches Python 3.9+ that heeds PYTHONPATH",
        )


def _prints_nan(path: Path) -> bool:
    with path.open("rb") as lines:
        return any(map(re.compile(rb"(?i)\bnan\b").search, lines))


def about_hardware(pair: LaunchPair) -> Iterator[Caution]:
    """For launches that disagree."""
    first, second = pair
    if first.device == second.device and first.result.cpu == second.result.cpu:
        return
    kinds = [each.device if first.device != second.device else each.result.cpu for each in pair]
    where = [f"{kind} on {each.result.host}" for kind, each in zip(kinds, pair, strict=True)]
    yield Caution(
        "",
        f"launches that disagree ran on different hardware ({' and '.join(where)}), which is "
        "another question than repeatability. "
        f"Pin them with --host {shlex.quote(first.result.host or '')}, in a new --dir",
    )


def differing_elsewhere(outputs: Sequence[OutputCheck], comparison: Report) -> list[SkippedItem]:
    """What is not judged, and differs only in launches other than the pair that was compared."""
    sides = [each.unjudged for each in outputs if not each.problem]
    known = {item.name for item in comparison.skipped if item.differs}
    known |= {row.name for row in comparison.rows}
    reasons = {item.name: item.reason for item in comparison.skipped}
    return [
        SkippedItem(name, reasons.get(name, "only some launches wrote it"), True)
        for name in sorted({name for side in sides for name in side} - known)
        if len({side.get(name, "") for side in sides} - {None}) > 1
    ]
