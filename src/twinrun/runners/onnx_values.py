"""Values on their way into and out of ONNX Runtime, for the types that NumPy alone lacks."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from twinrun.tensors.dtypes import Array


def as_array(value: Any) -> Array:
    """A sequence becomes a flat array of objects, and an absent optional value an empty one."""
    if isinstance(value, np.ndarray):
        return value
    items = [] if value is None else value if isinstance(value, list) else [value]
    if len(items) == 1 and isinstance(items[0], list):  # How a stored optional sequence parses.
        items = items[0]
    return np.fromiter(items, object, len(items))


def from_array(array: Array, onnx_type: str) -> Any:
    """The reverse of `as_array`, for an input of that type."""
    if array.dtype != object or onnx_type.startswith("tensor("):
        return array
    return None if onnx_type.startswith("optional(") and not array.size else list(array)


def is_narrow(onnx_type: str) -> bool:
    """Whether a type such as `tensor(bfloat16)` is one that ONNX Runtime maps to no NumPy type."""
    return onnx_type.startswith("tensor(") and any(
        word in onnx_type for word in ("bfloat", "float8", "float6", "float4", "int4", "int2")
    )


def run_narrow(runtime: Any, session: Any, inputs: Mapping[str, Array]) -> list[Array]:
    """Through raw bytes. `session.run` refuses such types, or returns their bits as uint8."""
    import onnx

    feed = {name: _to_value(runtime, onnx, array) for name, array in inputs.items()}
    return [_from_value(onnx, value) for value in session.run_with_ort_values(None, feed)]


def _to_value(runtime: Any, onnx: Any, array: Array) -> Any:
    if array.dtype.isbuiltin == 1:
        return runtime.OrtValue.ortvalue_from_numpy(array)
    tensor = onnx.numpy_helper.from_array(array)  # It packs types of under a byte.
    value = runtime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    size = min(len(tensor.raw_data), value.tensor_size_in_bytes())
    ctypes.memmove(value.data_ptr(), tensor.raw_data, size)
    return value


def _from_value(onnx: Any, value: Any) -> Array:
    if not is_narrow(value.data_type()):
        return as_array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
    return as_array(onnx.numpy_helper.to_array(tensor))
