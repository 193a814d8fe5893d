"""Tables and text, which are rows only on request, since logs differ on every run."""

import posixpath
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from twinrun.sources.assembly.naming import Contents, fill
from twinrun.sources.formats.table import ON_REQUEST, TABLES_AND_TEXT, Format
from twinrun.sources.reading import RunReader
from twinrun.sources.storage import Listed
from twinrun.sources.storage.archives import Archive
from twinrun.sources.storage.records import Record
from twinrun.tensors.tensor import Collection, Skipped


def with_rows_of(
    run: Collection, wanted: Callable[[Skipped], bool], format: str | None = None
) -> Collection:
    """The run, with the wanted tables and text files as rows; or only those in that `format`."""
    formats = [f for f in ON_REQUEST if f.name == format] if format else TABLES_AND_TEXT
    files = [_read(run, item, formats) for item in run.skipped if wanted(item)]
    found = {file.path: file for file in files if file.failure or file.entries or file.lacks_extra}
    if not found:
        return run
    taken = {row.stem for rows in (run.tensors, run.unreadable) for row in rows}
    for file in found.values():
        file.stem = file.relative if file.stem in taken else file.stem
    rest = replace(
        run,
        tensors=list(run.tensors),
        unreadable=list(run.unreadable),
        skipped=[item for item in run.skipped if item.path not in found],
        not_compared=[path for path in run.not_compared if path not in found],
        strings=dict(run.strings),
        warnings=list(run.warnings),
    )
    return fill(rest, list(found.values()))


def _read(run: Collection, item: Skipped, formats: Sequence[Format]) -> Contents:
    record = run.files.get(item.path or "")
    if item.key or not isinstance(record, Record):
        return Contents(None)
    storage = Archive("", {record.name: lambda: record})
    file = RunReader().read(storage, Listed(record.name), requested=formats)
    if not file.is_requested:
        return Contents(None)
    suffix = posixpath.basename(file.relative).removeprefix(posixpath.basename(file.stem))
    file.relative, file.stem = item.stem, item.stem.removesuffix(suffix)
    return file
