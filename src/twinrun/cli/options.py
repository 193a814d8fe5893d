"""The options that every judging command shares, and the delivery of its report."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import click
from msgspec import Struct

from twinrun.base.errors import TwinrunError
from twinrun.base.threads import thread_limit
from twinrun.cli.console import complain
from twinrun.cli.destinations import (
    FILE_FORMATS,
    STDOUT,
    check_destination,
    holds_a_report,
    leave_error,
    real_path,
    write_all,
)
from twinrun.contract import Criteria, make_criteria
from twinrun.report.document import Report
from twinrun.report.verdict import EXIT_CODES, gravest

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _UserPath(click.Path):
    """A path with `~` expanded, which the shell leaves alone in `--json=~/report.json`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # An unset shell variable must not mean the current folder.
            self.fail("the path is empty", param, ctx)
        if "://" in str(value):  # Not repeated, as it may hold a password.
            self.fail("it is a URL. Give a local path", param, ctx)
        return STDOUT if value == "/dev/stdout" else Path(os.path.expanduser(value))


class _Run(_UserPath):
    """Where a run is read from. A URL stays a string, since Path would drop one of its slashes."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if "://" in str(value) else super().convert(value, param, ctx)


PATH = _UserPath()
RUN = _Run()
_REPEATED = "twinrun.repeated"


def stack(*decorators: Decorator) -> Decorator:
    """One decorator from several, listed in `--help` in the order given."""
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


def _limit(flag: str, meaning: str) -> Decorator:
    return click.option(flag, type=float, metavar="X", multiple=True, callback=_last, help=meaning)


def _last(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """The last value counts, but the user may think that all of them do."""
    if lost := [str(value) for value in values[:-1] if value != values[-1]]:
        context.meta.setdefault(_REPEATED, []).append(
            f"{option.opts[0]} {' and '.join(lost)} is overridden by {values[-1]}"
        )
    return values[-1] if values else None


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
rename_option = click.option(
    "--rename",
    nargs=2,
    multiple=True,
    metavar="OLD NEW",
    help="Rename the candidate's rows: '{file}:_orig_mod.{key}' '{file}:{key}'. Repeatable.",
)
"""For a command that has `judging_options`, and two sides that may name things differently."""
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    expose_value=False,
    callback=lambda context, _, jobs: context.with_resource(thread_limit(jobs)),
    help="Threads for comparing. Default: the available cores.",
)
_judging_options = stack(
    click.option(
        "--contract",
        type=PATH,
        metavar="FILE",
        multiple=True,
        callback=_last,
        help="Limits from a TOML, JSON or YAML file. With no limits: exact equality.",
    ),
    _limit("--atol", "Each element: |candidate - baseline| <= atol + rtol * |baseline|."),
    _limit("--rtol", "See --atol."),
    _limit("--max-abs", "Limit on the largest difference."),
    _limit("--rmse", "Limit on the root of the mean squared difference."),
    _limit("--relative-l2", "Limit on ||candidate - baseline|| / ||baseline||."),
    selection_options,
    click.option("--allow-dtype-change", is_flag=True, help="Compare values across dtypes."),
    click.option(
        "--judge",
        multiple=True,
        metavar="[GLOB=]NAME",
        help="Judge rows as logits, generations, mask, embeddings or image. Repeatable.",
    ),
    click.option(
        "--all-files",
        is_flag=True,
        help="Judge tables and text too, and hold any other file to its bytes.",
    ),
    _file("--json", "Write the report as JSON; - is stdout."),
    _file("--html", "Write the report as one offline page."),
    _file("--junit", "Write the report as JUnit XML."),
    jobs_option,
)
_CRITERIA_KEYS = (
    *("contract", "atol", "rtol", "max_abs", "rmse", "relative_l2"),
    *("include", "exclude", "allow_dtype_change", "judge", "all_files", "rename"),
)


class Judging(Struct, frozen=True):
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
        report.caveats += click.get_current_context().meta.get(_REPEATED, [])
        for warning in report.warnings:
            complain("warning", warning)
        text = {} if STDOUT in self.destinations.values() else {"text": STDOUT}
        written = write_all(report, text | self.destinations)
        sys.exit(EXIT_CODES[gravest([report.verdict, None if written else "error"])])


def judging_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options to a command, which receives them as `judging`."""

    @functools.wraps(function)
    def with_judging(**options: Any) -> Any:
        files = {form: path for form in FILE_FORMATS if (path := options.pop(form))}
        if len(set(map(real_path, files.values()))) < len(files):
            raise TwinrunError("two reports would go to the same place. Give each its own file.")
        for destination in files.values():
            check_destination(destination, _paths_among(options.values()))
        try:
            given = {key: options.pop(key) for key in _CRITERIA_KEYS if key in options}
            criteria = make_criteria(**given)
            return function(judging=Judging(criteria, files), **options)
        except (Exception, KeyboardInterrupt) as error:
            # Some inputs may not be known yet, so no file of the user's is replaced.
            spare = {f: p for f, p in files.items() if not p.is_file() or holds_a_report(p)}
            command: Any = click.get_current_context().info_name
            leave_error(command, str(error) or "interrupted", spare)
            raise

    return _judging_options(with_judging)


def _paths_among(values: Iterable[object]) -> list[Path]:
    given = (each for value in values for each in (value if type(value) is tuple else [value]))
    return [each for each in given if isinstance(each, Path)]
