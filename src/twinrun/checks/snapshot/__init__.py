"""Golden files that stand in for a run: a digest and a small linear sketch of each tensor."""

import os
from pathlib import Path

SUFFIX = ".snapshot.json"
_MARK = b'"twinrun_snapshot"'


def is_snapshot(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is named like a snapshot, or is a file that starts like one."""
    path = Path(path)
    if not path.is_file():  # Opening a pipe would wait.
        return False
    try:
        with path.open("rb") as file:
            start = file.read(64).lstrip(b"\xef\xbb\xbf{ \t\r\n")
    except OSError:
        start = b""
    return path.name.endswith(SUFFIX) or start.startswith(_MARK)
