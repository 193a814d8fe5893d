"""One launch that has run to its end."""

import os
import signal
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from twinrun.launching.backends.supervised import LaunchResult
from twinrun.launching.controls.injection import control_variables
from twinrun.launching.controls.receipts import Receipt, launch_settings, read_receipts
from twinrun.launching.options import LaunchOptions
from twinrun.launching.settings import Relaunch, write_settings
from twinrun.launching.spec import LaunchPlace, StageSpec
from twinrun.probe.variables import numeric_variables

_TAIL_LINES = 15
_TAIL_BYTES = 1 << 14
_LONGEST_LINE = 300


@dataclass(frozen=True)
class Launch:
    index: int
    place: LaunchPlace
    result: LaunchResult
    wrapped: bool = False

    @cached_property
    def receipts(self) -> list[Receipt]:
        return read_receipts(self.place.probe)

    @property
    def seconds(self) -> float:
        """Run time without queue time. A wrapper may be a queue: its end is told by receipts."""
        started, ended = self.result.started, self.result.ended
        if self.wrapped:
            starts = (receipt.started for receipt in self.receipts if receipt.uses)
            started = min((at for at in starts if started < at < ended), default=started)
        return ended - started

    @property
    def device(self) -> str | None:
        """The GPUs that the job used; failing its word, those of the host; or else the CPU."""
        settings = launch_settings(self.receipts)
        if "cpu" in settings:
            return settings.get("gpu") or settings["cpu"]
        return self.result.gpu or self.result.cpu

    @property
    def failure(self) -> str | None:
        """How the command failed, as the rest of a sentence that starts with the launch's name."""
        code = self.result.returncode
        if self.result.timed_out_after is not None:
            return f"timed out after {self.result.timed_out_after:g} s"
        if self.result.failure or code == 0:
            return self.result.failure
        if code is not None and code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}"


def record_settings(
    launch: Launch, spec: StageSpec, options: LaunchOptions, flags: list[str]
) -> None:
    """What the processes read back, and for the rest, what they were given."""
    given = {**os.environ, **options.env}
    given |= control_variables(spec.controls, given)
    hardware = {"cpu": launch.result.cpu, "gpu": launch.result.gpu}
    settings = launch_settings(launch.receipts) or {
        name: model for name, model in hardware.items() if model
    }
    for name, value in numeric_variables(given).items():
        settings.setdefault(name, value)
    if spec.controls:
        settings["controls"] = ", ".join(control.name for control in spec.controls)
    write_settings(launch.place.folder, settings, Relaunch(os.getcwd(), flags, spec.full_command()))


def log_tail(path: Path) -> list[str]:
    """The last lines as a terminal would have left them: a progress bar is one line."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in text.split("\n"))
    return [line[:_LONGEST_LINE] for line in lines if line][-_TAIL_LINES:]
