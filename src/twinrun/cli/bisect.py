"""`twinrun bisect`"""

from pathlib import Path

import click

from twinrun.cli.console import emit
from twinrun.cli.destinations import check_destination
from twinrun.cli.help import GroupedCommand
from twinrun.cli.launch_options import LAUNCH_SETTINGS, launch_options
from twinrun.cli.options import PATH, Judging, judging_options
from twinrun.launching.options import LaunchOptions
from twinrun.render.wording.phrases import printable
from twinrun.render.wording.stages import shell_line


@click.command(cls=GroupedCommand, context_settings=LAUNCH_SETTINGS)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("--plan", type=PATH, metavar="FILE", help="The command, controls and stages.")
@click.option("-n", "launches", type=int, metavar="N", help="Launches that must agree. Default: 3.")
@click.option("--max-launches", type=int, metavar="N", help="Stop after so many. Default: 150.")
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="CONTROL",
    help="Search this too: an opt-in name, KEY=VALUE, or '--flag value'. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Print the commands, and launch nothing.")
@launch_options
@judging_options
def command(
    words: tuple[str, ...],
    plan: Path | None,
    launches: int | None,
    max_launches: int | None,
    controls: tuple[str, ...],
    dry_run: bool,
    launching: LaunchOptions,
    judging: Judging,
) -> None:
    """Find the fewest controls that make a job repeatable.

    In COMMAND, {out} is a new folder for the launch's results, {port} a free port and {name} the
    launch's name. `twinrun controls` lists what is searched.

    \b
    Examples:
      twinrun bisect -- python infer.py --output {out}
      twinrun bisect --plan plan.toml --dir runs/compile
    """
    from twinrun.checks.bisect.request import known_launches, make_plan
    from twinrun.checks.bisect.run import bisect_plan

    planned = make_plan(words, plan, launches, controls, judging.criteria, launching)
    for destination in judging.destinations.values():
        check_destination(destination, [planned.contract_path])
    if not dry_run:
        judging.deliver(bisect_plan(planned, max_launches))
    for heading, commands in known_launches(planned).items():
        emit(f"# {printable(heading)}\n" + "".join(f"{shell_line(each)}\n" for each in commands))
    if planned.stages:
        emit("# Then the first repeatable stage, without each of its controls in turn.\n")
    else:
        emit("# If these differ, the search goes on with the controls that can matter.\n")
