"""Zip and tar files, as the folders that they hold. No member's name is ever used as a path."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from twinrun.sources import limits
from twinrun.sources.entries import Refusal, damaged
from twinrun.sources.storage import Listed, is_passed_over
from twinrun.sources.storage.records import CHUNK, Part, Record
from twinrun.sources.storage.source import Source
from twinrun.sources.storage.spool import OnProgress, Spool
from twinrun.sources.storage.zips import ZipDirectory

_Member = Callable[[], Record]
_DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
_TAR_BLOCK = 512


class Archive:
    is_remote = False

    def __init__(self, prefix: str, members: Mapping[str, _Member]) -> None:
        self.prefix = prefix
        self.members = {
            name: member
            for name, member in sorted(members.items())
            if not any(map(is_passed_over, name.split("/")))
        }

    def list_files(self) -> Iterator[Listed]:
        return map(Listed, self.members)

    def open(self, relative: str) -> Source:
        if relative not in self.members:
            raise FileNotFoundError("No such member")
        record = self.members[relative]()
        record.name = self.prefix + relative
        return Source(record)

    def folder(self, relative: str) -> "Archive":
        start = posixpath.join(relative, "")
        inside = {n.removeprefix(start): m for n, m in self.members.items() if n.startswith(start)}
        return Archive(self.prefix + start, inside)


def open_zip(directory: ZipDirectory, spool: Spool) -> Archive:
    whole, head = directory.source.record, directory.source.head

    def record(name: str) -> Record:
        with Source(whole, head=head) as directory.source:  # The archive has been closed since.
            member: Record = directory.record(name)
        if directory.is_compressed(name):
            member.name = f"{whole.name}/{name}"
            member = spool.copy(member)
            member.verify()
        return member

    members = {}
    for name in directory.members:
        # Archivers write UTF-8 without saying so, and PowerShell writes backslashes.
        spelled = os.fsdecode(directory.spelling(name)).replace("\\", "/")
        if not spelled.endswith("/"):
            if _normal(spelled) in members:
                raise damaged(f"it holds two members named {spelled}")
            members[_normal(spelled)] = partial(record, name)
    return Archive(f"{whole.name}/", members)


def open_tar(source: Source, spool: Spool) -> Archive:
    import tarfile

    record = source.record
    if source.head[257:262] != b"ustar" and source.head.startswith(tuple(_DECOMPRESSORS)):
        record = spool.copy(record, _decompress(record, spool.progress))
    members: dict[str, _Member] = {}
    links = {}
    try:
        with Source(record) as plain, tarfile.open(fileobj=plain.stream(), mode="r:") as tar:
            for count, member in enumerate(tar):
                limits.MEMBERS.check(count + 1)
                name = _normal(member.name)
                if member.issym() or member.islnk():
                    folder = posixpath.dirname(name) if member.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
                elif member.isreg() and not member.issparse():
                    members[name] = partial(Part, record, member.offset_data, member.size)
                elif not member.isdir():
                    members[name] = partial(_refuse, "it is a device, a pipe or a sparse member")
            # tarfile takes a cut between members, or a damaged header, for the end.
            if tar.offset + _TAR_BLOCK > plain.size:
                raise damaged("it is cut short or damaged: the end of the archive is missing")
            if any(map(any, record.chunks(tar.offset, plain.size))):
                raise damaged("it is damaged, or several archives that were joined end to end")
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise damaged(f"it is cut short or damaged, or not a tar file ({error})") from None
    _follow(links, members)
    return Archive(f"{record.name}/", members)


def _follow(links: Mapping[str, str], members: dict[str, _Member]) -> None:
    stored = dict(members)
    for name, target in links.items():
        if target in members:
            found = {name: members[target]}
        else:
            inside = (other for other in stored if other.startswith(f"{target}/"))
            found = {name + other.removeprefix(target): stored[other] for other in inside}
        members |= found or {name: partial(_refuse, f"it links to {target}, which is not in it")}
        limits.MEMBERS.check(len(members))


def _refuse(cause: str) -> Record:
    raise Refusal(f"{cause}. Pack the real file, as `tar -h` does, or use --exclude.")


def _normal(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _decompress(record: Record, progress: OnProgress) -> Iterator[bytes]:
    import lzma
    import zlib
    from importlib import import_module

    with Source(record) as source:
        codec = next(name for sign, name in _DECOMPRESSORS.items() if source.head.startswith(sign))
        stream = source.stream()
        try:
            with import_module(codec).open(stream) as plain:
                while piece := plain.read(CHUNK):
                    yield piece
                    progress(stream.tell(), record.size)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise damaged(f"it is cut short or damaged ({error})") from None
