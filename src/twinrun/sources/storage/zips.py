"""The directory of a zip file.

`zipfile` will not do: it refuses torch's files without CRCs, cannot say where a member's
data lies, and takes longer to open a small archive than a whole comparison should.
"""

import struct

from msgspec import Struct
from zlib_ng import zlib_ng

from twinrun.sources import limits
from twinrun.sources.entries import Refusal, damaged
from twinrun.sources.storage.decoded import Inflated
from twinrun.sources.storage.records import Part
from twinrun.sources.storage.source import Source

_END = struct.Struct("<4s6xHIIH")
_END64_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s28xQQQ")
_CENTRAL = struct.Struct("<4s4xHH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")
_SEE_ZIP64 = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_CRC_IN_CENTRAL = 16

# Flags, method, CRC, stored size, size, the local header's offset, the name's bytes, and the
# offset of its entry in the directory.
_Member = tuple[int, int, int, int, int, int, bytes, int]


class _Place(Struct):
    """Where the parts of a member lie in the file."""

    names: tuple[int, int]
    crc: int
    start: int
    stop: int
    next: int
    """Where the next member, or the directory, begins."""


class ZipDirectory:
    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.members = _read_directory(source)
        except (struct.error, UnicodeError):
            raise damaged("its zip directory is damaged") from None

    def crc(self, name: str) -> int:
        return self.members[name][2]

    def size(self, name: str) -> int:
        return self.members[name][4]

    def spelling(self, name: str) -> bytes:
        return self.members[name][6]

    def is_compressed(self, name: str) -> bool:
        return self.members[name][1] != _STORED

    def record(self, name: str, *, checked: bool = True) -> Part:
        _, method, crc, stored_size, size, _, _, _ = self.members[name]
        offset = self._data_offset(name)
        if method == _STORED:
            head = self.source.head
            if checked and offset + size <= len(head):  # Already read, so check it now.
                checked = zlib_ng.crc32(head[offset : offset + size]) != crc
            return Part(self.source.record, offset, size, crc if checked else None)
        inflated = Inflated(Part(self.source.record, offset, stored_size), size)
        return Part(inflated, 0, size, crc if checked else None)

    def read(self, name: str) -> bytes:
        """A small member, verified unless its CRC is 0."""
        _, method, crc, _, size, _, _, _ = self.members[name]
        limits.HEADER_BYTES.check(size)
        if method == _STORED:
            data = self.source.read(self._data_offset(name), size)
        else:
            data = self.record(name, checked=False).read(0, size)
        if crc and zlib_ng.crc32(data) != crc:
            raise damaged(f"it is damaged: {name} does not match its CRC-32")
        return data

    def places(self) -> dict[str, _Place]:
        """Empty unless the members are sound, stored as they are, and one after another."""
        places, following = {}, next(iter(self.members.values()))[7]
        for name, (_, method, _, _, size, header, _, entry) in reversed(self.members.items()):
            try:
                start = self._data_offset(name)
            except Refusal:
                return {}
            if method != _STORED or start + size > following:
                return {}
            names = header + _LOCAL.size, entry + _CENTRAL.size
            places[name] = _Place(names, entry + _CRC_IN_CENTRAL, start, start + size, following)
            following = header
        return places

    def _data_offset(self, name: str) -> int:
        flags, method, _, stored_size, size, offset, spelled, _ = self.members[name]
        if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
            raise Refusal(
                f"{name} is encrypted, or compressed by a method other than deflate. "
                "Write the zip file again without either."
            )
        header = self.source.read(offset, _LOCAL.size + len(spelled))
        magic, name_size, extra_size = _LOCAL.unpack_from(header)
        if (
            magic != b"PK\x03\x04"
            or not header.endswith(spelled)
            or (method == _STORED and stored_size != size)
        ):
            raise damaged(f"the zip header of {name} is damaged")
        return int(offset + _LOCAL.size + name_size + extra_size)


def _read_directory(source: Source) -> dict[str, _Member]:
    count, size, offset = _locate_directory(source)
    limits.HEADER_BYTES.check(size)
    limits.TENSORS.check(count)
    directory = source.read(offset, size)
    members: dict[str, _Member] = {}
    at = inflated = 0
    unpack, fixed_size = _CENTRAL.unpack_from, _CENTRAL.size
    while at < size:
        magic, flags, method, crc, stored, full, name_size, extra_size, comment_size, start = (
            unpack(directory, at)
        )
        if magic != b"PK\x01\x02":
            raise damaged("its zip directory is damaged")
        entry, at = offset + at, at + fixed_size
        spelled = directory[at : (at := at + name_size)]
        if extra_size and _SEE_ZIP64 in (full, stored, start):
            full, stored, start = _widen(directory[at : at + extra_size], full, stored, start)
        name = spelled.decode() if flags & _UTF8_NAME else spelled.decode("latin-1")
        members[name] = (flags, method, crc, stored, full, start, spelled, entry)
        at += extra_size + comment_size
        if method != _STORED:
            inflated += full
    limits.INFLATED_BYTES.check(inflated)
    if len(members) != count:
        raise damaged("its zip directory is damaged, or holds two members of one name")
    return members


def _locate_directory(source: Source) -> tuple[int, int, int]:
    """The number of members, and the directory's size and offset."""
    for longest_comment in (0, 0xFFFF):
        tail_size = min(source.size, _END64_LOCATOR.size + _END.size + longest_comment)
        tail = source.read(source.size - tail_size, tail_size)
        at = tail.rfind(b"PK\x05\x06", 0, max(0, tail_size - _END.size + 4))
        if at >= 0:
            break
    else:
        raise damaged("it is cut short: the zip directory at its end is missing")
    _, count, size, offset, _ = _END.unpack_from(tail, at)
    directory_end = source.size - tail_size + at
    if at >= _END64_LOCATOR.size:
        magic, end64_at = _END64_LOCATOR.unpack_from(tail, at - _END64_LOCATOR.size)
        if magic == b"PK\x06\x07":
            magic, count, size, offset = _END64.unpack(source.read(end64_at, _END64.size))
            if magic != b"PK\x06\x06":
                raise damaged("its zip64 directory is damaged")
            directory_end -= _END64_LOCATOR.size + _END64.size
    if offset + size != directory_end:  # Or else the first of several archives would pass for all.
        raise Refusal(
            "it is damaged, or holds several zip files one after another. "
            "Save each object to a file of its own."
        )
    return count, size, offset


def _widen(extra: bytes, *fields: int) -> list[int]:
    """The true values of the fields that overflowed, from the zip64 extra block."""
    at = 0
    while (block := struct.unpack_from("<HH", extra, at))[0] != 1:
        at += 4 + block[1]
    wide = iter(struct.unpack_from(f"<{fields.count(_SEE_ZIP64)}Q", extra, at + 4))
    return [next(wide) if field == _SEE_ZIP64 else field for field in fields]
