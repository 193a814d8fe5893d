"""The hash by which a report knows a file again."""

import hashlib
from pathlib import Path


def file_sha256(path: str | Path) -> str | None:
    """None for a file that cannot be read, since a hash is provenance and decides no verdict."""
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
