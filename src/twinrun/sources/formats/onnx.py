"""ONNX TensorProto files, such as the `output_0.pb` of a test data set."""

import math
import os
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from twinrun.base.errors import import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.hints import NARROW_TYPES
from twinrun.sources.storage.records import Record, os_refusal
from twinrun.sources.values.converted import LoadedValues
from twinrun.sources.values.stored import ViewLayout
from twinrun.tensors.dtypes import Array, dtype_name
from twinrun.tensors.tensor import Tensor, Values

_NOT_A_TENSOR = (
    "it is not one ONNX tensor: it may be a model, a sequence or an optional value. "
    "Save each tensor with onnx.save_tensor, or use --exclude."
)


def read(file: InputFile) -> list[Entry]:
    limits.PROTOBUF_BYTES.check(file.source.size)
    data = file.source.read(0, file.source.size)
    try:
        return _read_tensor(file, data)
    except Refusal:
        if _is_another_value(data):
            raise Refusal(_NOT_A_TENSOR) from None
        raise


def _read_tensor(file: InputFile, data: bytes) -> list[Entry]:
    source = file.source
    onnx, proto = _parse(data)
    shape = limits.checked_shape(list(proto.dims))
    if proto.data_type == onnx.TensorProto.STRING:
        if len(proto.string_data) != math.prod(shape):
            raise _misfit()
        return [Tensor.from_strings(np.array(list(proto.string_data), object).reshape(shape))]
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(proto.data_type))
    name = dtype_name(dtype)
    values: Values
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        values = _external(file, proto, dtype, shape)
    elif (raw := proto.raw_data) and name not in NARROW_TYPES:
        if len(raw) != math.prod(shape) * dtype.itemsize:
            raise _misfit()
        # Writers put the data last. Wherever these bytes are found, they are the same values.
        offset = len(data) - len(raw) if data.endswith(raw) else data.find(raw)
        values = ViewLayout(offset, dtype, shape).values(source.record)
    else:
        _to_array(onnx, proto)
        values = LoadedValues(partial(_typed_values, source.record), source.record, shape)
    return [Tensor(name, shape, values)]


def _typed_values(record: Record) -> list[Array]:
    """Values in protobuf's own number fields, parsed again when they are wanted."""
    return [_to_array(*_parse(record.read(0, record.size)))]


def _parse(data: bytes) -> tuple[Any, Any]:
    onnx = import_extra("onnx", "onnx", "an ONNX tensor file")
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    proto = onnx.TensorProto()
    try:
        proto.ParseFromString(data)
    except DecodeError:
        raise damaged("it is cut short, damaged, or not an ONNX tensor") from None
    # Protobuf has no signature: models, sequences and optionals often parse as tensors.
    known = proto.data_type in onnx.helper.get_all_tensor_dtypes()
    if not known or proto.HasField("segment") or len(UnknownFieldSet(proto)):
        raise Refusal(_NOT_A_TENSOR)
    return onnx, proto


def _is_another_value(data: bytes) -> bool:
    import onnx
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    for kind in (onnx.OptionalProto, onnx.SequenceProto, onnx.MapProto, onnx.ModelProto):
        with suppress(DecodeError):
            if not len(UnknownFieldSet(kind.FromString(data))):
                return True
    return False


def _to_array(onnx: Any, proto: Any) -> Array:
    count = math.prod(proto.dims)
    if count > 4 * proto.ByteSize() or proto.data_location == onnx.TensorProto.EXTERNAL:
        raise _misfit()
    try:
        array: Array = onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError, IndexError):
        raise _misfit() from None
    return array


def _misfit() -> Refusal:
    return damaged("it is cut short or damaged: its data does not fit its shape")


def _external(file: InputFile, proto: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Values:
    fields = {entry.key: entry.value for entry in proto.external_data}
    relative, offset = fields.get("location", ""), fields.get("offset", "0")
    size = str(math.prod(shape) * dtype.itemsize)
    if dtype_name(dtype) in NARROW_TYPES:
        raise Refusal("packed values in an external file are not supported. Save them inline.")
    if not (isinstance(offset, str) and offset.isdecimal() and len(offset) < 20):
        raise _misfit()
    if fields.get("length", size) != size:
        raise _misfit()
    try:
        return ViewLayout(int(offset), dtype, shape).values(file.sibling(relative))
    except OSError as error:
        path = os.path.join(os.path.dirname(file.source.record.name), relative)
        raise Refusal(f"its data is in {path}: {os_refusal(error)}") from None
