"""Element types that are not plain numbers, treated alike in memory and in every file."""

import re
from collections.abc import Sequence

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal
from twinrun.sources.nests import join_keys
from twinrun.sources.storage.records import Record
from twinrun.sources.values.converted import MappedValues, float4_values, widen_complex32
from twinrun.sources.values.stored import ViewLayout, fortran_strides
from twinrun.sources.values.strings import FixedWidthStrings, string_entry
from twinrun.tensors.dtypes import Array, DType, as_strings, dtype_name
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import ArrayValues, Tensor, Values

_TYPE_CODE = re.compile(r"[<>|=]?[biufcmMSUVO][0-9]{0,9}(\[([1-9][0-9]{0,8})?[a-zA-Z]{1,2}\])?")
DTENSOR_LABEL = "local shard of a DTensor"
TORCH_STAND_INS = {
    "complex32": "uint32",
    "bits16": "uint16",
    **dict.fromkeys(("float4_e2m1fn_x2", "bits8", "bits1x8", "bits2x4", "bits4x2"), "uint8"),
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
}
"""How the elements of torch's types that NumPy lacks are first read."""


def torch_values(
    name: str, shape: tuple[int, ...], values: Values
) -> tuple[str, tuple[int, ...], Values]:
    """The dtype, shape and values of a tensor that was read as its stand-in type."""
    if name == "complex32":
        return name, shape, MappedValues(values, widen_complex32)
    if name == "float4_e2m1fn_x2":  # torch counts bytes; safetensors and ONNX count values.
        unpacked = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
        return "float4_e2m1fn", unpacked, float4_values(values)
    return name, shape, values


def checked_code(code: object) -> str:
    """A NumPy type code from a file. `M8[0s]` and `M8[s/0]` would crash the interpreter."""
    if not isinstance(code, str) or not _TYPE_CODE.fullmatch(code):
        raise ValueError(code)
    return code


def is_untyped(dtype: DType) -> bool:
    return dtype.type is np.void and dtype.names is None


def _as_numbers(dtype: DType) -> DType:
    if is_untyped(dtype) or dtype.hasobject:
        raise Refusal(f"its elements, of type {dtype}, are not numbers. Convert it before saving.")
    return np.dtype(np.int64).newbyteorder(dtype.byteorder) if dtype.kind in "mM" else dtype


def array_entries(array: Array, key: str) -> list[Entry]:
    """One tensor, or one for each field of a structured array."""
    if names := array.dtype.names:
        return [e for name in names for e in array_entries(array[name], join_keys(key, name))]
    if array.dtype.kind in "SUT":
        return [string_entry(array.shape, ArrayValues(as_strings(array)), key)]
    values = ArrayValues(array.view(_as_numbers(array.dtype)))
    return [Tensor(dtype_name(array.dtype), array.shape, values, key=key)]


def stored_entries(
    record: Record,
    offset: int,
    dtype: DType,
    shape: tuple[int, ...],
    strides: Sequence[int] | None,
    key: str,
) -> list[Entry]:
    """As `array_entries`, for a NumPy array that lies in a record."""
    if dtype.kind in "SU":
        if not dtype.itemsize:
            return [string_entry(shape, ArrayValues(np.broadcast_to(as_strings(""), shape)), key)]
        stored = ViewLayout(offset, dtype, shape, strides).values(record)
        return [string_entry(shape, FixedWidthStrings(stored, dtype.itemsize, record.name), key)]
    if dtype.fields is None:
        values = ViewLayout(offset, _as_numbers(dtype), shape, strides).values(record)
        return [Tensor(dtype_name(dtype), shape, values, key=key)]
    outer = c_strides(shape, dtype.itemsize) if strides is None else strides
    entries: list[Entry] = []
    for name in dtype.names or ():
        field, start = dtype.fields[name][:2]
        entries += stored_entries(
            record,
            offset + start,
            field.base,
            limits.checked_shape(shape + field.shape),
            (*outer, *c_strides(field.shape, field.base.itemsize)),
            join_keys(key, name),
        )
    return entries


def c_strides(shape: tuple[int, ...], width: int) -> list[int]:
    return fortran_strides(shape[::-1], width)[::-1]
