"""Golden files that stand in for a run: a digest and a small linear sketch of each tensor."""

import os
from pathlib import Path

SUFFIX = ".snapshot.json"
_MARK = b'"twinrun_snapshot"'


def is_snapshot(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is named like a snapshot, or is a file that starts like one."""
    path = Path(path)
    if not path.is_file():
        return False
    if path.name.endswith(SUFFIX):
        return True
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError:
        return False
    return start.lstrip(b"\xef\xbb\xbf{ \t\r\n").startswith(_MARK)
