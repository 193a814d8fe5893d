"""Handing each file of a storage to its format, and each archive's members in turn."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct, field

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.sources import limits
from twinrun.sources.assembly.naming import Contents, split_suffix
from twinrun.sources.assembly.shards import drop_parts, is_index, join_shards, read_index
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.detection import format_of
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.table import ON_REQUEST, Format
from twinrun.sources.hints import FileHints, Hint
from twinrun.sources.series import Series
from twinrun.sources.storage import Listed, Storage
from twinrun.sources.storage.ahead import read_ahead
from twinrun.sources.storage.folders import Folder
from twinrun.sources.storage.records import File, os_refusal
from twinrun.sources.storage.spool import Spool

_REQUESTS_AT_ONCE = 16


class RunReader(Struct):
    hints: Sequence[Hint] = ()
    spool: Spool = field(default_factory=Spool)
    used_hints: set[str] = set()
    series: Series = field(default_factory=Series)

    def read_all(self, storage: Storage, under: str = "", depth: int = 0) -> list[Contents]:
        """`under` goes before each name: the path of the archive that the storage is."""
        if storage.is_remote:
            files = list(self._read_side_by_side(storage, under))
        elif isinstance(storage, Folder):
            files = list(self._read_folder(storage, under))
        else:
            files = [self.read(storage, listed, under) for listed in storage.list_files()]
        return self.assemble(storage, files, under, depth)

    def assemble(
        self, storage: Storage, files: list[Contents], under: str = "", depth: int = 0
    ) -> list[Contents]:
        """Join the files that make one checkpoint, and put its members in place of an archive."""
        files = join_shards(drop_parts(files), lambda name: self.read(storage, Listed(name), under))
        found = []
        for file in files:
            if under:
                file.relative, file.stem = under + file.relative, (under + file.stem).rstrip("/")
                file.edition = 2
            if file.members and depth == limits.ARCHIVE_DEPTH.most:
                file.failure = str(limits.ARCHIVE_DEPTH.refusal().naming(str(file.path)))
            if file.members and not file.failure:
                found += self.read_all(file.members, f"{file.relative}/", depth + 1)
            else:
                found.append(file)
        return found

    def read(
        self, storage: Storage, listed: Listed, under: str = "", requested: Iterable[Format] = ()
    ) -> Contents:
        """`requested` are the formats of tables and text that may claim the file."""
        relative = listed.relative
        path = storage.prefix + relative
        stem, suffix = split_suffix(relative)
        file = Contents(path, relative, stem)
        try:
            if listed.failure:
                raise listed.failure
            if not listed.is_regular:
                file.why_skipped = "it is a pipe or a device"
                return file
            with storage.open(relative) as source:
                file.record = source.record
                if suffix == ".json" and is_index(source, stem):
                    file.format, file.shards = "index", read_index(source)
                    return file
                hints = FileHints(
                    self.hints, under + stem, (under + relative, path), self.used_hints
                )
                _parse(
                    InputFile(source, storage, relative, suffix, hints, self.spool), file, requested
                )
                if not self.hints:
                    self.series.learn(source, suffix, file)
        except OSError as error:
            file.failure = str(os_refusal(error).naming(path))
        except Refusal as refusal:
            file.failure = str(refusal.naming(path))
        except UnreadableError as error:
            file.failure = str(error)
        except TwinrunError as error:  # An extra is missing.
            if file.edition > 1:  # Such runs passed before twinrun could read the format.
                file.why_skipped, file.lacks_extra = str(error), True
            else:
                file.failure = f"cannot read {path}: {error}"
        return file

    def _read_folder(self, folder: Folder, under: str) -> Iterator[Contents]:
        listing = list(folder.list_files())
        locations = [folder.location + each.relative if each.is_regular else "" for each in listing]
        for listed, location, whole in zip(listing, locations, read_ahead(locations), strict=True):
            if whole:
                data, modified, device, inode = whole
                path = folder.prefix + listed.relative
                record = File(path, location, len(data), modified, device, inode)
                if file := self.series.recall(record, listed.relative, data):
                    yield file
                    continue
            yield self.read(folder, listed, under)

    def _read_side_by_side(self, storage: Storage, under: str) -> Iterator[Contents]:
        """Over a network, reading a header is mostly waiting."""
        from concurrent.futures import ThreadPoolExecutor

        listing = list(storage.list_files())
        # Some readers silence warnings for a moment, and in threads might never restore them.
        with warnings.catch_warnings(), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            files = pool.map(partial(self.read, storage, under=under), listing)
            for done, file in enumerate(files, 1):
                self.spool.progress(done, len(listing))
                yield file


def _parse(opened: InputFile, file: Contents, requested: Iterable[Format]) -> None:
    if known := format_of(opened, requested):
        opened.format, file.edition = known.name, known.edition
        file.keeps_order, file.is_requested = known.keeps_order, known in ON_REQUEST
        file.format, file.parts = known.name, opened.parts
        file.entries = known.read(opened)
        file.format, file.members = opened.format, opened.members
