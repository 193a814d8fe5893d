"""ONNX TensorProto files, such as the `output_0.pb` of a test data set."""

import math
import os
from functools import partial
from typing import Any

import numpy as np

from twinrun.base.errors import import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal
from twinrun.sources.formats.file import InputFile
from twinrun.sources.hints import NARROW_TYPES
from twinrun.sources.storage.records import Record, os_refusal
from twinrun.sources.values.converted import LoadedValues
from twinrun.sources.values.stored import ViewLayout
from twinrun.tensors.dtypes import Array, dtype_name
from twinrun.tensors.tensor import Tensor, Values

_NOT_A_TENSOR = (
    "it is not one whole ONNX tensor: it may be a model, a sequence or an optional value, or be "
    "cut short. Save each tensor with onnx.save_tensor, or use --exclude."
)
"""Protobuf has no signature: other messages often parse as a tensor that lacks its data."""


def read(file: InputFile) -> list[Entry]:
    source = file.source
    limits.PROTOBUF_BYTES.check(source.size)
    data = source.read(0, source.size)
    onnx, proto = _parse(data)
    shape = limits.checked_shape(list(proto.dims))
    if proto.data_type == onnx.TensorProto.STRING:
        if len(proto.string_data) != math.prod(shape):
            raise Refusal(_NOT_A_TENSOR)
        return [Tensor.from_strings(np.array(list(proto.string_data), object).reshape(shape))]
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(proto.data_type))
    name = dtype_name(dtype)
    values: Values
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        values = _external(file, proto, dtype, shape)
    elif (raw := proto.raw_data) and name not in NARROW_TYPES:
        if len(raw) != math.prod(shape) * dtype.itemsize:
            raise Refusal(_NOT_A_TENSOR)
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
        raise Refusal(_NOT_A_TENSOR) from None
    known = proto.data_type in onnx.helper.get_all_tensor_dtypes()
    if not known or proto.HasField("segment") or len(UnknownFieldSet(proto)):
        raise Refusal(_NOT_A_TENSOR)
    return onnx, proto


def _to_array(onnx: Any, proto: Any) -> Array:
    count = math.prod(proto.dims)
    if count > 4 * proto.ByteSize() or proto.data_location == onnx.TensorProto.EXTERNAL:
        raise Refusal(_NOT_A_TENSOR)
    try:
        array: Array = onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError, IndexError):
        raise Refusal(_NOT_A_TENSOR) from None
    return array


def _external(file: InputFile, proto: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Values:
    fields = {entry.key: entry.value for entry in proto.external_data}
    relative, offset = fields.get("location", ""), fields.get("offset", "0")
    size = str(math.prod(shape) * dtype.itemsize)
    if dtype_name(dtype) in NARROW_TYPES:
        raise Refusal("packed values in an external file are not supported. Save them inline.")
    if not (isinstance(offset, str) and offset.isdecimal() and len(offset) < 20):
        raise Refusal(_NOT_A_TENSOR)
    if fields.get("length", size) != size:
        raise Refusal(_NOT_A_TENSOR)
    try:
        return ViewLayout(int(offset), dtype, shape).values(file.sibling(relative))
    except OSError as error:
        path = os.path.join(os.path.dirname(file.source.record.name), relative)
        raise Refusal(f"its data is in {path}: {os_refusal(error)}") from None
