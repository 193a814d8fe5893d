"""One nameless scratch file for all that a run needs unpacked or downloaded."""

import threading
from collections.abc import Callable, Hashable, Iterable

from twinrun.sources import limits
from twinrun.sources.storage.records import Part, Reader, Record
from twinrun.sources.storage.scratch import Scratch

OnProgress = Callable[[int, int], None]
"""Hears how much is done, out of all."""


class Spool:
    def __init__(self, progress: OnProgress | None = None) -> None:
        self.progress: OnProgress = progress or (lambda done, total: None)
        self._scratch: Scratch | None = None
        self._lock = threading.Lock()

    def copy(self, origin: Record, pieces: Iterable[bytes | memoryview] = ()) -> Record:
        """The origin's bytes, or the pieces made of them, as a record where any range is cheap."""
        with self._lock:
            scratch = self._scratch = self._scratch or Scratch(origin.name, 0)
            scratch.name, start = origin.name, scratch.size
            for piece in pieces or origin.chunks(0, origin.size):
                limits.UNPACKED_BYTES.check(scratch.size + len(piece))
                scratch.size += len(piece)
                scratch.write(memoryview(piece), scratch.size - len(piece))
            return _Spooled(Part(scratch, start, scratch.size - start), origin)


class _Spooled(Record):
    __slots__ = ("copy", "origin")

    def __init__(self, copy: Record, origin: Record) -> None:
        super().__init__(origin.name, copy.size)
        self.copy, self.origin = copy, origin

    def open(self) -> Reader:
        return self.copy.open()

    def verify(self) -> None:
        self.origin.verify()

    def identity(self) -> Hashable:
        return self.origin.identity()
