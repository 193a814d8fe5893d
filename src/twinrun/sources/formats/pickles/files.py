"""Files made of pickles: torch's zip and legacy formats, and plain `pickle.dump`."""

import io
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from twinrun.sources import limits, nests
from twinrun.sources.entries import (
    Entry,
    Refusal,
    Refused,
    cut_short,
    damaged,
    no_values,
    rekeyed,
)
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.pickles.machine import Blob, Machine, Persistent, PickledDict, called
from twinrun.sources.formats.pickles.meaning import NumpyLeaf, TorchLeaf, expand
from twinrun.sources.formats.pickles.numpy_arrays import bytes_record, read_numpy
from twinrun.sources.formats.pickles.torch_tensors import Rebuilder, TypedRecord, storage_id
from twinrun.sources.storage.records import MemoryRecord, Part, Record
from twinrun.sources.storage.source import Source
from twinrun.sources.storage.zips import ZipDirectory
from twinrun.sources.values.arrays import DTENSOR_LABEL
from twinrun.sources.values.stored import bytes_of
from twinrun.tensors.tensor import Skipped

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_COMPRESSED = (b"x", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x04\x22M\x18", b"]\0\0", b"ZF0x")
_LARGEST_CACHED_PICKLE = 16 << 10
_SCRIPT_PART = re.compile(r"code/.*\.py|extra/.+").fullmatch

Leaves = list[tuple[str, Any]]


def torch_prefixes(archive: ZipDirectory) -> list[str]:
    """The top folders that hold a `data.pkl`. A file of `torch.save` has one."""
    pickles = (name for name in archive.members if name.endswith("/data.pkl"))
    return [name.removesuffix("data.pkl") for name in pickles if name.count("/") == 1]


def read_torch_zip(archive: ZipDirectory, prefix: str) -> list[Entry]:
    """`prefix` is the folder that holds `data.pkl`: the file's name when it was saved."""
    entries = _read_zipped_pickle(archive, prefix, "data")
    if f"{prefix}constants.pkl" in archive.members:  # TorchScript. Freezing moves weights here.
        constants = _read_zipped_pickle(archive, prefix, "constants")
        entries += [rekeyed(c, nests.join_keys("constants", c.key)) for c in constants]
        for name in archive.members:
            if _SCRIPT_PART(key := name.removeprefix(prefix)):
                content = bytes_of(archive.record(name))
                entries.append(
                    Skipped("", key, None, "only a script's weights are judged", content)
                )
    return entries


def _read_zipped_pickle(archive: ZipDirectory, prefix: str, part: str) -> list[Entry]:
    name = f"{prefix}{part}.pkl"
    has_crcs = archive.crc(name) != 0
    if archive.size(name) <= _LARGEST_CACHED_PICKLE:
        data, leaves = _parsed(archive.read(name))
        pickle: Record = MemoryRecord(archive.source.record.name, data)
    else:
        archive.record(name, checked=has_crcs).verify()
        pickle = archive.record(name, checked=False)
        with Source(pickle) as source:
            leaves = nests.flatten(Machine(source.stream(), source.size).load(), expand)
    order_name = f"{prefix}byteorder"
    order = archive.read(order_name) if order_name in archive.members else b"little"
    if order not in (b"little", b"big"):
        raise damaged("its byte order is neither little nor big")
    records: dict[str, Record] = {}

    def stored(key: str) -> Record:
        if key not in records:
            records[key] = _storage_record(archive, f"{prefix}{part}/{key}", has_crcs)
        return records[key]

    return _entries(leaves, pickle, stored, big_endian=order == b"big")


@lru_cache(maxsize=256)
def _parsed(pickle: bytes) -> tuple[bytes, Leaves]:
    """The files of a series mostly hold the very same pickle, so they share one copy of it."""
    return pickle, nests.flatten(Machine(io.BytesIO(pickle), len(pickle)).load(), expand)


def _storage_record(archive: ZipDirectory, name: str, has_crcs: bool) -> Record:
    if name not in archive.members:
        raise damaged(f"its storage {name} is missing")
    if archive.crc(name) != 0 or archive.size(name) == 0:
        return archive.record(name)
    record = archive.record(name, checked=has_crcs)
    # Real data can have a CRC of 0 too: four bytes of 0xFF and then zeros, for one.
    if has_crcs and not any(record.read(0, min(record.size, 4096))):
        raise no_values("it was saved under torch.serialization.skip_data")
    return record


def read(file: InputFile) -> list[Entry]:
    """A legacy torch file, or a plain pickle."""
    source = file.source
    if source.head.startswith(_COMPRESSED):
        raise Refusal("it is compressed, as joblib can do. Use plain pickle.dump, or --exclude.")
    machine = Machine(source.stream(), source.size)
    root = machine.load()
    if type(root) is int and root == _LEGACY_MAGIC:
        root, storages = _read_legacy(source, machine)
        file.format = "torch"
    else:
        roots, storages = [root], {}
        while machine.stream.tell() < source.size:  # `pickle.dump` was called again.
            roots.append(machine.load())
            limits.TENSORS.check(len(roots))
        root = roots if len(roots) > 1 else root
    return _entries(nests.flatten(root, expand), source.record, storages.get)


def read_embedded_pickle(source: Source, start: int, key: str) -> tuple[list[Entry], int]:
    """The entries under `key` of a pickle inside another file, and where it ends."""
    stream = source.stream()
    stream.seek(start)
    root = Machine(stream, source.size).load()
    leaves = nests.flatten(PickledDict([key, root]) if key else root, expand)
    source.record.verify()
    return _entries(leaves, source.record, lambda key: None), stream.tell()


def _read_legacy(source: Source, machine: Machine) -> tuple[Any, dict[str, Record]]:
    """After the magic number: a version, the system, the object, the keys, the storages."""
    _, _, root, keys = (machine.load() for _ in range(4))
    ids = {id_.key: id_ for id_ in (storage_id(node) for node in machine.seen if expand(node))}
    if type(keys) is not list or not all(type(key) is str and key in ids for key in keys):
        raise damaged("its list of storages is damaged")
    storages: dict[str, Record] = {}
    position = machine.stream.tell()
    for key in keys:
        stored = ids[key]
        if position + 8 + stored.size > source.size:
            raise cut_short("a storage", position + 8 + stored.size, source.size)
        if int.from_bytes(source.read(position, 8), "little") != stored.count:
            raise damaged("a storage's length differs from what its tensors say")
        storages[key] = Part(source.record, position + 8, stored.size)
        position += 8 + stored.size
    if position < source.size:
        raise Refusal(
            f"{source.size - position:,} more bytes follow its last storage. "
            "Save each object to a file of its own."
        )
    return root, storages


def _embedded_storage(node: Any, pickle: Record) -> TypedRecord:
    """`pickle.dump` of a tensor holds its storage as a whole legacy file."""
    if called(node) == "_load_from_bytes" and node.args:
        with Source(bytes_record(pickle, node.args[0])) as source:
            machine = Machine(source.stream(), source.size, limits.STORAGE_STEPS)
            machine.load()
            _, storages = _read_legacy(source, machine)
        if len(storages) == 1 == len(machine.seen):
            return storages.popitem()[1], storage_id(machine.seen[0]).dtype
    raise damaged("a tensor's storage is damaged")


def _entries(
    leaves: Leaves,
    pickle: Record,
    stored: Callable[[str], Record | None],
    big_endian: bool = False,
) -> list[Entry]:
    def find_storage(node: Any) -> TypedRecord:
        if type(node) is not Persistent:
            return _embedded_storage(node, pickle)
        identity = storage_id(node)
        if (record := stored(identity.key)) is None:
            raise damaged(f"its storage {identity.key} is missing")
        return record, identity.dtype

    rebuilder = Rebuilder(pickle.name, find_storage, big_endian)
    entries: list[Entry] = []
    for key, leaf in leaves:
        try:
            if type(leaf) is TorchLeaf:
                tensor = rebuilder.tensor(leaf.node)
                tensor.key, tensor.shard = key, leaf.place
                tensor.label = DTENSOR_LABEL if leaf.is_shard else tensor.label
                entries.append(tensor)
            elif type(leaf) is NumpyLeaf:
                entries += read_numpy(leaf.node, pickle, key)
            elif type(leaf) is nests.RawBytes:
                data = replace(leaf.data, is_text=False) if type(leaf.data) is Blob else leaf.data
                entries.append(nests.skipped_bytes(bytes_of(bytes_record(pickle, data)), key))
            else:
                entries.append(nests.plain_entry(leaf, key))
        except Refusal as refusal:
            entries.append(Refused(key, str(refusal)))
        limits.TENSORS.check(len(entries))
    return entries
