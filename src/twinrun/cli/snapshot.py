from pathlib import Path

import click

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.snapshot import SUFFIX, is_snapshot
from twinrun.cli.console import complain, emit, progress_bar
from twinrun.cli.destinations import STDOUT, check_destination
from twinrun.cli.options import PATH, RUN, jobs_option, read_as_option
from twinrun.render.wording.phrases import counted, listed


@click.command(short_help="Write a golden file of a run, small enough to commit.")
@click.argument("run", type=RUN)
@click.option(
    "-o", "--output", type=PATH, required=True, metavar=f"NAME{SUFFIX}", help="Where to write it."
)
@click.option("--all-files", is_flag=True, help="Keep a digest of every other file too.")
@read_as_option
@jobs_option
def command(run: Path | str, output: Path, all_files: bool, read_as: tuple[str, ...]) -> None:
    """Write a snapshot of RUN, a file or a folder, for `compare` to take as its baseline.

    It keeps about 3 KB a tensor. That decides equality exactly, and rmse and relative_l2 to
    within 20%.

    \b
    Example:
      twinrun snapshot runs/good -o golden.snapshot.json
      twinrun compare golden.snapshot.json runs/new --relative-l2 1e-4
    """
    from twinrun.checks.snapshot.document import snapshot_text
    from twinrun.checks.snapshot.run import take_snapshot
    from twinrun.sources import collect
    from twinrun.sources.hints import parse_hint

    if is_snapshot(run):
        raise TwinrunError(f"{run} is a snapshot already. Give the run's own files.")
    check_destination(output, [Path(run)])
    if output != STDOUT and output.is_file() and output.stat().st_size and not is_snapshot(output):
        raise TwinrunError(f"{output} is not a snapshot, so it is not replaced. Give a new name.")
    collection = collect(run, [parse_hint(text) for text in read_as])
    with progress_bar("reading") as progress:
        snapshot = take_snapshot(collection, all_files=all_files, progress=progress)

    for warning in collection.warnings:
        complain("warning", warning)
    for glob in collection.unused_hints:
        complain("warning", f"--read-as '{glob}' fits no file")
    if collection.not_compared and not all_files:
        others = listed(collection.not_compared)
        complain("warning", f"left out, holding no tensors: {others}. --all-files takes them in")
    if with_nans := [entry.name for entry in snapshot.tensors if entry.values.nans]:
        complain("warning", f"NaNs in {listed(with_nans)} will fail unless a rule says equal_nan")
    text = snapshot_text(snapshot)
    if output == STDOUT:
        emit(text)
    else:
        write_atomically(output, text)
        tensors = counted(len(snapshot.tensors), "tensor")
        emit(f"Wrote {output}: {tensors} in {len(text) / 1000:,.1f} KB\n")
