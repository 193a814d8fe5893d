"""What lay beside the rows, and was not judged."""

from collections.abc import Iterator

from twinrun.render.blocks import Advice, Block, Fact, Facts, Section
from twinrun.render.wording.phrases import listed
from twinrun.report.document import Report

_MOST_SHOWN = 5


def skipped_blocks(report: Report) -> Iterator[Block]:
    if report.not_compared:
        yield f"not compared, no tensors inside: {listed(report.not_compared, 3)}"
    differing = [item for item in report.skipped if item.differs]
    if not differing:
        return
    facts = Facts([Fact(item.name, item.reason) for item in differing[:_MOST_SHOWN]])
    rest = [f"and {len(differing) - _MOST_SHOWN:,} more"] if differing[_MOST_SHOWN:] else []
    yield Section("different, and not judged", [facts, *rest])
    if not report.contract.all_files and not all(item.is_string for item in differing):
        yield Advice("To judge every file, add --all-files; --exclude then leaves out the logs.")
