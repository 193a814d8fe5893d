"""From the entries of each file to one collection with unique names."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from twinrun.base.errors import first_of
from twinrun.sources.entries import Entry, Refused, Text
from twinrun.sources.storage.archives import Archive
from twinrun.sources.storage.records import Record
from twinrun.sources.values.stored import bytes_of
from twinrun.tensors.tensor import Collection, Skipped, Tensor, Unreadable, row_name


class Contents(Struct):
    """What was found in one file, or in memory."""

    path: str | None
    relative: str = ""
    stem: str = ""
    format: str | None = None
    entries: list[Entry] = []
    failure: str | None = None
    """The message, where the whole file is unreadable."""
    is_part: bool = False
    """Shares its stem on purpose, as the shards of a checkpoint do."""
    shards: dict[str, str] | None = None
    """In a checkpoint's index: the file of each tensor."""
    record: Record | None = None
    why_skipped: str = "it holds no tensors"
    lacks_extra: bool = False
    members: Archive | None = None
    parts: dict[str, Record] = {}
    """The other files that hold its values, by relative path."""
    keeps_order: bool = True
    is_requested: bool = False
    """A table or text, all of whose values count."""
    edition: int = 1


def split_suffix(relative: str) -> tuple[str, str]:
    """The stem, and the suffix in lower case. `step.100` has none."""
    stem, _, suffix = relative.rpartition(".")
    if suffix.isalnum() and suffix[0].isalpha() and stem[-1:] not in "/":
        if suffix.lower() in ("gz", "bz2", "xz") and stem.lower().endswith(".tar"):
            return stem[:-4], f".tar.{suffix.lower()}"
        return stem, f".{suffix.lower()}"
    return relative, ""


def fill(collection: Collection, files: Sequence[Contents]) -> Collection:
    held = _set_aside_files_without_tensors(collection, files)
    stems = _repeated([file.stem for file in held])
    older_stems = stems and _repeated([file.stem for file in held if file.edition == 1])
    for file in held:
        # `x.pt` beside `x.npy`: both keep their suffix. A newer format renames no older file.
        is_shared = file.stem in (older_stems if file.edition == 1 else stems)
        _add(collection, file, file.relative if is_shared and not file.is_part else file.stem)
    _refuse_shared_names(collection)
    return collection


def _repeated(names: list[str]) -> set[str]:
    if len(set(names)) == len(names):
        return set()
    return {name for name, count in Counter(names).items() if count > 1}


def _add(collection: Collection, file: Contents, stem: str) -> None:
    stem = printable(stem)
    if file.failure:
        collection.unreadable.append(Unreadable(stem, "", file.path, printable(file.failure)))
    for position, entry in enumerate(file.entries):
        key = entry.key and printable(entry.key)
        if isinstance(entry, Tensor):
            entry.stem, entry.key, entry.path, entry.format = stem, key, file.path, file.format
            entry.position = position if file.keeps_order else None
            if file.edition > entry.edition:
                entry.edition = file.edition
            collection.tensors.append(entry)
        elif isinstance(entry, Refused):
            subject = f"{key} in {file.path}" if key and file.path else file.path or key
            message = printable(f"cannot read {subject or 'the value'}: {entry.reason}")
            collection.unreadable.append(Unreadable(stem, key, file.path, message))
        elif isinstance(entry, Text):
            collection.strings.setdefault(file.path, {})[key] = entry.value
        else:
            collection.skipped.append(replace(entry, stem=stem, key=key, path=file.path))


def printable(text: str) -> str:
    """With the bytes of a name that are not UTF-8 spelled as escapes, which reports can hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _set_aside_files_without_tensors(
    collection: Collection, files: Sequence[Contents]
) -> list[Contents]:
    held, with_numbers = [], []
    for file in files:
        if file.record:
            collection.files[file.record.name] = file.record
        for part in file.parts.values():
            collection.files[part.name] = part
        edition = _first_edition(file.entries)
        if edition or file.failure or file.path is None or (file.is_requested and file.entries):
            if edition > file.edition:
                file.edition = edition
            held.append(file)
            continue
        collection.not_compared.append(printable(file.path))
        if any(isinstance(entry, Tensor) for entry in file.entries):
            file.why_skipped = "it holds Python numbers, and no tensor"
            with_numbers.append(printable(file.path))
        if file.lacks_extra and file.why_skipped not in collection.warnings:
            collection.warnings.append(file.why_skipped)
        content = bytes_of(file.record) if file.record else None
        name = printable(file.relative)
        collection.skipped.append(Skipped(name, "", file.path, file.why_skipped, content))
    if with_numbers:
        collection.warnings.append(
            "Python numbers with no tensor beside them are not compared: "
            f"{first_of(with_numbers, 3)}. Save them as tensors to have them judged."
        )
    return held


def _first_edition(entries: list[Entry]) -> int:
    """The earliest among the tensors, or 0 if there are none."""
    least = 0
    for entry in entries:
        if isinstance(entry, Tensor) and (not entry.is_number or entry.shape != ()):
            least = min(least, entry.edition) if least else entry.edition
        elif isinstance(entry, Refused):
            least = 1
    return least


def _refuse_shared_names(collection: Collection) -> None:
    rows: list[Tensor | Unreadable] = [*collection.tensors, *collection.unreadable]
    repeated = _repeated([row_name(row.stem, row.key) for row in rows])
    if not repeated:
        return
    sharing: dict[str, list[Tensor | Unreadable]] = {}
    for row in rows:
        if row.name in repeated:
            sharing.setdefault(row.name, []).append(row)
    collection.tensors = [row for row in collection.tensors if row.name not in sharing]
    collection.unreadable = [row for row in collection.unreadable if row.name not in sharing]
    for name, group in sharing.items():
        places = first_of(sorted({printable(row.path or "memory") for row in group}), 3)
        message = f"{len(group)} tensors in {places} would all be named {name}. Rename them."
        collection.unreadable.append(
            Unreadable(group[0].stem, group[0].key, group[0].path, message)
        )
