"""How launches are made: the options that `repeat`, `bisect` and `trace` share."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, Unpack

from twinrun.base.errors import TwinrunError, suggestion

LAUNCHERS = ("local", "ray", "slurm")
DEFAULT_LAUNCHES = 3
PathLike = str | os.PathLike[str]
CommandLike = Sequence[PathLike]

_NEEDS_LAUNCHER = {
    "gpus": ("ray", "slurm"),
    "cpus": ("ray", "slurm"),
    "host": ("ray", "slurm"),
    "partition": ("slurm",),
    "ray_address": ("ray",),
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class LaunchProgress:
    """Where a stage stands. Sent when a launch ends, and about every second between."""

    stage: str
    done: int
    total: int
    running: int
    queued: int
    seconds_left: float | None
    """For this stage, if it runs to its end. None until a launch has been timed."""
    news: str | None = None
    """What has just happened, if it is worth a line of its own."""


@dataclass(frozen=True)
class LaunchOptions:
    """Checked on creation, so `dataclasses.replace` is safe."""

    dir: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    collect: tuple[Path, ...] = ()
    outputs: str | None = None
    """The part of `{out}` to compare."""
    manifest: Mapping[str, object] | None = None
    """`path`, of a JSON file in `{out}`, and the fields that it must hold."""
    wrapper: tuple[str, ...] = ()
    timeout: float | None = None
    warm_caches: bool = False
    stdout: bool = False
    """Whether what a launch prints is one of its outputs."""
    shuffle_listings: bool = False
    launcher: str = "local"
    parallel: int = 1
    gpus: int | None = None
    cpus: int | None = None
    partition: str | None = None
    host: str | None = None
    ray_address: str | None = None
    progress: Callable[[LaunchProgress], None] | None = None

    def __post_init__(self) -> None:
        self._check_cluster()
        self._check_paths()
        for key, value in self.env.items():
            if not key or "=" in key or "\0" in key + value:
                raise TwinrunError(f"{key!r} cannot be set in an environment. Give KEY=VALUE.")

    def announce(self, news: str) -> None:
        if self.progress:
            self.progress(LaunchProgress("", 0, 0, 0, 0, None, news))

    def _check_cluster(self) -> None:
        if self.launcher not in LAUNCHERS:
            raise TwinrunError(
                f"unknown launcher '{self.launcher}'. {suggestion(self.launcher, LAUNCHERS)}"
            )
        for key, launchers in _NEEDS_LAUNCHER.items():
            if getattr(self, key) is not None and self.launcher not in launchers:
                raise TwinrunError(
                    f"{flag_of(key)} means nothing to the {self.launcher} launcher. "
                    f"Drop it, or add --launcher {' or '.join(launchers)}."
                )
        for key, least in (("parallel", 1), ("cpus", 1), ("gpus", 0)):
            if (count := getattr(self, key)) is not None and count < least:
                raise TwinrunError(f"--{key} is {count}. Give {least} or more.")

    def _check_paths(self) -> None:
        if self.collect and self.parallel > 1:
            raise TwinrunError(
                "with --parallel, launches would overwrite each other's --collect path. "
                "Drop --parallel, or have the command write to {out}."
            )
        if len({path.name for path in self.collect}) < len(self.collect):
            raise TwinrunError("two --collect paths have the same name. Collect their folders.")
        manifest_path = None if self.manifest is None else self.manifest.get("path", "")
        for what, part in (("outputs", self.outputs), ("the manifest's path", manifest_path)):
            if part is not None and not _stays_inside(part):
                raise TwinrunError(f"{what} is {part!r}. Give a relative path inside {{out}}.")


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def _stays_inside(part: object) -> bool:
    if not isinstance(part, str) or not part:
        return False
    return not os.path.isabs(part) and ".." not in Path(part).parts


class LaunchArguments(TypedDict, total=False):
    """The same options as keyword arguments of the Python functions."""

    dir: PathLike | None
    env: Mapping[str, str]
    collect: PathLike | Iterable[PathLike]
    outputs: str | None
    wrapper: str | CommandLike
    timeout: str | float | None
    warm_caches: bool
    stdout: bool
    shuffle_listings: bool
    launcher: str
    parallel: int
    gpus: int | None
    cpus: int | None
    partition: str | None
    host: str | None
    ray_address: str | None


def make_launch_options(**given: Unpack[LaunchArguments]) -> LaunchOptions:
    for key in given.keys() - LaunchArguments.__annotations__.keys():
        raise TypeError(
            f"unknown argument '{key}'. {suggestion(key, LaunchArguments.__annotations__)}"
        )
    values: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    for key in values.keys() & _CONVERSIONS.keys():
        values[key] = _CONVERSIONS[key](values[key])
    return LaunchOptions(**values)


def as_command(command: CommandLike) -> tuple[str, ...]:
    """A user's command as plain arguments."""
    if isinstance(command, str):
        raise TwinrunError(
            f"the command is one string, {command!r}, and no shell splits it. "
            "Give a list of arguments."
        )
    arguments = tuple(map(str, command))
    if not arguments or not arguments[0]:
        raise TwinrunError("there is no command to launch. Give it after --.")
    if any("\0" in argument for argument in arguments):
        raise TwinrunError("an argument of the command holds a NUL character. Remove it.")
    return arguments


def as_text(command: Iterable[str]) -> str:
    """For `--baseline`. No shell reads it, so `{out}` needs no quotes."""
    return " ".join(word if word == "{out}" else shlex.quote(word) for word in command)


def require_two_launches(launches: int) -> None:
    if launches < 2:
        raise TwinrunError(f"-n is {launches}, and it takes two launches to agree. Give 2 or more.")


def split_words(words: str | CommandLike, what: str) -> tuple[str, ...]:
    """A string is split as a shell would split it. `what` names it in the error."""
    try:
        return tuple(shlex.split(words) if isinstance(words, str) else map(str, words))
    except ValueError as error:
        raise TwinrunError(f"cannot split the {what} {words!r}: {error}. Fix it.") from None


def _absolute_paths(paths: PathLike | Iterable[PathLike]) -> tuple[Path, ...]:
    each = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in each)


def parse_duration(duration: str | float) -> float:
    """Seconds from a number, or from text such as `90s`, `14h` or `1h30m`."""
    text = str(duration).strip().lower()
    part = r"(\d+(?:\.\d+)?)\s*([smhd])\s*"
    if re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))
    else:
        seconds = float(text) if re.fullmatch(r"\d*\.?\d+", text) else 0
    if not 0 < seconds < math.inf:
        raise TwinrunError(f"{duration!r} is not a time limit. Write it like 90s, 20m or 1h30m.")
    return seconds


_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "dir": lambda folder: Path(folder).expanduser(),
    "env": lambda env: {key: str(value) for key, value in env.items()},
    "collect": _absolute_paths,
    "wrapper": lambda words: split_words(words, "wrapper"),
    "timeout": parse_duration,
}
