"""SGLang's dumps: a file for each tensor, named by tags, as `step=0___dump_index=1___name=x.pt`."""

import os
import re
from collections import Counter

from twinrun.sources.assembly.naming import Contents
from twinrun.sources.entries import Entry, Text, rekeyed
from twinrun.tensors.tensor import Tensor

_INDEX_TAG = "dump_index="
_STAMPED_FOLDER = r"(?:.*/)?dump_\d{8}_\d{6}_\d+(?=/)"


def rename_dumps(files: list[Contents]) -> None:
    """`dump_index` differs between runs, so it orders the rows and is no part of their names."""
    if not any(_INDEX_TAG in file.stem for file in files):
        return
    _drop_time_stamps(files)
    dumps = [
        (*found, file)
        for file in files
        if _INDEX_TAG in file.stem and (found := _order_and_stem(file))
    ]
    seen: Counter[str] = Counter()
    for order, stem, file in sorted(dumps, key=lambda dump: dump[0]):
        seen[stem] += 1
        file.stem = stem if seen[stem] == 1 else f"{stem}#{seen[stem]}"
        file.entries = _without_meta(file.entries)
        for entry in file.entries:
            if isinstance(entry, Tensor):
                entry.order = order
                entry.is_number &= bool(entry.key)


def _drop_time_stamps(files: list[Contents]) -> None:
    """Unless DUMPER_EXP_NAME is set, the folder is named by the time and by random digits."""
    stamped = [(found[0], f) for f in files if (found := re.match(_STAMPED_FOLDER, f.relative))]
    names: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for folder, file in sorted(stamped, key=lambda pair: pair[0]):
        if folder not in names:
            plain = os.path.join(os.path.dirname(folder), "dump")
            seen[plain] += 1
            names[folder] = plain if seen[plain] == 1 else f"{plain}#{seen[plain]}"
        file.stem = names[folder] + file.stem.removeprefix(folder)
        file.relative = names[folder] + file.relative.removeprefix(folder)


def _order_and_stem(file: Contents) -> tuple[int, str] | None:
    if not (file.format or file.failure):
        return None
    folder, name = os.path.split(file.stem)
    tags = name.split("___")
    for tag in tags:
        digits = tag.removeprefix(_INDEX_TAG)
        if digits != tag and digits.isdecimal() and len(tags) > 1:
            return int(digits), os.path.join(folder, "___".join(t for t in tags if t != tag))
    return None


def _without_meta(entries: list[Entry]) -> list[Entry]:
    """A dump is `{"value": ..., "meta": ...}`; older ones are the value alone."""
    parts = [entry.key.partition(".") for entry in entries]
    pairs = list(zip(entries, parts, strict=True))
    if not all(top in ("value", "meta") or type(entry) is Text for entry, (top, _, _) in pairs):
        return entries
    return [rekeyed(entry, rest) for entry, (top, _, rest) in pairs if top == "value"]
