"""Where results go: never over a user's data, and never leaving an earlier PASS in place."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import get_args

from twinrun.base.atomic import is_stream, write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.cli.console import emit, explain, wants_colour
from twinrun.contract import Criteria
from twinrun.report.document import Command, Report, new_report

STDOUT = Path("-")
FILE_FORMATS = ("json", "junit", "html")
_OUR_OWN = re.compile(rb'twinrun|"schema_version"')
"""What the start of every file that twinrun writes holds."""
_REPORT = re.compile(rb'\A{\s*"schema_version"|<testsuites name="twinrun |<title>[^<]*twinrun ')


def void_earlier_reports(arguments: Sequence[str]) -> None:
    """Turn the reports that this command line would replace into errors, until it finishes.

    It reads the bare words, since a mistyped option must not leave a PASS behind either.
    """
    command = next((each for each in get_args(Command) if [each] == arguments[:1]), None)
    own = takewhile(lambda word: word != "--", arguments)
    words = [part for word in own for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    if command is None or {"-h", "--help"} & set(words):
        return
    paths = [Path(os.path.expanduser(word)) for word in words]
    for flag, path in zip(words, paths[1:], strict=False):
        if flag in [f"--{form}" for form in FILE_FORMATS]:
            with suppress(OSError):
                # A report that is named twice may be an input too: reports serve as contracts.
                uses = sum(os.path.exists(other) and path.samefile(other) for other in paths)
                if uses == 1 and holds_a_report(path) and os.access(path, os.W_OK):
                    leave_error(command, "it did not finish", {flag[2:]: path})


def leave_error(command: Command, message: str, destinations: dict[str, Path]) -> None:
    if destinations:
        write_all(new_report(command, Criteria(), errors=[message]), destinations)


def holds_a_report(path: Path) -> bool:
    if path == STDOUT or is_stream(path) or not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(_REPORT.search(stream.read(4096)))


def write_all(report: Report, destinations: dict[str, Path]) -> bool:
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
    folder = next(parent for parent in real_path(destination).parents if parent.exists())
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
    folders = {*real_path(file).parents, *real_path(file.parent).parents, real_path(file.parent)}
    if start and not _OUR_OWN.search(start) and folders.intersection(map(real_path, given)):
        return "is part of an input"
    return None if os.access(file, os.W_OK) else "is read-only"


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def write_report(report: Report, form: str, destination: Path) -> None:
    from twinrun.cli.rendering import render

    text = render(report, form, colour=destination == STDOUT and wants_colour())
    if destination == STDOUT:
        emit(text)
    else:
        write_atomically(destination, text)
