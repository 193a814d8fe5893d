"""Commands to paste, which launch and judge a job as this one did."""

import math
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from twinrun.contract import Criteria
from twinrun.launching.options import LaunchArguments, LaunchOptions, flag_of
from twinrun.launching.stage import StageResult
from twinrun.report.stages import NextCommand
from twinrun.sources.storage import without_secrets

_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)


def as_arguments(
    command: Sequence[str], criteria: Criteria, options: LaunchOptions, controls: Iterable[str] = ()
) -> list[str]:
    """What follows `twinrun repeat`, `bisect` or `trace`. Without --dir, which serves only one."""
    words = [word for control in controls for word in ("--control", control)]
    words += [*criteria.flags, *_launch_flags(options)]
    return [*words, "--", *command] if command else words


def try_again(
    start: Sequence[str], arguments: Sequence[str], result: StageResult, folder: Path
) -> NextCommand:
    """For a stage that could not be judged. `start` is `twinrun` and the name of its command."""
    if limit := result.launches[-1].result.timed_out_after:
        more = ["--dir", str(folder), "--timeout", str(math.ceil(4 * limit))]
        at = arguments.index("--timeout")
        arguments = [*arguments[:at], *arguments[at + 2 :]]
        return NextCommand("to go on with more time", [*start, *more, *arguments])
    return NextCommand(result.remedy.condition, [*start, *result.remedy.flags, *arguments])


def _is_secret(name: str, value: str) -> bool:
    """Reports are shared, so such a value is left out of them."""
    return bool(_SECRET.search(name)) or without_secrets(value) != value


def _launch_flags(options: LaunchOptions) -> Iterator[str]:
    several = {
        "env": [f"{k}={'...' if _is_secret(k, v) else v}" for k, v in options.env.items()],
        "collect": options.collect,
        "wrapper": [shlex.join(options.wrapper)],
    }
    defaults = LaunchOptions()
    for key in LaunchArguments.__annotations__:
        if key == "dir" or (value := getattr(options, key)) == getattr(defaults, key):
            continue
        if value is True:
            yield flag_of(key)
        else:
            for each in several.get(key, [value]):
                yield from (flag_of(key), f"{each:.15g}" if type(each) is float else str(each))
