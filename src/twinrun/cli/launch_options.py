"""The options that `repeat`, `bisect` and `trace` share, and their live progress."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from twinrun.base.errors import TwinrunError
from twinrun.cli.console import emit
from twinrun.cli.options import PATH, stack
from twinrun.launching.options import (
    LAUNCHERS,
    LaunchArguments,
    LaunchProgress,
    make_launch_options,
)
from twinrun.render.wording.phrases import printable
from twinrun.render.wording.stages import duration

LAUNCH_SETTINGS = {"allow_interspersed_args": False}
"""Context settings under which the flags that follow COMMAND are COMMAND's own."""

_launch_options = stack(
    click.option(
        "--dir",
        type=PATH,
        metavar="DIR",
        help="Where launches go; the same DIR resumes. Default: a new folder in ./twinrun-runs.",
    ),
    click.option("--env", multiple=True, metavar="KEY=VALUE", help="Set in launches. Repeatable."),
    click.option(
        "--collect",
        type=PATH,
        multiple=True,
        metavar="PATH",
        help="Copy this fixed path into {out} after each launch. Repeatable.",
    ),
    click.option("--outputs", metavar="SUBPATH", help="Compare only this part of {out}."),
    click.option("--wrapper", metavar="'WORDS'", help="Put before COMMAND, such as a GPU queue."),
    click.option("--timeout", metavar="TIME", help="Limit for each launch: 90s, 20m, 1h30m."),
    click.option("--warm-caches", is_flag=True, help="Let launches share your compile caches."),
    click.option("--parallel", type=int, default=1, metavar="N", help="Launches at a time."),
    click.option(
        "--launcher", type=click.Choice(LAUNCHERS), default="local", help="Where launches run."
    ),
    click.option("--gpus", type=int, metavar="N", help="Ray, Slurm: GPUs for each launch."),
    click.option("--cpus", type=int, metavar="N", help="Ray, Slurm: CPUs for each launch."),
    click.option("--host", metavar="NAME", help="Ray, Slurm: run every launch on this host."),
    click.option("--partition", metavar="NAME", help="Slurm: the partition."),
    click.option(
        "--ray-address",
        metavar="HOST:PORT",
        help="Ray: the cluster. Default: $RAY_ADDRESS, or else a local instance.",
    ),
    click.option("--stdout", is_flag=True, help="What a launch prints is one of its outputs."),
    click.option(
        "--shuffle-listings",
        is_flag=True,
        help="Give each launch another order of os.listdir and glob, as another file system would.",
    ),
)


def launch_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options to a command, which receives them as `launching`."""

    @functools.wraps(function)
    def with_launching(**options: Any) -> Any:
        given = {key: options.pop(key) for key in LaunchArguments.__annotations__}
        given["env"] = dict(map(_assignment, given["env"]))
        with _live_progress() as progress:
            launching = dataclasses.replace(make_launch_options(**given), progress=progress)
            return function(launching=launching, **options)

    return _launch_options(with_launching)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise TwinrunError(f"--env {text} has no value. Write it as KEY=VALUE.")
    return key, value


@contextmanager
def _live_progress() -> Iterator[Callable[[LaunchProgress], None]]:
    """News goes on lines of its own. A terminal also gets a status line while launches run."""
    status: Any = None

    def show(progress: LaunchProgress) -> None:
        nonlocal status
        busy = progress.running or progress.queued
        if progress.news or not busy:
            shown.close()
            status = None
        if progress.news:
            emit(printable(progress.news) + "\n", sys.stderr)
        if busy and sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            status = status or shown.enter_context(Console(stderr=True).status(""))
            status.update(Text(printable(_status_line(progress))))

    with ExitStack() as shown:
        yield show


def _status_line(progress: LaunchProgress) -> str:
    parts = [f"launch {min(progress.done + 1, progress.total)} of {progress.total}"]
    if progress.running > 1 or progress.queued:
        parts.append(f"{progress.running} running, {progress.queued} queued")
    if progress.seconds_left is not None:
        parts.append(f"about {duration(progress.seconds_left)} left in this stage")
    return f"{progress.stage}: {', '.join(parts)}"
