"""Where bytes lie. A storage lists files and opens them; a record reads any range of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from twinrun.sources.entries import Refusal
from twinrun.sources.storage.source import Source


@dataclass(slots=True)
class Listed:
    relative: str
    refusal: Refusal | None = None
    """Why a folder could not be listed, or a link followed."""
    is_regular: bool = True


class Storage(Protocol):
    prefix: str
    """Before a relative path, it gives the path that users see."""

    def list_files(self) -> Iterator[Listed]:
        """Every file, at any depth."""

    def open(self, relative: str) -> Source:
        """Raises OSError or Refusal."""
