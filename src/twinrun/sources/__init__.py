"""Files, folders, archives, URLs and values in memory, as collections of named tensors."""

import os
from collections.abc import Sequence
from typing import Any

from twinrun.sources.assembly.naming import Contents, fill
from twinrun.sources.assembly.sglang import rename_dumps
from twinrun.sources.entries import Refusal
from twinrun.sources.hints import Hint
from twinrun.sources.places import local_copy, open_place
from twinrun.sources.reading import RunReader
from twinrun.sources.requested import with_rows_of
from twinrun.sources.storage import is_url, without_secrets
from twinrun.sources.storage.spool import OnProgress, Spool
from twinrun.tensors.tensor import Collection

__all__ = ["collect", "is_url", "local_copy", "with_rows_of"]


def collect(
    source: Any,
    hints: Sequence[Hint] = (),
    *,
    field_names: bool = False,
    progress: OnProgress | None = None,
) -> Collection:
    """The tensors at a path or a URL, or in an array, a torch tensor or a nest of them.

    Only headers are read here, and what must be unpacked. A file that gives no trustworthy
    values is listed as unreadable; a path that does not exist raises TwinrunError.
    """
    if isinstance(source, str | os.PathLike):
        return _collect_place(os.fsdecode(source), RunReader(hints, Spool(progress)))
    from twinrun.sources.memory import read_nest

    try:
        entries = read_nest(source, field_names=field_names)
    except Refusal as refusal:
        raise refusal.naming(f"the {type(source).__name__}") from None
    collection = Collection(unused_hints=[hint.glob for hint in hints])
    return fill(collection, [Contents(None, entries=entries)])


def _collect_place(place: str, reader: RunReader) -> Collection:
    storage, file = open_place(place, reader)
    files = reader.assemble(storage, [file]) if file else reader.read_all(storage)
    rename_dumps(files)
    # A distributed checkpoint is a folder, and pairs with a file as a file would.
    is_checkpoint = len(files) == 1 and not files[0].stem
    collection = Collection(without_secrets(place), single_file=bool(file) or is_checkpoint)
    collection.unused_hints = [h.glob for h in reader.hints if h.glob not in reader.used_hints]
    if file and file.record and not (file.record.size or file.failure or file.entries):
        collection.warnings.append(f"{file.path} is empty.")
    return fill(collection, files)
