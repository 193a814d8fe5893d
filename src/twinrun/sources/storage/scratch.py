"""Nameless temporary files, for data that must be put in order or read out of order."""

import os
import threading
import weakref
from functools import lru_cache

from twinrun.base.errors import UnreadableError
from twinrun.sources.entries import Refusal
from twinrun.sources.storage.records import FileReader, MemoryRecord, Reader, Record

_HELD_BYTES = 1 << 20


class Scratch(Record):
    """Gone when nothing refers to it and its last reader is closed."""

    def __init__(self, name: str, size: int) -> None:
        import tempfile

        super().__init__(name, size)
        try:
            with tempfile.TemporaryFile(buffering=0) as file:
                self.descriptor = os.dup(file.fileno())
        except OSError as error:
            raise self._failure(error) from None
        weakref.finalize(self, os.close, self.descriptor)

    def write(self, data: memoryview, offset: int) -> None:
        try:
            while data:
                written = os.pwrite(self.descriptor, data, offset)
                data, offset = data[written:], offset + written
        except OSError as error:
            raise self._failure(error) from None

    def open(self) -> Reader:
        return FileReader(self.name, os.dup(self.descriptor))

    def _failure(self, error: OSError) -> UnreadableError:
        return Refusal(
            f"reading it needs a scratch file ({error.strerror}). "
            f"Set TMPDIR to a folder with room for {self.size:,} bytes."
        ).naming(self.name)


def seekable(record: Record) -> Record:
    """The record, or a decoded copy of it."""
    if record.seekable:
        return record
    if record.size <= _HELD_BYTES:
        return MemoryRecord(record.name, record.read(0, record.size))
    copy, position = Scratch(record.name, record.size), 0
    for chunk in record.chunks(0, record.size):
        copy.write(chunk, position)
        position += len(chunk)
    return copy


_recent_copy = lru_cache(maxsize=4)(seekable)
_COPYING = threading.Lock()


class Shared(Record):
    """An encoded record with many small views, which would each decode it from the start."""

    __slots__ = ("encoded",)

    def __init__(self, encoded: Record) -> None:
        super().__init__(encoded.name, encoded.size)
        self.encoded = encoded

    def open(self) -> Reader:
        with _COPYING:
            return _recent_copy(self.encoded).open()

    def verify(self) -> None:
        self.encoded.verify()
