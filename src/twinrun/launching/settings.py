"""What else changed: the versions, device, threads and variables that a launch ran with."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from twinrun.base.atomic import write_atomically
from twinrun.base.versioned import decode_versioned
from twinrun.launching.options import as_text
from twinrun.report.document import SettingChange
from twinrun.report.stages import NextCommand

SETTINGS_VERSION = 1
PRIVATE_FOLDER = ".twinrun"
"""Inside each launch's folder. Comparisons pass over folders of this name."""
_SETTINGS_FILE = Path(PRIVATE_FOLDER, "settings.json")
_PathLike = str | os.PathLike[str]


class Relaunch(Struct):
    """How to launch the same job again."""

    folder: str
    flags: list[str]
    command: list[str]

    def from_here(self) -> list[str]:
        return (
            self.command
            if self.folder == os.getcwd()
            else ["env", "-C", self.folder, *self.command]
        )


class _Settings(Struct):
    settings: dict[str, str]
    relaunch: Relaunch | None = None


def write_settings(
    launch_folder: Path, settings: Mapping[str, str], relaunch: Relaunch | None = None
) -> None:
    document = {"version": SETTINGS_VERSION, "settings": settings, "relaunch": relaunch}
    text = json.dumps(msgspec.to_builtins(document), indent=1)
    write_atomically(launch_folder / _SETTINGS_FILE, text + "\n")


def setting_changes(baseline_path: _PathLike, candidate_path: _PathLike) -> list[SettingChange]:
    """Empty unless both paths are, or lie in, the folders of launches."""
    old, new = _read_settings(baseline_path), _read_settings(candidate_path)
    if old is None or new is None:
        return []
    return [
        SettingChange(name, old.settings.get(name), new.settings.get(name))
        for name in {**old.settings, **new.settings}
        if old.settings.get(name) != new.settings.get(name)
    ]


def locate_command(baseline_path: _PathLike, candidate_path: _PathLike) -> NextCommand | None:
    """For the launches of two different torch scripts. One command cannot be told from itself."""
    sides = _read_settings(baseline_path), _read_settings(candidate_path)
    old, new = (side.relaunch if side and "torch" in side.settings else None for side in sides)
    if not (old and new) or old.from_here() == new.from_here():
        return None
    baseline = ["--baseline", as_text(old.from_here())]
    words = ["twinrun", "locate", *baseline, *new.flags, "--", *new.from_here()]
    return NextCommand("To find the layer at fault", words)


def _read_settings(path: _PathLike) -> _Settings | None:
    inner = Path(os.path.realpath(path))
    files = (folder / _SETTINGS_FILE for folder in (inner, *inner.parents))
    if (file := next(filter(os.path.isfile, files), None)) is None:
        return None
    try:
        return decode_versioned(file.read_bytes(), _Settings, file, SETTINGS_VERSION)
    except (OSError, ValueError):
        return None  # Background to a verdict, which must not cost the verdict itself.
