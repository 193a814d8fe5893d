"""Files, folders and values in memory, as collections of named tensors."""

import os
import stat
from collections.abc import Sequence
from typing import Any

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.sources.assembly.naming import Contents, fill, split_suffix
from twinrun.sources.assembly.sglang import rename_dumps
from twinrun.sources.assembly.shards import is_index, join_shards, read_index
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.detection import format_of
from twinrun.sources.formats.file import InputFile
from twinrun.sources.hints import FileHints, Hint
from twinrun.sources.storage import Listed, Storage
from twinrun.sources.storage.folders import Folder
from twinrun.sources.storage.records import os_refusal
from twinrun.tensors.tensor import Collection

__all__ = ["collect"]


def collect(source: Any, hints: Sequence[Hint] = (), *, field_names: bool = False) -> Collection:
    """The tensors in a file, a folder, an array, a torch tensor or a nest of them.

    Only headers are read here. A file that gives no trustworthy values is listed as
    unreadable; a path that does not exist raises TwinrunError.
    """
    if isinstance(source, str | os.PathLike):
        return _collect_path(os.fsdecode(source), hints)
    from twinrun.sources.memory import read_nest

    try:
        entries = read_nest(source, field_names=field_names)
        return fill(Collection(), [Contents(None, entries=entries)])
    except Refusal as refusal:
        raise refusal.naming(f"the {type(source).__name__}") from None


def _collect_path(origin: str, hints: Sequence[Hint]) -> Collection:
    path = os.path.expanduser(origin)
    is_folder = _is_folder(path)
    storage = Folder(path if is_folder else os.path.dirname(path))
    listing = storage.list_files() if is_folder else [Listed(os.path.basename(path))]
    files = [_read_file(storage, listed, hints) for listed in listing]
    files = join_shards(files, lambda shard: _read_file(storage, Listed(shard), hints))
    rename_dumps(files)
    return fill(Collection(origin, single_file=not is_folder), files)


def _is_folder(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            os.scandir(path).close()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise TwinrunError(f"{path or repr(path)} does not exist. Check the path.") from None
    except OSError as error:
        raise os_refusal(error).naming(path) from None
    if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
        raise TwinrunError(f"cannot read {path}: it is a pipe or a device. Save it to a file.")
    return stat.S_ISDIR(mode)


def _read_file(storage: Storage, listed: Listed, hints: Sequence[Hint]) -> Contents:
    relative = listed.relative
    path = storage.prefix + relative
    stem, suffix = split_suffix(relative)
    file = Contents(path, relative, stem)
    try:
        if listed.refusal:
            raise listed.refusal
        if listed.is_regular:
            with storage.open(relative) as source:
                if suffix == ".json" and is_index(source, stem):
                    file.format = "index"
                    file.shards = read_index(source)
                else:
                    file_hints = FileHints(hints, stem, (relative, path))
                    opened = InputFile(source, storage, relative, suffix, file_hints)
                    if known := format_of(opened):
                        opened.format = known.name
                        file.entries = known.read(opened)
                        file.format = opened.format
    except OSError as error:
        file.failure = str(os_refusal(error).naming(path))
    except Refusal as refusal:
        file.failure = str(refusal.naming(path))
    except UnreadableError as error:
        file.failure = str(error)
    except TwinrunError as error:  # An extra is missing.
        file.failure = f"cannot read {path}: {error}"
    return file
