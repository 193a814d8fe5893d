"""The order in which the job sees a folder's files. `glob`, `os.walk` and `pathlib` follow."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .callers import find_caller
from .switches import Switch

_HOUSEKEEPING = ("shutil", "importlib", "importlib_metadata", "pkgutil", "pkg_resources")
"""These list folders to copy, remove or import them, which no result depends on."""


def sort_listings(switch: Switch) -> None:
    _reorder(switch, lambda name: name, reverse=False)


def shuffle_listings(switch: Switch, stage: str, index: int) -> None:
    """As on a file system, one launch always sees one order.

    Every second launch reverses the one before, so that even two files swap.
    """

    def key(name: bytes) -> bytes:
        from hashlib import sha256

        return sha256(ascii((stage, index // 2, name)).encode()).digest()

    _reorder(switch, key, reverse=index % 2 == 1)


def _reorder(switch: Switch, key: Callable[[bytes], bytes], *, reverse: bool) -> None:
    def ordered(entries: Any) -> list[Any]:
        found = list(entries)
        found.sort(key=lambda each: key(os.path.basename(os.fsencode(each))), reverse=reverse)
        if len(found) > 1 and (caller := find_caller()).modules.isdisjoint(_HOUSEKEEPING):
            switch.note(caller)
        return found

    for name, wrap in (("listdir", ordered), ("scandir", lambda found: _Scan(ordered(found)))):
        setattr(os, name, ours := _Replacement(getattr(os, name), wrap))
        os.supports_fd.add(ours)  # shutil asks.


class _Replacement:
    """Not a function, which would become a method where pathlib keeps it in a class."""

    def __init__(self, original: Callable[..., Any], wrap: Callable[[Any], Any]) -> None:
        self.__name__, self._original, self._wrap = original.__name__, original, wrap

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._wrap(self._original(*args, **options))

    def __reduce__(self) -> Any:
        return _function_of_os, (self.__name__,)


def _function_of_os(name: str) -> Any:
    return getattr(os, name)


class _Scan:
    """What `os.scandir` returns, over entries that have been read already."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Scan:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
