"""Our side of the supervisor: its request, its process and its result."""

import fcntl
import json
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct, field

from twinrun.base.atomic import write_atomically
from twinrun.launching.backends import supervisor


class LaunchRequest(Struct, frozen=True, kw_only=True):
    """What to run. `{out}`, `{port}` and `{name}` are filled in on the host that runs it."""

    name: str
    command: list[str]
    env: dict[str, str]
    """Only what we add: the environment that it is added to holds secrets, and is never stored."""
    templates: dict[str, str] = field(default_factory=dict)
    """More variables, whose values may hold placeholders."""
    cwd: str
    out: str
    log: str
    stdout: str | None = None
    """A file for what the launch prints, which otherwise goes to the log."""
    timeout: float | None = None
    collect: list[str] = field(default_factory=list)


class LaunchResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a launch went, by the clock of the host that ran it."""

    command: list[str]
    started: float
    ended: float
    host: str | None = None
    cpu: str | None = None
    gpu: str | None = None
    pid: int | None = None
    returncode: int | None = None
    timed_out_after: float | None = None
    failure: str | None = None
    stale: list[str] = field(default_factory=list)
    """Collected files that the launch did not write, relative to `out`."""
    left_running: list[str] = field(default_factory=list)
    """The programs that still ran when the command exited, and were ended."""


def write_request(folder: Path, request: LaunchRequest) -> None:
    # The standard encoder, because arguments need not be UTF-8.
    write_atomically(
        folder / supervisor.REQUEST, json.dumps(msgspec.to_builtins(request), indent=1)
    )


def read_result(folder: Path) -> LaunchResult | None:
    """None when the launch did not reach its end."""
    try:
        return msgspec.convert(json.loads((folder / supervisor.RESULT).read_bytes()), LaunchResult)
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return None


def has_started(folder: Path) -> bool:
    return (folder / supervisor.STARTED).exists()


class Supervisor(subprocess.Popen[bytes]):
    """Takes one launch after another, which saves starting a Python for each.

    `select` finds it ready when a launch is over. Leaving its `with` block ends it and its launch.
    """

    stdin: IO[bytes]
    stdout: IO[bytes]

    def __init__(self, log_folder: Path, env: Mapping[str, str] | None = None) -> None:
        with (log_folder / supervisor.LOG).open("ab") as log:
            super().__init__(
                [sys.executable, "-I", "-S", supervisor.__file__],
                bufsize=0,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    def begin(self, folder: Path) -> None:
        with suppress(BrokenPipeError):  # It was killed, so the launch will count as lost.
            self.stdin.write(json.dumps(str(folder)).encode() + b"\n")

    def fileno(self) -> int:
        return self.stdout.fileno()

    def can_take_another(self) -> bool:
        """Waits for the launch's end."""
        return bool(self.stdout.read(1))


def wait_until_over(folder: Path) -> None:
    """Make sure that a launch whose controller or worker is gone no longer runs.

    Its supervisor needs a moment to end it. If the supervisor was killed too, that falls to us.
    """
    with suppress(OSError), (folder / supervisor.REQUEST).open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    with suppress(OSError, ValueError):
        started = json.loads((folder / supervisor.STARTED).read_bytes())
        if started["birth"] and started["birth"] == supervisor.birth(started["pid"]):
            supervisor.end_processes(started["pid"], descendants=True)
