"""torch's distributed checkpoints: `.metadata` says where each shard lies in the `.distcp` files.

Every shard is a whole file of `torch.save`, and the `.distcp` files hold them end to end.
"""

from typing import Any

from twinrun.base.errors import UnreadableError
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Refused, damaged, rekeyed
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.pickles.files import read_torch_zip, torch_prefixes
from twinrun.sources.formats.pickles.machine import (
    Machine,
    PickledDict,
    called,
    field_of,
    unwrap_size,
)
from twinrun.sources.nests import join_keys
from twinrun.sources.storage.records import Part, os_refusal
from twinrun.sources.storage.source import Source
from twinrun.sources.storage.zips import ZipDirectory
from twinrun.tensors.joined import tile
from twinrun.tensors.tensor import Tensor


def read(file: InputFile) -> list[Entry]:
    metadata = Machine(file.source.stream(), file.source.size).load()
    places: dict[str, list[tuple[Any, Any]]] = {}
    for index, place in _pairs(field_of(metadata, "storage_data")):
        places.setdefault(_text(field_of(index, "fqn")), []).append(
            (field_of(index, "offset"), place)
        )
        relative = _text(field_of(place, "relative_path"))
        try:
            file.sibling(relative)
        except OSError as error:
            raise Refusal(f"its shards are in {relative}: {os_refusal(error)}") from None
    entries: list[Entry] = []
    for name, description in _pairs(field_of(metadata, "state_dict_metadata")):
        key = _text(name)
        try:
            entries += _assemble(file, key, description, places.get(key, []))
        except (Refusal, UnreadableError) as error:
            entries.append(Refused(key, str(error)))
        limits.TENSORS.check(len(entries))
    return entries


def _assemble(
    file: InputFile, key: str, description: Any, places: list[tuple[Any, Any]]
) -> list[Entry]:
    saved = [(corner, _read_item(file, place)) for corner, place in places]
    if called(description) == "BytesStorageMetadata" and len(saved) == 1:
        return [_beside_tensors(entry, key) for entry in saved[0][1]]
    shape = limits.checked_shape(unwrap_size(field_of(description, "size")))
    shards = []
    for corner, entries in saved:
        match limits.checked_shape(unwrap_size(corner)), entries:
            case _, [Refused(reason=reason)]:
                raise Refusal(reason)
            case offsets, [Tensor() as shard] if len(offsets) == len(shard.shape) == len(shape):
                shard.key = f"the shard at {list(offsets)}"
                shards.append((offsets, shard))
            case _:
                raise damaged("one of its shards is not a tensor of its rank")
    try:
        return [rekeyed(tile(shape, shards), key)]
    except ValueError as error:
        raise Refusal(f"{error}. Check that every rank finished saving.") from None


def _beside_tensors(entry: Entry, key: str) -> Entry:
    """A Python value, which was saved alone and so took itself for a bare tensor."""
    if isinstance(entry, Tensor) and not entry.key:
        entry.is_number = True
    return rekeyed(entry, join_keys(key, entry.key))


def _read_item(file: InputFile, place: Any) -> list[Entry]:
    relative, offset, size = (field_of(place, n) for n in ("relative_path", "offset", "length"))
    record = file.sibling(relative)
    try:
        with Source(
            Part(record, *limits.checked_shape((offset,)), *limits.checked_shape((size,)))
        ) as source:
            if field_of(place, "transform_descriptors") or source.head[8:9] == b"{":
                raise Refusal("compressed and safetensors shards are not supported. Save it plain.")
            archive = ZipDirectory(source)
            match torch_prefixes(archive):
                case [prefix]:
                    return read_torch_zip(archive, prefix)
        raise damaged("a shard is not as torch.save writes one")
    except Refusal as refusal:
        raise Refusal(f"in {relative}, {refusal}") from None


def _pairs(node: Any) -> list[tuple[Any, Any]]:
    if type(node) is not PickledDict:
        raise damaged("it does not list the checkpoint's tensors")
    return node.pairs()


def _text(node: Any) -> str:
    if type(node) is not str:
        raise damaged("a name in it is damaged")
    return node
