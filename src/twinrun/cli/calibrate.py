import math
import sys
from pathlib import Path

import click

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.snapshot import is_snapshot
from twinrun.cli.console import complain, emit, progress_bar
from twinrun.cli.destinations import STDOUT, check_destination
from twinrun.cli.options import PATH, RUN, jobs_option, read_as_option
from twinrun.render.blocks import Block, Fact, Facts
from twinrun.render.text import draw
from twinrun.render.wording.phrases import counted, figure, listed
from twinrun.report.verdict import EXIT_CODES

_MOST_REFUSALS = 8


@click.command(short_help="Write a contract from the noise between launches.")
@click.argument("runs", type=RUN, nargs=-1, required=True, metavar="RUN RUN...")
@click.option(
    "-o", "--output", type=PATH, required=True, metavar="CONTRACT.toml", help="Where to write it."
)
@click.option(
    "--margin",
    type=float,
    default=3,
    show_default=True,
    metavar="X",
    help="Each limit is X times the largest distance between two launches.",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Do not gate these. Repeatable.")
@click.option("--all-files", is_flag=True, help="Every file counts, and the contract says so.")
@read_as_option
@jobs_option
def command(
    runs: tuple[Path | str, ...],
    output: Path,
    margin: float,
    exclude: tuple[str, ...],
    all_files: bool,
    read_as: tuple[str, ...],
) -> None:
    """Write a contract that reruns of a job meet, from several launches of it.

    Its limits are on relative_l2, which a snapshot can judge too. If the launches differ about as
    much as the signal, nothing is written and the exit code is 3.

    \b
    Example:
      twinrun calibrate runs/0 runs/1 runs/2 runs/3 -o contract.toml
    """
    from twinrun.checks.calibrate.contract import contract_text
    from twinrun.checks.calibrate.limits import calibrate
    from twinrun.sources import collect
    from twinrun.sources.hints import parse_hint

    _check_usage(runs, output, margin)
    hints = [parse_hint(text) for text in read_as]
    collections = [collect(run, hints) for run in runs]
    with progress_bar("comparing") as progress:
        calibration = calibrate(
            collections, margin, exclude, all_files=all_files, progress=progress
        )

    rows = calibration.rows
    for warning in dict.fromkeys(warning for run in collections for warning in run.warnings):
        complain("warning", warning)
    for caveat in calibration.caveats:
        complain("warning", f"{caveat}. To gate every file, add --all-files")
    if refused := [Fact(row.name, row.refusal) for row in rows if row.refusal]:
        emit(_refusal_text(refused, len(rows)), sys.stderr if output == STDOUT else None)
        sys.exit(EXIT_CODES["inconclusive"])
    if len(runs) == 2:
        complain("warning", "two launches cannot show how the noise varies. Four give safer limits")
    if split := [row for row in rows if row.modes]:
        widest = max(split, key=lambda row: row.limit)
        groups = " | ".join(", ".join(str(runs[i]) for i in mode) for mode in widest.modes)
        complain(
            "warning",
            f"the launches fall into separate modes ({groups}) in "
            f"{listed([row.name for row in split])}, so changes up to relative_l2 "
            f"{figure(widest.limit)} will pass. Check that all of them ran the same code",
        )
    if names := [row.name for row in rows if row.has_nans]:
        complain("warning", f"every launch has NaNs in {listed(names)}; the contract allows them")
    text = contract_text(calibration)
    if output == STDOUT:
        emit(text)
        return
    write_atomically(output, text)
    limited = sum(row.limit > 0 for row in rows)
    emit(
        f"Wrote {output} from {len(runs)} launches: limits for {counted(limited, 'tensor')} "
        f"with a margin of {margin:g}x, exact equality for {len(rows) - limited:,}\n"
    )


def _check_usage(runs: tuple[Path | str, ...], output: Path, margin: float) -> None:
    if len(runs) < 2:
        raise click.UsageError("noise shows only between launches. Give at least two runs.")
    if not 1 <= margin < math.inf:
        raise click.UsageError("--margin must be 1 or more, or these very launches would fail.")
    if output.suffix.lower() in (".json", ".yaml", ".yml"):
        raise click.UsageError(f"the contract is TOML. Name it {output.with_suffix('.toml')}.")
    for run in runs:
        if is_snapshot(run):
            raise TwinrunError(f"{run} is a snapshot. Give the launches' own files.")
    check_destination(output, map(Path, runs))
    if output != STDOUT and output.is_file() and not _is_replaceable(output):
        raise TwinrunError(
            f"{output} was not written by calibrate, so it is not replaced. "
            "Give a new name, or delete it first."
        )


def _is_replaceable(path: Path) -> bool:
    from twinrun.checks.calibrate.contract import HEADER

    try:
        with path.open("rb") as file:
            return file.read(len(HEADER)) in (b"", HEADER.encode())
    except OSError:
        return False


def _refusal_text(refused: list[Fact], total: int) -> str:
    headline = (
        f"INCONCLUSIVE  {len(refused):,} of {counted(total, 'tensor')} too noisy for any limit "
        "to mean something; no contract written"
    )
    blocks: list[Block] = [Facts(refused[:_MOST_REFUSALS])]
    if rest := refused[_MOST_REFUSALS:]:
        blocks.append(f"and {len(rest):,} more: {listed([fact.label for fact in rest])}")
    blocks.append("Find the cause with twinrun bisect, or leave them ungated with --exclude.")
    return "\n".join([headline, *draw(blocks), ""])
