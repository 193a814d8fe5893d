"""Applying one control inside the job, and reading it back."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from .callers import Caller, find_caller
from .imports import when_imported
from .streams import Streams

_MOST_SITES = 8


class Switch:
    """One control in this process. A fault in it goes on the receipt and never stops the job."""

    def __init__(self, request: dict[str, Any], streams: Callable[[], Streams]) -> None:
        self.name: str = request["name"]
        self.streams = streams
        self._callers: dict[str, Caller] = {}
        self._importers: dict[str, Caller] = {}
        self._faults: list[str] = []
        self._readings: list[tuple[str, Callable[[], object], object]] = []
        for variable, value in request["env"].items():
            self.expect(variable, partial(os.environ.get, variable), value)
        for variable, word in request["env_words"].items():
            self.expect(f"{word} in {variable}", partial(_has_word, variable, word), True)
        # A variable that was missing at start-up may have been read before the script set it.
        self._faults += self.problems()
        for path, value in request["flags"].items():
            self.on_import(path.partition(".")[0], partial(self._set_flag, path, value))

    def on_import(self, module: str, action: Callable[[Any], object]) -> None:
        def guarded(imported: Any) -> None:
            try:
                action(imported)
            except Exception as error:
                self._faults.append(f"setting it in {module} raised {error!r}")

        when_imported(module, guarded)

    def expect(self, what: str, read: Callable[[], object], wanted: object) -> None:
        self._readings.append((what, read, wanted))

    def note_caller(self, *skipping: str) -> None:
        """Remember the line of the job that this control stepped in for."""
        if len(self._callers) < _MOST_SITES:
            self.note(find_caller(*skipping))

    def note(self, caller: Caller) -> None:
        noted = self._importers if caller.is_import else self._callers
        if len(noted) < _MOST_SITES:
            noted.setdefault(caller.line, caller)

    @property
    def callers(self) -> list[Caller]:
        """Many libraries make a generator as they are imported, which is seldom the cause."""
        return list((self._callers or self._importers).values())

    def problems(self) -> list[str]:
        found = list(self._faults)
        for what, read, wanted in self._readings:
            try:
                if (value := read()) != wanted:
                    found.append(f"{what} was {value!r}, not {wanted!r}")
            except Exception as error:
                found.append(f"reading {what} raised {error!r}")
        return found

    def _set_flag(self, path: str, value: object, package: Any) -> None:
        *owners, attribute = path.split(".")[1:]
        owner = reduce(getattr, owners, package)
        getattr(owner, attribute)  # A release without the flag would accept it and ignore it.
        setattr(owner, attribute, value)
        self.expect(path, partial(getattr, owner, attribute), value)


def _has_word(variable: str, word: str) -> bool:
    return word in os.environ.get(variable, "").split()
