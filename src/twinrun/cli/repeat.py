"""`twinrun repeat`."""

import click

from twinrun.cli.help import GroupedCommand
from twinrun.cli.launch_options import LAUNCH_SETTINGS, launch_options
from twinrun.cli.options import Judging, judging_options
from twinrun.launching.options import LaunchOptions


@click.command(
    cls=GroupedCommand,
    short_help="See whether a job gives the same outputs in every launch.",
    context_settings=LAUNCH_SETTINGS,
)
@click.argument("job", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "-n", "launches", default=3, show_default=True, metavar="N", help="Launches that must agree."
)
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="NAME",
    help="Apply a control; see `twinrun controls`. Repeatable.",
)
@launch_options
@judging_options
def command(
    job: tuple[str, ...],
    launches: int,
    controls: tuple[str, ...],
    launching: LaunchOptions,
    judging: Judging,
) -> None:
    """Launch COMMAND afresh several times, and see whether its outputs agree.

    In COMMAND, {out} is a new empty folder for the launch's outputs (also in $TWINRUN_OUT), {port}
    is a free port, and {name} is the launch's name. No shell is involved.

    \b
    Example:
      twinrun repeat -n 5 -- python infer.py --output {out}
    """
    from twinrun.checks.repeat.run import repeat_launches

    judging.deliver(repeat_launches(job, launches, controls, judging.criteria, launching))
