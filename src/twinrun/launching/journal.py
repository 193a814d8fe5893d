"""The record of a folder's launches, and the lock that keeps a second controller out.

One JSON object a line, each flushed to disk before the work that depends on it. A last line that
SIGKILL or a full disk cut short is dropped on the next opening.
"""

import errno
import fcntl
import json
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned, require_known_version
from twinrun.launching.backends.supervised import LaunchResult
from twinrun.probe.variables import ADDED_IN_EDITION_2

JOURNAL_VERSION = 1
EDITION = 2
"""Of the search and the controls. A folder keeps its edition, so that a resume asks for the same
stages. The second added controls, tries suspects first, and asks more proof of a flaky job."""
JOURNAL_NAME = "journal.jsonl"
_NEW_FOLDER = "give a new --dir"
_OPENING = f'{{"version": {JOURNAL_VERSION}, "id": "'.encode()


class _Header(Struct):
    version: int
    id: str
    fingerprint: dict[str, str]
    """A digest for each thing that must not change between launches, by its name in messages."""
    edition: int = 1


class _Entry(Struct, frozen=True, tag_field="event"):
    stage: str


class _Defined(_Entry, frozen=True, tag="stage"):
    digest: str


class Attempt(_Entry, frozen=True, tag="attempt"):
    """One try at a launch. Recorded before its job is submitted, and again with its result."""

    index: int
    number: int
    result: LaunchResult | None = field(default=None, name="account")
    abandoned: bool = False
    """It does not count: it was cut short or, with a result, is a crash to be tried again."""

    @property
    def crashed(self) -> bool:
        """A timeout is no crash: under the same limit it would only be waited for again."""
        result = self.result
        if result is None or result.timed_out_after is not None:
            return False
        return bool(result.returncode or result.failure)


class Journal:
    def __init__(self, folder: Path, fingerprint: Mapping[str, str]) -> None:
        self._path = folder / JOURNAL_NAME
        self._stages: dict[str, str] = {}
        self.attempts: dict[tuple[str, int], Attempt] = {}
        """The latest attempt at each launch, by stage and index, in the order of their records."""
        self.superseded: dict[tuple[str, int], Attempt] = {}
        """For each launch that was tried again, the latest attempt that had run to its end."""
        self._file = _open_locked(self._path)
        try:
            header = self._load(dict(fingerprint))
            self.id, self.edition = header.id, header.edition
        except BaseException:
            self.close()
            raise

    def define(self, stage: str, digest: str) -> None:
        """Tie a stage's name to what it launches."""
        if stage not in self._stages:
            self._append(_Defined(stage, digest))
            self._stages[stage] = digest
        elif self._stages[stage] != digest:
            raise TwinrunError(
                f"the stage {stage} in {self._path.parent} was launched with another command or "
                f"other controls. Put them back to resume, or {_NEW_FOLDER}."
            )

    def record(self, attempt: Attempt) -> None:
        self._append(attempt)
        self._note(attempt)

    @property
    def is_deleted(self) -> bool:
        return not self._path.exists()

    def close(self) -> None:
        os.close(self._file)

    def _note(self, attempt: Attempt) -> None:
        earlier = self.attempts.pop(key := (attempt.stage, attempt.index), None)
        if earlier and earlier.result and earlier.number < attempt.number:
            self.superseded[key] = earlier
        self.attempts[key] = attempt

    def _load(self, fingerprint: dict[str, str]) -> _Header:
        with open(self._file, "rb", closefd=False) as file:
            *lines, torn = file.read().split(b"\n")
        if not lines and not torn.startswith(_OPENING[: len(torn)]):
            raise TwinrunError(f"{self._path} is not a journal of launches. Give a new --dir.")
        if not lines:
            os.ftruncate(self._file, 0)
            header = _Header(JOURNAL_VERSION, os.urandom(6).hex(), fingerprint, EDITION)
            self._append(header)
            return header
        stored: _Header = self._decode(lines, 0, _Header)
        require_known_version(self._path, stored.edition, EDITION)
        if stored.edition == 1:
            for name in ADDED_IN_EDITION_2:
                fingerprint.pop(f"${name}", None)
        self._refuse_changes(stored.fingerprint, fingerprint)
        for number in range(1, len(lines)):
            entry = self._decode(lines, number, _Defined | Attempt)
            if isinstance(entry, Attempt):
                self._note(entry)
            else:
                self._stages[entry.stage] = entry.digest
        os.ftruncate(self._file, os.fstat(self._file).st_size - len(torn))
        return stored

    def _decode(self, lines: list[bytes], number: int, kind: Any) -> Any:
        try:
            if number == 0:
                return decode_versioned(lines[0], kind, self._path, JOURNAL_VERSION)
            return msgspec.convert(json.loads(lines[number]), kind)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise TwinrunError(
                f"{self._path}, line {number + 1}: damaged ({error}). Restore it, or {_NEW_FOLDER}."
            ) from None

    def _refuse_changes(self, stored: dict[str, str], current: dict[str, str]) -> None:
        changed = [part for part in {**stored, **current} if stored.get(part) != current.get(part)]
        if changed:
            raise TwinrunError(
                f"cannot resume in {self._path.parent}: {' and '.join(changed[:3])} changed since "
                f"its launches were made. Undo that to resume, or {_NEW_FOLDER}."
            )

    def _append(self, entry: Struct) -> None:
        line = json.dumps(msgspec.to_builtins(entry)).encode() + b"\n"
        size = os.fstat(self._file).st_size
        try:
            while line:
                line = line[os.write(self._file, line) :]
            os.fsync(self._file)
        except OSError as error:
            os.ftruncate(self._file, size)
            raise TwinrunError(
                f"cannot write {self._path}: {error.strerror}. "
                "Make room, then run the same command with the same --dir to resume."
            ) from None


def _open_locked(path: Path) -> int:
    folder = path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists() and any(not _is_harmless(each) for each in folder.iterdir()):
            raise TwinrunError(
                f"{folder} holds folders, but no journal of launches. Give a new or empty --dir."
            )
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise TwinrunError(
            f"cannot keep launches in {folder}: {error.strerror}. Choose another --dir."
        ) from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(file)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise TwinrunError(
                f"another twinrun is at work in {folder}. Wait for it to end, or {_NEW_FOLDER}."
            ) from None
        raise TwinrunError(
            f"cannot lock {path} from {platform.node()}: {error.strerror}. "
            "Choose a --dir on a file system with locks."
        ) from None
    return file


def _is_harmless(path: Path) -> bool:
    """We add only folders and the journal, so a file cannot be in our way."""
    return not path.is_dir() or path.name == "lost+found"
