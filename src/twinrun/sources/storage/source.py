"""A record that is open for its headers to be parsed."""

import io
import json
from typing import Any, BinaryIO, Self

from twinrun.sources.entries import Refusal, cut_short
from twinrun.sources.storage.records import Reader, Record

_HEAD = 4096
SMALL = 32 << 10
"""Up to this, one read of the whole file beats a second system call."""


def head_size(size: int) -> int:
    return size if size <= SMALL else _HEAD


class Source:
    __slots__ = ("head", "reader", "record", "size")

    def __init__(self, record: Record, reader: Reader | None = None, head: bytes = b"") -> None:
        self.record = record
        self.size = record.size
        self.reader = reader or record.open()
        self.head = head
        """The first bytes, by which the format is told."""
        if len(head) < (wanted := head_size(self.size)):
            try:
                self.head = self.read(0, wanted)
            except BaseException:
                self.reader.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()

    def read(self, offset: int, size: int) -> bytes:
        stop = offset + size
        if stop <= len(self.head):
            return self.head[offset:stop]
        if stop > self.size:
            raise cut_short("its header", stop, self.size)
        buffer = bytearray(size)
        self.reader.fill(memoryview(buffer), offset)
        return bytes(buffer)

    def text(self) -> str:
        """With `\\n` for every kind of line ending."""
        data = self.read(0, self.size)
        try:
            return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
        except UnicodeError:
            raise Refusal("it is not UTF-8 text. Save it as UTF-8, or use --exclude.") from None

    def stream(self) -> BinaryIO:
        """A file object at the first byte, valid while the source is open."""
        if len(self.head) == self.size:
            return io.BytesIO(self.head)
        return io.BufferedReader(_RawStream(self), 64 << 10)


class _RawStream(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.source.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self.source.size - self.position)]
        if view:
            self.source.reader.fill(view, self.position)
        self.position += len(view)
        return len(view)
