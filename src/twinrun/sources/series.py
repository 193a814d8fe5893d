"""The small files of a series mostly differ in their values alone, so they share one parse."""

import math
from struct import Struct as Unpacker

from msgspec import Struct
from zlib_ng.zlib_ng import crc32

from twinrun.sources.assembly.naming import Contents
from twinrun.sources.entries import Entry
from twinrun.sources.storage.records import File
from twinrun.sources.storage.source import Source
from twinrun.sources.values.stored import ContiguousValues
from twinrun.tensors.dtypes import ElementType, item_size
from twinrun.tensors.tensor import Tensor

_SUFFIXES = (".npy", ".pt", ".pth", ".bin", ".ckpt")
_MOST_OF_A_SIZE = 32
_Span = tuple[int, int]


class _Form(Struct):
    """All that a reader's answer depended on, and the answer."""

    mark: bytes
    """The part most likely to tell forms apart, at `mark_at`: the header, or the pickle."""
    mark_at: int
    zip: "_ZipForm | None"
    format: str
    tensors: list[tuple[str, tuple[int, ...], str, int, ElementType]]


class _ZipForm(Struct):
    frame: Unpacker
    """Takes all but the folder's name, the serialization id, the storages and their CRCs."""
    expected: tuple[bytes, ...]
    folders: Unpacker
    storages: list[tuple[int, int, int]]
    """The start and stop of each, and the place of its CRC."""

    def fits(self, data: bytes) -> bool:
        if self.frame.unpack_from(data) != self.expected:
            return False
        for start, stop, at in self.storages:
            # A CRC of 0 can mean that no data was saved, which the reader must look into.
            if not 0 < crc32(data[start:stop]) == int.from_bytes(data[at : at + 4], "little"):
                return False
        names = self.folders.unpack_from(data)
        return names.count(names[0]) == len(names) and names[0].isascii() and b"/" not in names[0]


class Series:
    """The forms of the npy and torch files seen so far. What fits none goes to its reader."""

    def __init__(self) -> None:
        self._forms: dict[tuple[str, int, int], list[_Form]] = {}
        """By suffix, size and length of name, since torch writes the name into the file."""

    def recall(self, record: File, relative: str, data: bytes) -> Contents | None:
        stem, _, suffix = relative.rpartition(".")
        forms = self._forms.get((suffix, record.size, len(relative)), ())
        for form in forms if stem[-1:] not in "/" else ():
            if data.startswith(form.mark, form.mark_at) and (not form.zip or form.zip.fits(data)):
                entries: list[Entry] = []
                for dtype, shape, key, offset, stored in form.tensors:
                    values = ContiguousValues(record, offset, stored)
                    entries.append(Tensor(dtype, shape, values, "", key))
                return Contents(record.name, relative, stem, form.format, entries, record=record)
        return None

    def learn(self, source: Source, suffix: str, file: Contents) -> None:
        is_whole = type(source.record) is File and len(source.head) == source.size
        if not is_whole or suffix not in _SUFFIXES or file.format not in ("npy", "torch"):
            return
        forms = self._forms.setdefault((suffix[1:], source.size, len(file.relative)), [])
        if len(forms) < _MOST_OF_A_SIZE and (form := _form(source, file.format, file.entries)):
            forms.append(form)


def _form(source: Source, format: str, entries: list[Entry]) -> _Form | None:
    tensors = []
    for entry in entries:
        match entry:
            case Tensor(dtype, shape, ContiguousValues(record, offset, stored) as values) if (
                record is source.record and entry == Tensor(dtype, shape, values, key=entry.key)
            ):
                tensors.append((dtype, shape, entry.key, offset, stored))
            case _:
                return None
    head = source.head
    if format == "npy" and len(tensors) == 1:
        _, shape, key, offset, stored = tensors[0]
        is_bare = not key and offset + math.prod(shape) * item_size(stored) == len(head)
        return _Form(head[:offset], 0, None, format, tensors) if is_bare else None
    if head.startswith(b"PK") and (found := _zip_form(source)):
        return _Form(*found, format, tensors)
    return None


def _zip_form(source: Source) -> tuple[bytes, int, _ZipForm] | None:
    """torch names the top folder after the file, and gives each file a serialization id."""
    from twinrun.sources.storage.zips import ZipDirectory

    archive, head = ZipDirectory(source), source.head
    places = archive.places()
    folder = next(iter(archive.members)).partition("/")[0]
    if not places or not folder.isascii() or any(not n.startswith(f"{folder}/") for n in places):
        return None
    names = [(at, at + len(folder)) for place in places.values() for at in place.names]
    serial = f"{folder}/.data/serialization_id"
    varying = {
        name: place
        for name, place in places.items()
        if (name == serial or name.startswith(f"{folder}/data/")) and place.start < place.stop
    }
    holes = [span for p in varying.values() for span in ((p.start, p.next), (p.crc, p.crc + 4))]
    edges = [0, *(edge for span in sorted(names + holes) for edge in span), len(head)]
    if edges != sorted(edges):
        return None
    frame = _unpacker(list(zip(edges[::2], edges[1::2], strict=True)))
    storages = [(p.start, p.stop, p.crc) for name, p in varying.items() if name != serial]
    pickle = places[f"{folder}/data.pkl"]
    form = _ZipForm(frame, frame.unpack(head), _unpacker(sorted(names)), storages)
    return head[pickle.start : pickle.stop], pickle.start, form


def _unpacker(spans: list[_Span]) -> Unpacker:
    before = [0, *(stop for _, stop in spans)]
    codes = (f"{a - end}x{b - a}s" for end, (a, b) in zip(before, spans, strict=False))
    return Unpacker("".join(codes))
