"""HDF5 files: a row for each dataset, with dots between the names of its groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from twinrun.base.errors import import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Refused, Text, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.nests import join_keys
from twinrun.sources.storage.records import Record
from twinrun.sources.storage.source import Source
from twinrun.sources.values.converted import LoadedValues
from twinrun.sources.values.strings import string_entry
from twinrun.tensors.dtypes import Array, as_strings, dtype_name
from twinrun.tensors.slabs import slabs
from twinrun.tensors.tensor import Tensor

_SLAB_ELEMENTS = 1 << 20
_CHUNK_CACHE_BYTES = 32 << 20


def read(file: InputFile) -> list[Entry]:
    h5py = import_extra("h5py", "hdf5", "an HDF5 file")
    links: dict[str, Any] = {}
    with _opened(file.source.record) as root:
        root.visititems_links(links.__setitem__)
        limits.TENSORS.check(len(links))
        entries = _attributes(root, "")
        for name, link in links.items():
            key = name.replace("/", ".")
            if isinstance(link, h5py.SoftLink):
                entries.append(Text(key, f"a link to {link.path}"))
            elif isinstance(link, h5py.ExternalLink):
                entries.append(_elsewhere(key))
            else:
                if isinstance(node := root[name], h5py.Dataset):
                    entries += _dataset_entries(h5py, file.source.record, node, name, key)
                entries += _attributes(node, key)
    return entries


def _attributes(node: Any, key: str) -> list[Entry]:
    return [
        Text(join_keys(key, f"attrs.{name}"), str(np.asarray(value).tolist()))
        for name, value in node.attrs.items()
    ]


def _elsewhere(key: str) -> Refused:
    return Refused(key, "its values lie in another file. Compare that one, and use --exclude.")


def _dataset_entries(h5py: Any, record: Record, dataset: Any, name: str, key: str) -> list[Entry]:
    if dataset.is_virtual or dataset.external:
        return [_elsewhere(key)]
    if dataset.shape is None:
        return [Text(key, "a dataset with no shape")]
    shape = limits.checked_shape(dataset.shape)
    limits.INFLATED_BYTES.check(dataset.nbytes - dataset.id.get_storage_size())
    entries: list[Entry] = []
    for field in dataset.dtype.names or (None,):
        dtype = dataset.dtype[field] if field else dataset.dtype
        values = LoadedValues(partial(_slabs, record, name, field), record, shape)
        row = join_keys(key, field or "")
        if h5py.check_string_dtype(dtype):
            entries.append(string_entry(shape, values, row))
        elif dtype.kind in "biufc":
            entries.append(Tensor(dtype_name(dtype), shape, values, key=row))
        else:
            reason = f"its elements, of type {dtype}, are not supported. Save plain arrays."
            entries.append(Refused(row, reason))
    return entries


def _slabs(record: Record, name: str, field: str | None) -> Iterator[Array]:
    with _opened(record) as root:
        dataset = root[name]
        view = dataset.fields(field) if field else dataset
        for box, _ in slabs(dataset.shape, _SLAB_ELEMENTS, 0, dataset.size):
            piece = np.asarray(view[box])
            yield as_strings(piece) if piece.dtype.kind in "OS" else piece


@contextmanager
def _opened(record: Record) -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5", "an HDF5 file")
    try:
        with (
            Source(record) as source,
            h5py.File(source.stream(), rdcc_nbytes=_CHUNK_CACHE_BYTES) as root,
        ):
            yield root
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
        if "plugin" in str(error) or "not registered" in str(error):
            raise Refusal("h5py lacks the filter that compressed it. Save it with gzip.") from None
        raise damaged(f"it is cut short or damaged ({error})") from None
