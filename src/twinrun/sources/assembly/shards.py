"""Sharded checkpoints: the shards that an index lists take its name, or its folder's."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable

from twinrun.sources import limits
from twinrun.sources.assembly.naming import Contents
from twinrun.sources.entries import Refused, damaged
from twinrun.sources.formats.detection import LFS_POINTER
from twinrun.sources.formats.file import stays_inside
from twinrun.sources.formats.strict_json import parse_json
from twinrun.sources.storage.source import Source
from twinrun.tensors.tensor import Tensor

_INDEX_NAME = re.compile(r"\.(safetensors|bin)\.index(?=\.|$)", re.IGNORECASE)
_INDEX_TAIL = re.compile(rf"{_INDEX_NAME.pattern}|\.index$", re.IGNORECASE)
_INDEX_HEAD = re.compile(rb'\s*\{.*"weight_map"\s*:\s*\{', re.DOTALL)


def is_index(source: Source, stem: str) -> bool:
    if source.head.startswith(LFS_POINTER):
        return False
    head = source.head.removeprefix(BOM_UTF8)
    return bool(_INDEX_NAME.search(os.path.basename(stem)) or _INDEX_HEAD.match(head))


def read_index(source: Source) -> dict[str, str]:
    """The shard of each tensor."""
    limits.HEADER_BYTES.check(source.size)
    match parse_json(source.read(0, source.size)):
        case {"weight_map": dict(shards)} if shards and all(map(stays_inside, shards.values())):
            limits.TENSORS.check(len(shards))
            return shards
    raise damaged("its weight_map does not give a file in its own folder for each tensor")


def drop_parts(files: list[Contents]) -> list[Contents]:
    """Without the files that only hold another's values."""
    owners = [file for file in files if file.parts]
    if not owners:
        return files
    taken = {relative for owner in owners for relative in owner.parts}
    checkpoints = set()
    for owner in owners:
        if owner.format == "dcp" and os.path.basename(owner.relative) == ".metadata":
            owner.stem, owner.is_part = os.path.dirname(owner.relative), True
            checkpoints.add(owner.stem)
    for file in files:  # Saving again with fewer ranks leaves the other ranks' files behind.
        if file.relative.endswith(".distcp") and os.path.dirname(file.relative) in checkpoints:
            file.failure, file.why_skipped = None, "the checkpoint's .metadata does not list it"
    return [file for file in files if file.entries or file.relative not in taken]


def join_shards(files: list[Contents], read: Callable[[str], Contents]) -> list[Contents]:
    """`read` fetches a shard that is not among the files, by its relative path."""
    indexes = [file for file in files if file.format == "index"]
    if not indexes:
        return files
    by_path = {file.relative: file for file in files}
    for index in indexes:
        folder, name = os.path.split(index.stem)
        index.stem = os.path.join(folder, _INDEX_TAIL.sub("", name))
        keys_by_shard: dict[str, list[str]] = {}
        for key, shard in (index.shards or {}).items():
            keys_by_shard.setdefault(os.path.normpath(os.path.join(folder, shard)), []).append(key)
        # Saving a whole model over a sharded one removes the shards, and leaves their index.
        is_whole = any(file.stem == index.stem and file.entries for file in files)
        if is_whole and by_path.keys().isdisjoint(keys_by_shard):
            index.why_skipped = "its shards are gone, and a whole file has taken their place"
            continue
        index.is_part = True
        for relative, keys in keys_by_shard.items():
            if relative not in by_path:
                by_path[relative] = read(relative)
            _adopt(index, by_path[relative], keys)
    return [file for file in by_path.values() if not file.is_part or file.failure or file.entries]


def _adopt(index: Contents, shard: Contents, keys: list[str]) -> None:
    if shard is index or shard.format == "index":
        index.failure = f"cannot read {index.path}: it lists an index as a shard. Correct it."
        return
    shard.stem, shard.is_part = index.stem, True
    if shard.failure:  # One error row stands for the checkpoint.
        index.failure, shard.failure = index.failure or shard.failure, None
        return
    present = {entry.key for entry in shard.entries if isinstance(entry, Tensor | Refused)}
    reason = f"{index.path} lists it, but the shard lacks it. Save the checkpoint again."
    shard.entries += [Refused(key, reason) for key in keys if key not in present]
