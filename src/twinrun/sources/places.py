"""From what a user types to a storage: a path, a URL, or either leading into an archive."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.sources.assembly.naming import Contents, split_suffix
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.file import stays_inside
from twinrun.sources.formats.table import ARCHIVE_SUFFIXES
from twinrun.sources.reading import RunReader
from twinrun.sources.storage import Listed, Storage, is_url, without_secrets
from twinrun.sources.storage.folders import Folder
from twinrun.sources.storage.records import os_refusal

_INTO_ARCHIVE = rf"(?is)(.*(?:{'|'.join(map(re.escape, sorted(ARCHIVE_SUFFIXES)))}))/+(.*?)/*"


def open_place(place: str, reader: RunReader) -> tuple[Storage, Contents | None]:
    """The folder or archive that `place` names; or one file, and the storage that holds it."""
    storage, name = _find(place, reader)
    if name is None:
        return storage, None
    file = reader.read(storage, Listed(name))
    if file.members:
        # `tar czf run.tgz run` packs the folder itself, which is no part of the names in it.
        inner = file.members.folder(file.stem)
        return inner if len(inner.members) == len(file.members.members) else file.members, None
    if file.failure and split_suffix(name)[1] in ARCHIVE_SUFFIXES:
        raise UnreadableError(file.failure)
    return storage, file


def _find(place: str, reader: RunReader) -> tuple[Storage, str | None]:
    try:
        return _find_remote(place, reader) if is_url(place) else _find_local(place)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        pass
    except OSError as error:
        raise os_refusal(error).naming(place) from None
    if inside := re.fullmatch(_INTO_ARCHIVE, place):
        storage, name = _find(inside[1], reader)
        file = reader.read(storage, Listed(name)) if name else Contents(None)
        if file.failure:
            raise UnreadableError(file.failure)
        if archive := file.members:
            if inside[2] in archive.members:
                folder, name = posixpath.split(inside[2])
                return archive.folder(folder), name
            if archive.folder(inside[2]).members:
                return archive.folder(inside[2]), None
    raise TwinrunError(f"{without_secrets(place) or repr(place)} does not exist. Check the path.")


def _find_local(place: str) -> tuple[Storage, str | None]:
    path = os.path.expanduser(place)
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        os.scandir(path).close()
        return Folder(path), None
    if not stat.S_ISREG(mode):
        raise TwinrunError(f"cannot read {path}: it is a pipe or a device. Save it to a file.")
    return Folder(os.path.dirname(path)), os.path.basename(path)


def _find_remote(url: str, reader: RunReader) -> tuple[Storage, str | None]:
    from twinrun.sources.storage.remote import Connection, RemoteFolder

    connection = Connection(url)
    folder = RemoteFolder(connection, reader.spool, of_file=not connection.is_folder())
    return folder, folder.file_name or None


@contextmanager
def local_copy(place: str) -> Iterator[Path]:
    """A path for libraries that open files themselves. What is not local is copied for the time."""
    from tempfile import TemporaryDirectory

    reader = RunReader()
    storage, name = _find(place, reader)
    if name and split_suffix(name)[1] in ARCHIVE_SUFFIXES:
        storage, file = open_place(place, reader)
        name = file.relative if file else None
    if isinstance(storage, Folder):
        yield Path(place).expanduser()
        return
    with TemporaryDirectory(prefix="twinrun-") as scratch:
        for relative in [name] if name else [listed.relative for listed in storage.list_files()]:
            try:
                _copy(storage, relative, Path(scratch))
            except (OSError, Refusal) as error:
                refusal = os_refusal(error) if isinstance(error, OSError) else error
                raise refusal.naming(storage.prefix + relative) from None
        yield Path(scratch, name or "")


def _copy(storage: Storage, relative: str, folder: Path) -> None:
    if not stays_inside(relative):
        raise Refusal("its name leads outside the folder. Pack it under a plain name.")
    (folder / relative).parent.mkdir(parents=True, exist_ok=True)
    with storage.open(relative) as source, (folder / relative).open("xb") as copy:
        copy.writelines(source.record.chunks(0, source.size))
        source.record.verify()
