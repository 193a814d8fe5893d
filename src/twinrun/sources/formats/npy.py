"""NumPy's npy and npz files."""

import ast
import io
import math
import os
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from twinrun.base.errors import UnreadableError
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Refused, cut_short, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.hints import ML_TYPES, NARROW_TYPES, FileHints, Hint
from twinrun.sources.nests import join_keys
from twinrun.sources.storage.records import Record
from twinrun.sources.storage.source import Source
from twinrun.sources.storage.zips import ZipDirectory
from twinrun.sources.values.arrays import checked_code, is_untyped, stored_entries, torch_values
from twinrun.sources.values.stored import ViewLayout, bytes_of, fortran_strides
from twinrun.tensors.dtypes import (
    PLAIN_CODES,
    Array,
    DType,
    ElementType,
    dtype_name,
    item_size,
    numpy_dtype,
)
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Skipped, Tensor

MAGIC = b"\x93NUMPY"
# What numpy.save writes for two of ml_dtypes' types, though numpy.load rejects it.
_E5M2, _COMPLEX32 = "<f1", "<c4"
_NAMES = {order + code: name for code, name in PLAIN_CODES.items() for order in "<|"}
_NAMES[_E5M2] = "float8_e5m2"
_SAVED_AS_BITS = set(ML_TYPES) - set(NARROW_TYPES)


class _NpyHeader(Struct, frozen=True):
    dtype: ElementType
    shape: tuple[int, ...]
    fortran: bool
    is_complex32: bool


def read(file: InputFile) -> list[Entry]:
    return read_npy(file.source, file.hints)


def read_npy(source: Source, hints: FileHints, key: str = "") -> list[Entry]:
    """One array, or `0`, `1`, ... where `numpy.save` was called several times on one file."""
    entries, end = _read_array(source, 0, hints, key)
    if end == source.size:
        return entries
    entries, end, count = [], 0, 0
    while end < source.size:
        if source.read(end, min(len(MAGIC), source.size - end)) != MAGIC:
            raise damaged(f"{source.size - end:,} stray bytes follow its array")
        found, end = _read_array(source, end, hints, join_keys(key, str(count)))
        entries += found
        count += 1
        limits.TENSORS.check(max(count, len(entries)))
    return entries


def read_npz(archive: ZipDirectory, hints: FileHints) -> list[Entry]:
    entries: list[Entry] = []
    for name in archive.members:
        if name.endswith("/") and not archive.size(name):  # A folder.
            continue
        key = name.removesuffix(".npy")
        try:
            record = archive.record(name)
            with Source(record) as member:
                is_npy = key != name or member.head.startswith(MAGIC)
                found = read_npy(member, hints, key) if is_npy else [_foreign(record, key)]
            if not any(isinstance(entry, Tensor) and not entry.is_number for entry in found):
                record.verify()  # Damage to a header must not turn numbers into text.
            entries += found
        except Refusal as refusal:
            entries.append(Refused(key, str(refusal)))
        except UnreadableError as error:
            entries.append(Refused(key, str(error).removeprefix(f"cannot read {record.name}: ")))
        limits.TENSORS.check(len(entries))
    return entries


def _foreign(member: Record, key: str) -> Skipped:
    return Skipped("", key, None, "it is a member that is no NumPy array", bytes_of(member))


def _read_array(source: Source, at: int, hints: FileHints, key: str) -> tuple[list[Entry], int]:
    """The entries of the array that begins at `at`, and where it ends."""
    header, start = _read_header(source, at)
    dtype, shape = header.dtype, header.shape
    if not isinstance(dtype, str) and dtype.kind == "O":
        from twinrun.sources.formats.pickles.files import read_embedded_pickle

        return read_embedded_pickle(source, start, key)
    end = start + math.prod(shape) * item_size(dtype)
    if end > source.size and not numpy_dtype(dtype).hasobject:
        raise cut_short("the array", end, source.size)
    strides = fortran_strides(shape, item_size(dtype)) if header.fortran else None
    if header.is_complex32:
        values = ViewLayout(start, dtype, shape, strides).values(source.record)
        return [Tensor(*torch_values("complex32", shape, values), key=key)], end
    hint = hints.find(key)
    if isinstance(dtype, str) and not hint:
        values = ViewLayout(start, dtype, shape, strides).values(source.record)
        return [Tensor(dtype, shape, values, key=key)], end
    dtype = _restore_type(numpy_dtype(dtype), hint, source.record.name)
    return stored_entries(source.record, start, dtype, shape, strides, key), end


def _restore_type(dtype: DType, hint: Hint | None, path: str) -> DType:
    """bfloat16 and fp8 are saved as bare bytes, or by users as integers of their width."""
    lost = is_untyped(dtype)
    if hint and (lost or (dtype.kind in "iu" and dtype.isnative and hint.dtype in _SAVED_AS_BITS)):
        hinted = numpy_dtype(hint.dtype)
        if hinted.itemsize == dtype.itemsize:
            return hinted
    if not lost:
        return dtype
    likely = "bfloat16" if dtype.itemsize == 2 else "float8_e4m3fn"
    unfit = f", and {hint.dtype} has another size" if hint else ""
    raise Refusal(
        f"numpy.save did not record the type of its {dtype.itemsize}-byte elements{unfit}. "
        f"Name the type, as in --read-as '*{os.path.splitext(path)[1]}={likely}'."
    )


def _read_header(source: Source, at: int) -> tuple[_NpyHeader, int]:
    prefix = source.read(at, 12)
    version = prefix[6]
    if not prefix.startswith(MAGIC) or version not in (1, 2, 3):
        raise damaged("it does not begin as an npy file of version 1, 2 or 3 does")
    start = 10 if version == 1 else 12
    size = int.from_bytes(prefix[8:start], "little")
    limits.NPY_HEADER_BYTES.check(size)
    return _parse_header(source.read(at + start, size), version), at + start + size


def _checked_descr(descr: Any) -> Any:
    if isinstance(descr, list):
        return [(name, _checked_descr(field), *shape) for name, field, *shape in descr]
    return checked_code(descr)


@lru_cache(maxsize=1024)
def _parse_header(text: bytes, version: int) -> _NpyHeader:
    try:
        source = text.decode("utf-8" if version == 3 else "latin-1")
        with warnings.catch_warnings(action="ignore"):
            fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", source))  # Python 2's 3L.
            descr, shape, fortran = fields["descr"], fields["shape"], fields["fortran_order"]
            spelled = _checked_descr("<u4" if descr == _COMPLEX32 else descr)
            dtype = _NAMES.get(str(spelled)) or np.lib.format.descr_to_dtype(spelled)
    except (ValueError, TypeError, LookupError, SyntaxError, MemoryError, RecursionError):
        raise damaged("its npy header is damaged") from None
    if not isinstance(fortran, bool) or (not isinstance(dtype, str) and dtype.shape):
        raise damaged("its npy header is damaged")
    return _NpyHeader(dtype, limits.checked_shape(shape), fortran, descr == _COMPLEX32)


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """Not `np.savez`, which keeps some names for its own arguments."""
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            if array.dtype == object:
                array = array.astype(str)
            elif "float" in dtype_name(array.dtype) and not issubclass(
                array.dtype.type, np.floating
            ):
                array = array.astype(np.float32)  # The format has no bfloat16 or fp8.
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()
