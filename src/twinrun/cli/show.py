from pathlib import Path

import click

from twinrun.base.errors import TwinrunError
from twinrun.cli.console import complain
from twinrun.cli.destinations import STDOUT, check_destination, write_report
from twinrun.cli.options import PATH
from twinrun.report.document import read_report

_FORMATS_BY_SUFFIX = {".html": "html", ".md": "markdown", ".xml": "junit"}


@click.command(short_help="Render a saved report.")
@click.argument("report", type=PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "html", "junit", "classic"]),
    default="text",
    show_default=True,
    help="`classic` is the JSON layout of the scripts that twinrun replaces.",
)
@click.option("-o", "--output", type=PATH, default="-", metavar="FILE", help="Default: stdout.")
def command(report: Path, form: str, output: Path) -> None:
    """Render REPORT, a file written by --json. Exits with 0 whatever its verdict.

    \b
    Example:
      twinrun show report.json --format markdown -o summary.md
    """
    check_destination(output, [report])
    document = read_report(report)
    if form == "text" and output == STDOUT:
        for warning in document.warnings:
            complain("warning", warning)
    try:
        write_report(document, form, output)
    except (LookupError, AssertionError):
        raise TwinrunError(
            f"{report} is damaged: its parts do not fit together. Write it again with --json."
        ) from None
    if form == "text" and (meant := _FORMATS_BY_SUFFIX.get(output.suffix.lower())):
        complain("warning", f"{output} holds plain text. Did you mean --format {meant}?")
