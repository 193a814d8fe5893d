"""A report in words. Each command has a module here, with `headline` and `details`."""

from importlib import import_module

from twinrun.render.blocks import Block
from twinrun.report.document import Report, has_only_errors


def describe(report: Report) -> tuple[str, list[Block]]:
    """The headline, without the verdict, and the details."""
    if has_only_errors(report):
        return f"{report.command} stopped before it judged anything", []
    wording = import_module(f"{__name__}.{report.command}")
    return "; ".join([wording.headline(report), *report.caveats]), list(wording.details(report))
