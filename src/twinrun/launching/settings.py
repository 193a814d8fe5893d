"""What else changed: the versions, device, threads and variables that a launch ran with."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from twinrun.base.atomic import write_atomically
from twinrun.base.versioned import decode_versioned
from twinrun.report.document import SettingChange

SETTINGS_VERSION = 1
PRIVATE_FOLDER = ".twinrun"
"""Inside each launch's folder. Comparisons pass over folders of this name."""
_SETTINGS_FILE = Path(PRIVATE_FOLDER, "settings.json")


class _Settings(Struct):
    settings: dict[str, str]


def write_settings(launch_folder: Path, settings: Mapping[str, str]) -> None:
    document = {"version": SETTINGS_VERSION, "settings": dict(settings)}
    write_atomically(launch_folder / _SETTINGS_FILE, json.dumps(document, indent=1) + "\n")


def setting_changes(
    baseline_path: str | os.PathLike[str], candidate_path: str | os.PathLike[str]
) -> list[SettingChange]:
    """Empty unless both paths are, or lie in, the folders of launches."""
    baseline, candidate = _read_settings(baseline_path), _read_settings(candidate_path)
    if baseline is None or candidate is None:
        return []
    return [
        SettingChange(name, baseline.get(name), candidate.get(name))
        for name in {**baseline, **candidate}
        if baseline.get(name) != candidate.get(name)
    ]


def _read_settings(path: str | os.PathLike[str]) -> dict[str, str] | None:
    inner = Path(os.path.realpath(path))
    files = (folder / _SETTINGS_FILE for folder in (inner, *inner.parents))
    if (file := next(filter(os.path.isfile, files), None)) is None:
        return None
    try:
        return decode_versioned(file.read_bytes(), _Settings, file, SETTINGS_VERSION).settings
    except (OSError, ValueError):
        return None  # Background to a verdict, which must not cost the verdict itself.
