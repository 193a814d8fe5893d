"""A record of the files that a launch was first judged by, so that a later change shows."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import msgspec
import xxhash
from msgspec import Struct

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned
from twinrun.launching.spec import LaunchPlace

SEAL_VERSION = 1


class _SealedFile(Struct, frozen=True):
    changed_ns: int
    """The inode's time, which no program can set back. While it stands, nothing is read."""
    xxh3: str


class _Seal(Struct):
    version: int
    files: dict[str, _SealedFile]
    """By path inside the launch's folder."""


def require_unchanged(place: LaunchPlace, files: Iterable[Path]) -> None:
    """The first call records the files. Later ones raise unless they are given the same."""
    record = place.private / "outputs.json"
    found = {str(path.relative_to(place.folder)): path for path in files}
    if not record.exists():
        if not place.folder.exists():
            raise _refusal(place, "", "deleted")
        sealed = {name: _SealedFile(p.stat().st_ctime_ns, _hash(p)) for name, p in found.items()}
        write_atomically(record, json.dumps(msgspec.to_builtins(_Seal(SEAL_VERSION, sealed))))
        return
    try:
        sealed = decode_versioned(record.read_bytes(), _Seal, record, SEAL_VERSION).files
    except (OSError, ValueError) as error:
        raise TwinrunError(f"cannot read {record}: {error}. Give a new --dir.") from None
    for name in sorted(found.keys() - sealed.keys()):
        if found[name].stat().st_ctime_ns >= record.stat().st_ctime_ns:  # Else newly readable.
            raise _refusal(place, name, "added")
    for name, was in sealed.items():
        if not (path := place.folder / name).is_file():
            raise _refusal(place, name, "deleted")
        if path.stat().st_ctime_ns != was.changed_ns and _hash(path) != was.xxh3:
            raise _refusal(place, name, "changed")


def _hash(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _refusal(place: LaunchPlace, name: str, what: str) -> TwinrunError:
    return TwinrunError(
        f"{place.folder / name} was {what} after {place.name} ended, so that launch no longer "
        "shows what the job gave. Undo that, or give a new --dir."
    )
