"""Where bytes lie. A storage lists files and opens them; a record reads any range of one."""

import re
from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from twinrun.sources.storage.source import Source

_PASSED_OVER = frozenset((".DS_Store", "__MACOSX", "__pycache__", ".git", ".twinrun"))


class Listed(Struct):
    relative: str
    failure: Exception | None = None
    """Why a folder could not be listed, or a link followed."""
    is_regular: bool = True


class Storage(Protocol):
    prefix: str
    """Before a relative path, it gives the path that users see."""
    is_remote: bool

    def list_files(self) -> Iterator[Listed]:
        """Every file, at any depth."""

    def open(self, relative: str) -> Source:
        """Raises OSError, Refusal or UnreadableError."""


def is_passed_over(name: str) -> bool:
    return name.startswith((".", "_")) and (
        name in _PASSED_OVER
        or name.startswith("._")
        or (name.startswith(".twinrun-") and name.endswith(".tmp"))
    )


def is_url(place: str) -> bool:
    return "://" in place and bool(re.match(r"[a-zA-Z][\w+.-]*://", place))


def without_secrets(place: str) -> str:
    """A URL without its password or token, or the query that may sign it."""
    if "://" not in place:
        return place
    # A password may hold a slash, but not after digits alone, which are a port.
    place = re.sub(r"(?<=://)[^/:\[]*:(?:[^/]*|(?![0-9]*/|:)[^@]*)@", "", place)
    place = re.sub(r"(?i)(https?://)[^/?]*@", r"\1", place)  # In abfs:// it is the container.
    return re.sub(r"(?is)(https?://[^?]*)\?.*", r"\1", place)
