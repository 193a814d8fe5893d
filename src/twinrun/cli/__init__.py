"""The command line. One module a command, each with a Click `command`, loaded when asked for."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from twinrun.base.signals import HELD_SIGNALS
from twinrun.base.version import VERSION
from twinrun.cli.console import complain, explain

COMMANDS = (
    "compare",
    "engine",
    "locate",
    "repeat",
    "bisect",
    "trace",
    "calibrate",
    "snapshot",
    "show",
    "inspect",
    "controls",
    "demo",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from twinrun.comparison.metrics.block import kernel_in_use

        click.echo(f"twinrun {VERSION} ({kernel_in_use()})")
        context.exit()


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version, and which kernel is in use.",
)
def twinrun() -> None:
    """Did my model's numbers change, and why?

    Exit codes: 0 pass, 1 fail, 2 error, 3 inconclusive.

    \b
    Example:
      twinrun compare runs/old runs/new --atol 1e-3
    """


def _stand_in_for_closed_streams() -> None:
    """After `>&-`, the next file that is opened would become stdout, for us and for launches."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, open(descriptor, "r+"))  # noqa: SIM115


def main() -> NoReturn:
    """Run a command. Exit code 1 means a failed check, so no accident may exit with it."""
    try:
        _stand_in_for_closed_streams()
        try:
            if any(word.startswith(("--json", "--junit", "--html")) for word in sys.argv):
                from twinrun.cli.destinations import void_earlier_reports

                void_earlier_reports(sys.argv[1:])
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HELD_SIGNALS)
        sys.exit(twinrun.main(prog_name="twinrun", standalone_mode=False))
    except click.ClickException as error:
        error.show()
    except (click.Abort, KeyboardInterrupt):
        complain("error", "interrupted")
        sys.exit(130)
    except Exception as error:
        explain(error)
    sys.exit(2)
