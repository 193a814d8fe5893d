"""`twinrun controls`"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from twinrun.cli.console import emit
from twinrun.render.blocks import Fact, Facts, Table
from twinrun.render.text import draw

if TYPE_CHECKING:
    from twinrun.launching.controls import Control


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
def command(names: tuple[str, ...]) -> None:
    """List the controls, and which apply here.

    With names, show what those controls set, what they cost and where they come from.

    \b
    Examples:
      twinrun controls
      twinrun controls deterministic-algorithms
    """
    from twinrun.launching.controls import find_controls

    chosen = [control for name in names for control in find_controls([name])]
    lines = [line for control in chosen for line in _details(control)] if names else _overview()
    emit("".join(f"{line}\n" for line in lines))


def _overview() -> Iterator[str]:
    from twinrun.checks.bisect.candidates import why_not_here
    from twinrun.launching.controls import catalogue

    table = [
        (name, why_not_here(control) or ("opt-in" if control.opt_in else "yes"), control.cures)
        for name, control in catalogue().items()
    ]
    yield from draw([Table(table, ("CONTROL", "HERE", "CURES"))], indent="")
    yield ""
    yield "HERE is for this machine and this Python. `bisect` goes by what the job itself uses."
    yield "An opt-in control joins a search through --control NAME."


def _details(control: "Control") -> Iterator[str]:
    from twinrun.launching.controls.paste import python_lines, shell_lines

    facts: dict[str, Sequence[str | None]] = {
        "cures": [control.cures],
        "needs": [", ".join(control.needs)],
        "opt-in": [control.opt_in],
        "tried": [control.instead_of and f"only if {control.instead_of} crashes the job"],
        "cost": [control.cost],
        "shell": shell_lines([control]),
        "python": python_lines([control]),
        "source": [control.source],
    }
    yield control.name
    yield from draw([Facts([Fact(k, list(filter(None, v))) for k, v in facts.items() if any(v)])])
