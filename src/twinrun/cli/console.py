"""Results to stdout; warnings and progress to stderr."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any, TextIO

from twinrun.base.atomic import working_folder
from twinrun.base.errors import TwinrunError

_QUIET_SECONDS = 0.5


def emit(text: str, stream: TextIO | None = None) -> None:
    """Print as is. A reader that has left, such as `head`, must not change the exit code."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python would flush the text again at exit, fail again, and exit with 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise TwinrunError(f"cannot write to stdout: {error.strerror}") from None


def complain(level: str, message: str) -> None:
    from twinrun.render.wording.phrases import printable

    emit(f"{level}: " + "\n".join(map(printable, message.split("\n"))) + "\n", sys.stderr)


def explain(error: Exception) -> None:
    if isinstance(error, FileNotFoundError) and working_folder() is None:
        error = TwinrunError("the working folder was deleted. Change to one that exists.")
    if isinstance(error, TwinrunError | OSError):
        complain("error", str(error))
        return
    if os.environ.get("TWINRUN_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    complain("error", f"twinrun itself failed: {error!r}. TWINRUN_DEBUG=1 shows where.")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield `advance(done, total)`, or None off a terminal. Quick work shows no bar."""
    if not sys.stderr.isatty():
        yield None
        return
    started = monotonic()
    bar: Any = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and monotonic() - started > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = shown.enter_context(Progress(console=Console(stderr=True), transient=True))
            bar.add_task(title)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as shown:
        yield advance
