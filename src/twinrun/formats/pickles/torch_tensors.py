"""Tensors from the arguments of torch's `_rebuild_*` functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrun.dtypes import numpy_dtype
from twinrun.formats import limits
from twinrun.formats.arrays import TORCH_STAND_INS, torch_values
from twinrun.formats.converted import DequantisedValues, MappedValues
from twinrun.formats.entries import UNORDERED, Refusal, damaged, no_values
from twinrun.formats.hints import ML_TYPES, NUMPY_TYPES
from twinrun.formats.pickles.machine import Call, Global, Persistent, Table
from twinrun.formats.pickles.meaning import called
from twinrun.formats.records import Record
from twinrun.formats.stored import stored_values
from twinrun.tensor import Tensor

_STORAGE_TYPES = (
    {"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16"}
    | {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}
    | {"ComplexDouble": "complex128", "ComplexFloat": "complex64", "Bool": "bool"}
    | {"QInt8": "qint8", "QUInt8": "quint8", "QInt32": "qint32"}
    | {"Untyped": "uint8", "_Untyped": "uint8", "QUInt4x2": "uint8", "QUInt2x4": "uint8"}
)
_KNOWN_TYPES = frozenset((*NUMPY_TYPES, *ML_TYPES, *TORCH_STAND_INS))


@dataclass(frozen=True, slots=True)
class StorageId:
    key: str
    dtype: str
    count: int

    @property
    def size(self) -> int:
        return self.count * element_type(self.dtype).itemsize


def storage_id(node: Persistent) -> StorageId:
    match node.id:
        case ("storage", Global(name=name), str(key), _, int(count), *view) if count >= 0:
            dtype = _STORAGE_TYPES.get(name.removesuffix("Storage"))
            if dtype and (not view or view[0] is None):
                return StorageId(key, dtype, count)
    raise Refusal("it refers to a storage of an unknown kind. Save it again with a current torch.")


def element_type(name: str) -> np.dtype[Any]:
    if name not in _KNOWN_TYPES:
        raise Refusal(f"the dtype torch.{name} is not supported. Save it in a wider one.")
    return numpy_dtype(TORCH_STAND_INS.get(name, name))


@dataclass(frozen=True, slots=True)
class Storage:
    record: Record
    dtype: str
    big_endian: bool = False


class Rebuilder:
    """Builds the tensors of one file, given a way to find its storages."""

    def __init__(self, file: str, find_storage: Callable[[Any], Storage]) -> None:
        self.file = file
        self.find_storage = find_storage
        self.expanded_bytes = 0
        """The logical size of the tensors that are larger than what is stored for them."""

    def tensor(self, node: Any) -> Tensor:
        name = called(node)
        if type(node) is Persistent or name == "_load_from_bytes":
            storage = self.find_storage(node)
            count = storage.record.size // element_type(storage.dtype).itemsize
            return self._view(storage, storage.dtype, 0, (count,), (1,))
        match name, getattr(node, "args", ()):
            case "_rebuild_qtensor", (stored, offset, shape, strides, tuple(scheme), *_):
                storage = self.find_storage(stored)
                integers = self._view(storage, storage.dtype, offset, shape, strides)
                return self._dequantised(integers, scheme)
            case "_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor", (layout, tuple(parts)):
                return self._sparse(layout, parts)
        return self._dense(node)

    def _dense(self, node: Any) -> Tensor:
        name = called(node)
        if name in ("_rebuild_parameter", "_rebuild_parameter_with_state") and node.args:
            node = node.args[0]
            name = called(node)
        match name, getattr(node, "args", ()):
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (stored, at, shape, strides, *rest):
                storage = self.find_storage(stored)
                return _signed(self._view(storage, storage.dtype, at, shape, strides), rest[2:])
            case "_rebuild_tensor_v3", (stored, at, shape, strides, _, _, Global() as dtype, *rest):
                view = self._view(self.find_storage(stored), dtype.name, at, shape, strides)
                return _signed(view, rest)
            case "set" | "frozenset", _:
                raise Refusal(UNORDERED)
            case "_rebuild_meta_tensor_no_storage", _:
                raise no_values("it is a meta tensor")
            case "_rebuild_wrapper_subclass", _:
                raise no_values("it is a tensor subclass without a storage")
        raise Refusal(
            f"it is a kind of tensor that is not supported ({name or 'unknown'}). "
            "Save it as plain dense tensors."
        )

    def _view(self, storage: Storage, name: str, offset: Any, shape: Any, strides: Any) -> Tensor:
        dtype = element_type(name)
        if storage.big_endian:
            if name == "complex32":
                raise Refusal("big-endian complex32 is not supported. Save it as complex64.")
            dtype = dtype.newbyteorder(">")
        shape, width = limits.checked_shape(_sizes(shape)), dtype.itemsize
        if (
            type(strides) is not tuple
            or len(strides) != len(shape)
            or not all(type(step) is int and 0 <= step < 1 << 63 for step in (offset, *strides))
        ):
            raise damaged("a tensor's offset or strides are damaged")
        steps = [stride * width for stride in strides]
        values = stored_values(storage.record, offset * width, dtype, shape, steps)
        if (size := math.prod(shape) * width) > storage.record.size:
            self._charge(size)
        return Tensor(*torch_values(name, shape, values))

    def _charge(self, size: int) -> None:
        limits.EXPANDED_BYTES.check(self.expanded_bytes + size)
        self.expanded_bytes += size

    def _dequantised(self, integers: Tensor, scheme: tuple[Any, ...]) -> Tensor:
        shape = integers.shape
        if not integers.dtype.startswith("q"):
            raise Refusal("4-bit and 2-bit quantised tensors are not supported. Dequantise it.")
        match scheme:
            case (_, float(scale), int(zero)) if abs(zero) < 1 << 63:
                scales, zeros = (Tensor.from_array(np.array([x])) for x in (scale, zero))
                stride = 1
            case (_, Call() as scale_node, Call() as zero_node, int(axis)) if (
                0 <= axis < len(shape)
            ):
                scales, zeros = self._dense(scale_node), self._dense(zero_node)
                limits.SPARSE_VALUES.check(shape[axis])
                if not scales.shape == zeros.shape == (shape[axis],):
                    raise damaged("a quantised tensor's scales do not fit its shape")
                stride = math.prod(shape[axis + 1 :])
            case _:
                raise Refusal("its quantisation scheme is unknown. Dequantise it before saving.")
        values = DequantisedValues(integers.values, scales, zeros, stride)
        return Tensor(integers.dtype, shape, values, label="dequantised")

    def _sparse(self, layout: Any, parts: tuple[Any, ...]) -> Tensor:
        from twinrun.formats.sparse import sparse_tensor

        name = layout.args[0] if called(layout) == "_get_layout" and layout.args else None
        count = 2 if name == "torch.sparse_coo" else 3
        if type(name) is not str or len(parts) <= count:
            raise damaged("a sparse tensor's description is damaged")
        *indices, values = (self._dense(part) for part in parts[:count])
        shape = limits.checked_shape(_sizes(parts[count]))
        tensor = sparse_tensor(self.file, name.removeprefix("torch."), shape, indices, values)
        self._charge(tensor.size * element_type(values.dtype).itemsize)
        return tensor


def _sizes(node: Any) -> Any:
    return node.args[0] if called(node) == "Size" and node.args else node


def _signed(tensor: Tensor, metadata: list[Any]) -> Tensor:
    """With the conj or neg bit set, the stored bytes are not the values."""
    if metadata and type(metadata[0]) is Table:
        if metadata[0].get("conj") is True and tensor.dtype.startswith("complex"):
            tensor.values = MappedValues(tensor.values, np.conjugate)
        if metadata[0].get("neg") is True and tensor.dtype != "bool":
            tensor.values = MappedValues(tensor.values, np.negative)
    return tensor
