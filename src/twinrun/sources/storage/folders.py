"""The files under a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from twinrun.sources.formats.entries import Refusal
from twinrun.sources.formats.records import os_refusal

_PASSED_OVER = frozenset((".DS_Store", "__MACOSX", "__pycache__", ".git", ".twinrun"))


@dataclass(slots=True)
class Listed:
    relative: str
    refusal: Refusal | None = None
    """Why a folder could not be listed, or a link followed."""
    is_regular: bool = True


def list_files(root: str) -> Iterator[Listed]:
    """Follows links, except those back to a folder that they lie in."""
    real_root = os.path.realpath(root)
    pending: list[tuple[str, tuple[str, ...]]] = [("", (real_root,))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            with os.scandir(os.path.join(root, prefix)) as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            yield Listed(prefix.rstrip("/"), os_refusal(error))
            continue
        for entry in entries:
            if _is_passed_over(entry.name):
                continue
            relative = prefix + entry.name
            try:
                if entry.is_file():
                    yield Listed(relative)
                elif not entry.is_dir():
                    entry.stat()  # Raises for a link that leads nowhere.
                    yield Listed(relative, is_regular=False)
                elif not _holds_any(real := os.path.realpath(entry.path), ancestors):
                    pending.append((f"{relative}/", (*ancestors, real)))
            except OSError as error:
                yield Listed(relative, os_refusal(error), is_regular=False)


def _holds_any(folder: str, others: tuple[str, ...]) -> bool:
    return any(os.path.commonpath((folder, other)) == folder for other in others)


def _is_passed_over(name: str) -> bool:
    return (
        name in _PASSED_OVER
        or name.startswith("._")
        or (name.startswith(".twinrun-") and name.endswith(".tmp"))
    )
