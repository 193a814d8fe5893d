"""One nameless scratch file for all that a run needs unpacked or downloaded."""

import threading
from collections.abc import Callable, Hashable, Iterable

from twinrun.sources import limits
from twinrun.sources.storage.records import Part, Reader, Record
from twinrun.sources.storage.scratch import Scratch

OnProgress = Callable[[int, int], None]
"""Hears how much is done, out of all."""
Decode = Callable[[Record, OnProgress | None], Iterable[bytes | memoryview]]
"""A module-level function, so that it can be pickled."""


def as_it_is(record: Record, progress: OnProgress | None) -> Iterable[memoryview]:
    return record.chunks(0, record.size)


class Spool:
    def __init__(self, progress: OnProgress | None = None) -> None:
        self.progress = progress
        self._scratch: Scratch | None = None
        self._lock = threading.Lock()

    def copy(self, origin: Record, decode: Decode = as_it_is) -> Record:
        """The decoded bytes, as a record in which any range is cheap."""
        with self._lock:
            scratch = self._scratch = self._scratch or Scratch(origin.name, 0)
            scratch.name, start = origin.name, scratch.size
            for piece in decode(origin, self.progress):
                limits.UNPACKED_BYTES.check(scratch.size + len(piece))
                scratch.size += len(piece)
                scratch.write(memoryview(piece), scratch.size - len(piece))
            return _Spooled(Part(scratch, start, scratch.size - start), origin, decode)


class _Spooled(Record):
    __slots__ = ("copy", "decode", "origin")

    def __init__(self, copy: Record, origin: Record, decode: Decode) -> None:
        super().__init__(origin.name, copy.size)
        self.copy, self.origin, self.decode = copy, origin, decode

    def open(self) -> Reader:
        return self.copy.open()

    def verify(self) -> None:
        self.origin.verify()

    def identity(self) -> Hashable:
        return self.origin.identity()

    def __reduce__(self) -> tuple[object, ...]:
        return _spool_again, (self.origin, self.decode)


def _spool_again(origin: Record, decode: Decode) -> Record:
    """Another process cannot reach this one's scratch file."""
    return Spool().copy(origin, decode)
