"""The options that every judging command shares, and the delivery of its report."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import click

from twinrun.base.atomic import is_stream, write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.base.threads import thread_limit
from twinrun.cli.console import complain, emit, explain, wants_colour
from twinrun.contract import Criteria, make_criteria
from twinrun.report.document import Report, new_report
from twinrun.report.verdict import EXIT_CODES, gravest

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _UserPath(click.Path):
    """A path with `~` expanded, which the shell leaves alone in `--json=~/report.json`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # An unset shell variable must not mean the current folder.
            self.fail("the path is empty", param, ctx)
        return STDOUT if value == "/dev/stdout" else Path(os.path.expanduser(value))


PATH = _UserPath()
STDOUT = Path("-")
_OUR_OWN = re.compile(rb'twinrun|"schema_version"')
"""What the start of every file that twinrun writes holds."""
_REPORT = re.compile(rb'\A{\s*"schema_version"|<testsuites name="twinrun |<title>[^<]*twinrun ')


def stack(*decorators: Decorator) -> Decorator:
    """One decorator from several, listed in `--help` in the order given."""
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


def _limit(flag: str, meaning: str) -> Decorator:
    return click.option(flag, type=float, metavar="X", help=meaning)


def _file(flag: str, meaning: str) -> Decorator:
    return click.option(flag, type=PATH, metavar="FILE", help=meaning)


selection_options = stack(
    click.option("--include", multiple=True, metavar="GLOB", help="Only these rows. Repeatable."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Not these rows. Repeatable."),
)
read_as_option = click.option(
    "--read-as",
    multiple=True,
    metavar="GLOB=DTYPE[:SHAPE]",
    help="For raw files, and npy files that lost their type: '*.bin=float16:1x3x8x8'. Repeatable.",
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    expose_value=False,
    callback=lambda context, _, jobs: context.with_resource(thread_limit(jobs)),
    help="Threads for comparing. Default: the available cores.",
)
_judging_options = stack(
    _file("--contract", "Limits from a TOML, JSON or YAML file. With no limits: exact equality."),
    _limit("--atol", "Each element: |candidate - baseline| <= atol + rtol * |baseline|."),
    _limit("--rtol", "See --atol."),
    _limit("--max-abs", "Limit on the largest difference."),
    _limit("--rmse", "Limit on the root of the mean squared difference."),
    _limit("--relative-l2", "Limit on ||candidate - baseline|| / ||baseline||."),
    selection_options,
    click.option("--allow-dtype-change", is_flag=True, help="Compare values across dtypes."),
    _file("--json", "Write the report as JSON; - is stdout."),
    _file("--html", "Write the report as one offline page."),
    _file("--junit", "Write the report as JUnit XML."),
    jobs_option,
)
_CRITERIA_KEYS = (
    *("contract", "atol", "rtol", "max_abs", "rmse", "relative_l2"),
    *("include", "exclude", "allow_dtype_change"),
)


@dataclass(frozen=True)
class Judging:
    """The shared options, parsed and checked before any work starts."""

    criteria: Criteria
    destinations: dict[str, Path]
    """Where to write the report, by format."""

    def protect(self, *inputs: Path | None) -> None:
        """Keep the reports off inputs that are not options of type PATH; those are safe already."""
        for destination in self.destinations.values():
            check_destination(destination, inputs)

    def deliver(self, report: Report) -> NoReturn:
        """Print and write the report, and exit with its code."""
        for warning in report.warnings:
            complain("warning", warning)
        text = {} if STDOUT in self.destinations.values() else {"text": STDOUT}
        written = _write_all(report, text | self.destinations)
        sys.exit(EXIT_CODES[gravest([report.verdict, None if written else "error"])])


def judging_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options to a command, which receives them as `judging`."""

    @functools.wraps(function)
    def with_judging(**options: Any) -> Any:
        files = {form: path for form in ("json", "junit", "html") if (path := options.pop(form))}
        if len(set(map(_real, files.values()))) < len(files):
            raise TwinrunError("two reports would go to the same place. Give each its own file.")
        for destination in files.values():
            check_destination(destination, _paths_among(options.values()))
        # An earlier run's PASS must not outlive a run that fails to start, or is killed.
        _leave_error("it did not finish", {f: p for f, p in files.items() if _holds_a_report(p)})
        try:
            criteria = make_criteria(**{key: options.pop(key) for key in _CRITERIA_KEYS})
            return function(judging=Judging(criteria, files), **options)
        except (Exception, KeyboardInterrupt) as error:
            # Some inputs may not be known yet, so no file of the user's is replaced.
            spare = {f: p for f, p in files.items() if not p.is_file() or _holds_a_report(p)}
            _leave_error(str(error) or "interrupted", spare)
            raise

    return _judging_options(with_judging)


def _leave_error(message: str, destinations: dict[str, Path]) -> None:
    if destinations:
        command: Any = click.get_current_context().info_name
        _write_all(new_report(command, Criteria(), errors=[message]), destinations)


def _holds_a_report(path: Path) -> bool:
    if path == STDOUT or is_stream(path) or not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(_REPORT.search(stream.read(4096)))


def _paths_among(values: Iterable[object]) -> list[Path]:
    given = (each for value in values for each in (value if type(value) is tuple else [value]))
    return [each for each in given if isinstance(each, Path)]


def _write_all(report: Report, destinations: dict[str, Path]) -> bool:
    """One destination that cannot be written does not cost the others."""
    written = True
    for form, destination in destinations.items():
        try:
            write_report(report, form, destination)
        except Exception as error:
            explain(error)
            written = False
    return written


def check_destination(destination: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now, not after hours of launches, a file that cannot or must not be written."""
    if destination == STDOUT:
        return
    if destination.is_dir():
        raise TwinrunError(f"cannot write {destination}: it is a folder. Give a file name.")
    if is_stream(destination):
        return
    if destination.exists() and (reason := _reason_to_keep(destination, inputs)):
        raise TwinrunError(f"{destination} {reason}, so it is not replaced. Give a new name.")
    folder = next(parent for parent in _real(destination).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise TwinrunError(
            f"cannot write {destination}: {folder} is not a writable folder. Choose another place."
        )


def _reason_to_keep(file: Path, inputs: Iterable[Path | None]) -> str | None:
    given = [path for path in inputs if path and path.exists()]
    if any(map(file.samefile, given)):
        return "is an input"
    with file.open("rb") as stream:
        start = stream.read(4096)
    if b"\0" in start:
        return "holds data"
    # Tensors come as text too: Polygraphy's outputs, the index of a sharded checkpoint.
    folders = {*_real(file).parents, *_real(file.parent).parents, _real(file.parent)}
    if start and not _OUR_OWN.search(start) and folders.intersection(map(_real, given)):
        return "is part of an input"
    return None if os.access(file, os.W_OK) else "is read-only"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def write_report(report: Report, form: str, destination: Path) -> None:
    from twinrun.cli.rendering import render

    text = render(report, form, colour=destination == STDOUT and wants_colour())
    if destination == STDOUT:
        emit(text)
    else:
        write_atomically(destination, text)
