"""From the entries of each file to one collection with unique names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from twinrun.sources.entries import Entry, Refused, Text
from twinrun.tensors.tensor import Collection, Tensor, Unreadable, row_name


@dataclass(slots=True)
class Contents:
    """What was found in one file, or in memory."""

    path: str | None
    relative: str = ""
    stem: str = ""
    format: str | None = None
    entries: list[Entry] = field(default_factory=list)
    failure: str | None = None
    """The message, where the whole file is unreadable."""
    is_part: bool = False
    """Shares its stem on purpose, as the shards of a checkpoint do."""
    shards: dict[str, str] | None = None
    """In a checkpoint's index: the file of each tensor."""


def split_suffix(relative: str) -> tuple[str, str]:
    """The stem, and the suffix in lower case. `step.100` has none."""
    stem, _, suffix = relative.rpartition(".")
    if suffix.isalnum() and suffix[0].isalpha() and stem[-1:] not in "/":
        return stem, f".{suffix.lower()}"
    return relative, ""


def fill(collection: Collection, files: Sequence[Contents]) -> Collection:
    held = _set_aside_files_without_tensors(collection, files)
    stems = Counter(file.stem for file in held)
    texts: list[str] = []
    for file in held:
        # `x.pt` beside `x.npy`: both keep their suffix.
        stem = printable(file.relative if stems[file.stem] > 1 and not file.is_part else file.stem)
        if file.failure:
            collection.unreadable.append(Unreadable(stem, "", file.path, printable(file.failure)))
        for entry in file.entries:
            key = entry.key and printable(entry.key)
            if isinstance(entry, Tensor):
                entry.stem, entry.key, entry.path, entry.format = stem, key, file.path, file.format
                collection.tensors.append(entry)
            elif isinstance(entry, Refused):
                subject = f"{key} in {file.path}" if key and file.path else file.path or key
                message = printable(f"cannot read {subject or 'the value'}: {entry.reason}")
                collection.unreadable.append(Unreadable(stem, key, file.path, message))
            elif entry.value is not None:
                collection.strings.setdefault(file.path, {})[key] = entry.value
            else:
                texts.append(row_name(stem, key))
    if texts:
        collection.warnings.append(
            f"arrays of text, long strings and raw bytes are not compared: {_some(texts)}"
        )
    _refuse_shared_names(collection)
    return collection


def printable(text: str) -> str:
    """With the bytes of a name that are not UTF-8 spelled as escapes, which reports can hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _set_aside_files_without_tensors(
    collection: Collection, files: Sequence[Contents]
) -> list[Contents]:
    held, with_numbers = [], []
    for file in files:
        if file.failure or file.path is None or any(map(_is_tensor, file.entries)):
            held.append(file)
            continue
        collection.not_compared.append(printable(file.path))
        if any(isinstance(entry, Tensor) for entry in file.entries):
            with_numbers.append(printable(file.path))
    if with_numbers:
        collection.warnings.append(
            f"Python numbers with no tensor beside them are not compared: {_some(with_numbers)}. "
            "Save them as tensors to have them judged."
        )
    return held


def _is_tensor(entry: Entry) -> bool:
    if isinstance(entry, Tensor):
        return not entry.is_number or entry.shape != ()
    return not isinstance(entry, Text)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def _refuse_shared_names(collection: Collection) -> None:
    rows: list[Tensor | Unreadable] = [*collection.tensors, *collection.unreadable]
    counts = Counter([row_name(row.stem, row.key) for row in rows])
    if len(counts) == len(rows):
        return
    sharing: dict[str, list[Tensor | Unreadable]] = {}
    for row in rows:
        if counts[row.name] > 1:
            sharing.setdefault(row.name, []).append(row)
    collection.tensors = [row for row in collection.tensors if row.name not in sharing]
    collection.unreadable = [row for row in collection.unreadable if row.name not in sharing]
    for name, group in sharing.items():
        places = _some(sorted({printable(row.path or "memory") for row in group}))
        message = f"{len(group)} tensors in {places} would all be named {name}. Rename them."
        collection.unreadable.append(
            Unreadable(group[0].stem, group[0].key, group[0].path, message)
        )
