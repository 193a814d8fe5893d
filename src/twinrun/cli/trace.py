"""`twinrun trace`."""

import click

from twinrun.cli.help import GroupedCommand
from twinrun.cli.launch_options import LAUNCH_SETTINGS, launch_options
from twinrun.cli.options import Judging, judging_options
from twinrun.launching.options import LaunchOptions


@click.command(cls=GroupedCommand, context_settings=LAUNCH_SETTINGS)
@click.argument("job", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "-n",
    "launches",
    default=3,
    show_default=True,
    metavar="N",
    help="Stop looking for a difference once this many launches agree.",
)
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="NAME",
    help="Apply a control, to look for the next cause. Repeatable.",
)
@click.option(
    "--save-op",
    is_flag=True,
    help="Launch once more to save the op's inputs and outputs, with a script that replays it.",
)
@launch_options
@judging_options
def command(
    job: tuple[str, ...],
    launches: int,
    controls: tuple[str, ...],
    save_op: bool,
    launching: LaunchOptions,
    judging: Judging,
) -> None:
    """Name the torch op and source line where two launches part.

    COMMAND is launched as it is until two launches differ, and then again with every op traced.
    The script needs no changes. {out} is a new empty folder for each launch's outputs.

    \b
    Example:
      twinrun trace -- python infer.py --output {out}
    """
    from twinrun.checks.trace.run import trace_launches

    judging.deliver(
        trace_launches(job, launches, controls, judging.criteria, launching, save_op=save_op)
    )
