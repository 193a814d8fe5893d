"""The line of the user's own code that led to a call, and the library's line beneath it."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import NamedTuple

_PROBE = __name__.rpartition(".")[0]
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Caller(NamedTuple):
    line: str
    """`file:line`. A library's, if none of the user's code is on the stack."""
    library_line: str | None
    """The innermost line of an installed package, where one lies between."""
    modules: frozenset[str]
    """The top-level packages that lie between."""

    @property
    def is_import(self) -> bool:
        """Whether a library made the call for itself, while it was being imported."""
        return not self.modules.isdisjoint(("importlib", "_frozen_importlib"))


def find_caller(*skipping: str) -> Caller:
    """The packages named only pass the call on, so their lines explain nothing."""
    frame: FrameType | None = sys._getframe()
    modules: set[str] = set()
    library_line, line = None, "unknown"
    while frame:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        line, package = f"{file}:{frame.f_lineno}", module.partition(".")[0]
        frame = frame.f_back
        if module.startswith(_PROBE):
            continue
        installed = "/site-packages/" in file or "/dist-packages/" in file
        if not (
            installed or package in skipping or file.startswith((_STANDARD_LIBRARY, "<frozen"))
        ):
            return Caller(line, library_line, frozenset(modules))
        if installed and package not in skipping:
            library_line = library_line or line
        modules.add(package)
    return Caller(library_line or line, None, frozenset(modules))
