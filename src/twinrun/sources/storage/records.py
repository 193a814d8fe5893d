"""Runs of bytes that are read on demand: a file, memory, or a part of either.

Records hold no open file. They stack: a deflated zip member is a
`Part` (with the CRC) of an `Inflated` of a `Part` of a `File`.
"""

import os
from collections.abc import Hashable, Iterator
from contextlib import closing
from typing import Protocol

from zlib_ng import zlib_ng

from twinrun.sources.entries import Refusal, cut_short, damaged
from twinrun.tensors.dtypes import Array

try:
    from twinrun.sources.storage import _reads
except ImportError:
    _reads = None  # type: ignore[assignment]
reads = _reads

CHUNK = 256 << 10
CHANGED = Refusal("it changed while it was being read. Wait until it is written, and try again.")
_Span = tuple[int, int, int]
"""The start, stop and CRC of a range of bytes."""


class Reader(Protocol):
    def fill(self, buffer: memoryview, offset: int) -> None:
        """Fill the whole buffer with the bytes from `offset` on, or raise UnreadableError."""

    def close(self) -> None: ...


class Record:
    __slots__ = ("name", "seekable", "size")

    def __init__(self, name: str, size: int, seekable: bool = True) -> None:
        self.name = name
        """The file, for messages."""
        self.size = size
        self.seekable = seekable
        """False where going back, or skipping ahead, means decoding from the start."""

    def open(self) -> Reader:
        raise NotImplementedError

    def verify(self) -> None:
        """Raise UnreadableError if a checksum shows damage, or the file was rewritten."""

    def identity(self) -> Hashable:
        return id(self)

    def sha256(self) -> str:
        import hashlib

        digest = hashlib.sha256()
        for chunk in self.chunks(0, self.size):
            digest.update(chunk)
        self.verify()
        return digest.hexdigest()

    def shortcut(self, offset: int) -> tuple["Record", int]:
        """The same place, through fewer layers where they have nothing left to do."""
        return self, offset

    def read(self, offset: int, size: int) -> bytes:
        buffer = bytearray(size)
        with closing(self.open()) as reader:
            reader.fill(memoryview(buffer), offset)
        return bytes(buffer)

    def chunks(self, start: int, stop: int) -> Iterator[memoryview]:
        """The bytes in order, each chunk valid until the next."""
        buffer = memoryview(bytearray(min(CHUNK, stop - start)))
        with closing(self.open()) as reader:
            for offset in range(start, stop, CHUNK):
                chunk = buffer[: stop - offset]
                reader.fill(chunk, offset)
                yield chunk


def os_refusal(error: OSError) -> Refusal:
    return Refusal(f"{error.strerror or error}. Check that it exists and may be read.")


class File(Record):
    __slots__ = ("device", "inode", "location", "modified")

    def __init__(
        self, name: str, location: str, size: int, modified: int, device: int, inode: int
    ) -> None:
        self.name, self.size, self.seekable = name, size, True
        self.modified, self.device, self.inode = modified, device, inode
        self.location = location
        """Absolute, so that the record outlives a change of folder."""

    def open(self) -> Reader:
        try:
            return FileReader(self.name, os.open(self.location, os.O_RDONLY))
        except OSError as error:
            raise os_refusal(error).naming(self.name) from None

    def verify(self) -> None:
        try:
            status = os.stat(self.location)
        except OSError as error:
            raise os_refusal(error).naming(self.name) from None
        if status.st_mtime_ns != self.modified or status.st_size != self.size:
            raise CHANGED.naming(self.name)

    def identity(self) -> Hashable:
        return self.device, self.inode


class FileReader:
    __slots__ = ("descriptor", "name")

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self.descriptor = descriptor

    def fill(self, buffer: memoryview, offset: int) -> None:
        try:
            while (count := os.preadv(self.descriptor, (buffer,), offset)) < len(buffer):
                if not count:
                    raise damaged("it shrank while it was being read").naming(self.name)
                buffer, offset = buffer[count:], offset + count
        except OSError as error:
            raise os_refusal(error).naming(self.name) from None

    def close(self) -> None:
        os.close(self.descriptor)


def is_local(record: Record) -> bool:
    """Whether it is a plain range of a file on this machine, where small reads are cheap."""
    return is_local(record.parent) if isinstance(record, Part) else isinstance(record, File)


def fill_runs(reader: Reader, buffer: memoryview, offsets: Array, run: int) -> None:
    """The buffer has a row for each offset (int64), and each row gets `run` bytes from there."""
    if reads and len(offsets) > 1:
        inner, skip = reader, 0
        while isinstance(inner, _PartReader):  # Its `verify` reads what it did not see.
            skip += inner.part.offset
            inner = inner.inner
        if type(inner) is FileReader and reads.runs(inner.descriptor, buffer, offsets + skip, run):
            return
    pitch = len(buffer) // len(offsets)
    for index, offset in enumerate(offsets.tolist()):
        reader.fill(buffer[index * pitch : index * pitch + run], offset)


class MemoryRecord(Record):
    __slots__ = ("data",)

    def __init__(self, name: str, data: bytes) -> None:
        super().__init__(name, len(data))
        self.data = data

    def open(self) -> Reader:
        return self

    def fill(self, buffer: memoryview, offset: int) -> None:
        buffer[:] = memoryview(self.data)[offset : offset + len(buffer)]

    def close(self) -> None:
        """Nothing was opened."""


class Part(Record):
    """A range of another record, whose CRC-32 is taken on the bytes as they are read."""

    __slots__ = ("crc", "mismatch", "offset", "parent", "spans")

    def __init__(self, parent: Record, offset: int, size: int, crc: int | None = None) -> None:
        if offset + size > parent.size:
            raise cut_short("a record", offset + size, parent.size)
        self.name, self.size, self.seekable = parent.name, size, parent.seekable
        self.parent = parent
        self.offset = offset
        self.crc = crc
        """What the file promises; None when it promises nothing, or once that is checked."""
        self.spans: list[_Span] = []
        """What has been read so far."""
        self.mismatch = False

    def open(self) -> Reader:
        return _PartReader(self)

    def identity(self) -> Hashable:
        return self.parent.identity(), self.offset

    def shortcut(self, offset: int) -> tuple[Record, int]:
        if (
            self.crc is None
            and not self.mismatch
            and self.seekable
            and self.name == self.parent.name
        ):
            return self.parent, self.offset + offset
        return self, offset

    def note(self, start: int, stop: int, crc: int) -> None:
        """The CRC of a range that was read, which `verify` then need not read again."""
        if start < stop and self.crc is not None:
            self.spans.append((start, stop, crc))

    def verify(self) -> None:
        # Threads may race here. Each then reaches the same answer, so no lock is needed.
        spans = sorted(self.spans)
        if (promised := self.crc) is not None:
            self.mismatch = self._whole_crc(spans) != promised
            self.crc = None
            self.spans.clear()
        if self.mismatch:
            raise damaged("it is damaged: its data does not match its CRC-32").naming(self.name)
        self.parent.verify()

    def _whole_crc(self, spans: list[_Span]) -> int:
        crc = position = 0
        for start, stop, span_crc in _disjoint(spans):
            crc = self._extend_crc(crc, position, start)
            crc = zlib_ng.crc32_combine(crc, span_crc, stop - start)
            position = stop
        return self._extend_crc(crc, position, self.size)

    def _extend_crc(self, crc: int, start: int, stop: int) -> int:
        if start < stop:
            for chunk in self.parent.chunks(self.offset + start, self.offset + stop):
                crc = zlib_ng.crc32(chunk, crc)
        return crc


def _disjoint(ordered: list[_Span]) -> list[_Span]:
    """Of two spans that overlap, the longer: a header's read runs on into the data's."""
    kept: list[_Span] = []
    for span in ordered:
        if not kept or span[0] >= kept[-1][1]:
            kept.append(span)
        elif span[1] - span[0] > kept[-1][1] - kept[-1][0]:
            kept[-1] = span
    return kept


class _PartReader:
    """Keeps the CRC for as long as each read begins where the last one ended."""

    __slots__ = ("crc", "inner", "part", "start", "stop", "summing")

    def __init__(self, part: Part) -> None:
        self.part = part
        self.inner = part.parent.open()
        self.summing = part.crc is not None
        self.start = self.stop = self.crc = 0

    def fill(self, buffer: memoryview, offset: int) -> None:
        self.inner.fill(buffer, self.part.offset + offset)
        if not self.summing:
            return
        if self.start == self.stop:
            self.start = self.stop = offset
        if offset != self.stop:
            self.summing = False
            return
        self.crc = zlib_ng.crc32(buffer, self.crc)
        self.stop += len(buffer)
        if self.stop == self.part.size:  # `verify` may come before the reader is closed.
            self._hand_over()

    def _hand_over(self) -> None:
        self.part.note(self.start, self.stop, self.crc)
        self.start = self.stop = self.crc = 0

    def close(self) -> None:
        self._hand_over()
        self.inner.close()
