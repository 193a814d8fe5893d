"""The lengths that a video's container declares. FFmpeg ends without complaint at a cut."""

from twinrun.sources import limits
from twinrun.sources.entries import cut_short
from twinrun.sources.storage.source import Source

_LONGEST_HEADER = 16


def require_whole(source: Source, demuxer: str) -> None:
    """Every container is a chain of boxes, each of which begins with its length."""
    box_size = {"mov": _mp4_box, "avi": _riff_chunk, "matroska": _ebml_element}[demuxer]
    position = count = 0
    while source.size - position >= 8:
        size = box_size(source.read(position, min(_LONGEST_HEADER, source.size - position)))
        if not size:  # A writer that could not seek back left the length open.
            return
        position, count = position + size, count + 1
        limits.OBJECTS.check(count)
    if position > source.size:
        raise cut_short("its container", position, source.size)


def _mp4_box(header: bytes) -> int | None:
    if not header[4:8].replace(b" ", b"").isalnum():
        return None
    size = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if size == 1 else size


def _riff_chunk(header: bytes) -> int | None:
    size = int.from_bytes(header[4:8], "little")
    return 8 + size if header.startswith(b"RIFF") and size not in (0, 0xFFFFFFFF) else None


def _ebml_element(header: bytes) -> int | None:
    """A four-byte id, then a length whose leading zero bits say how many bytes it takes."""
    if header[:4] not in (b"\x1aE\xdf\xa3", b"\x18S\x80g") or not header[4]:
        return None
    width = 9 - header[4].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(header[4 : 4 + width]) & unknown
    return None if size == unknown else 4 + width + size
