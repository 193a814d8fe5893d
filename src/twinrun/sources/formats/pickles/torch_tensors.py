"""Tensors from the arguments of torch's `_rebuild_*` functions."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from twinrun.sources import limits
from twinrun.sources.entries import UNORDERED, Refusal, damaged, no_values
from twinrun.sources.formats.pickles.machine import (
    Global,
    Persistent,
    PickledDict,
    Reduce,
    called,
    unwrap_size,
)
from twinrun.sources.hints import ML_TYPES, NUMPY_TYPES
from twinrun.sources.storage.records import Record
from twinrun.sources.values.arrays import TORCH_STAND_INS, torch_values
from twinrun.sources.values.converted import DequantisedValues, MappedValues
from twinrun.sources.values.stored import ViewLayout
from twinrun.tensors.dtypes import Array, ElementType, item_size, numpy_dtype
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor

_STORAGE_TYPES = (
    {"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16"}
    | {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}
    | {"ComplexDouble": "complex128", "ComplexFloat": "complex64", "Bool": "bool"}
    | {"QInt8": "qint8", "QUInt8": "quint8", "QInt32": "qint32"}
    | {"Untyped": "uint8", "_Untyped": "uint8", "QUInt4x2": "uint8", "QUInt2x4": "uint8"}
)
_DENSE = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_KNOWN_TYPES = frozenset((*NUMPY_TYPES, *ML_TYPES, *TORCH_STAND_INS))


class StorageId(Struct, frozen=True):
    key: str
    dtype: str
    count: int

    @property
    def size(self) -> int:
        return self.count * item_size(element_type(self.dtype))


@lru_cache(maxsize=256)
def storage_id(node: Persistent) -> StorageId:
    match node.id[:6] if type(node.id) is tuple else None:
        case ("storage", Global(name=name), str(key), _, int(count), *view) if count >= 0:
            dtype = _STORAGE_TYPES.get(name.removesuffix("Storage"))
            if dtype and (not view or view[0] is None):
                return StorageId(key, dtype, count)
    raise Refusal("it refers to a storage of an unknown kind. Save it again with a current torch.")


def element_type(name: str) -> str:
    if name not in _KNOWN_TYPES:
        raise Refusal(f"the dtype torch.{name} is not supported. Save it in a wider one.")
    return TORCH_STAND_INS.get(name, name)


class _View(Struct, frozen=True):
    """A dense tensor, as far as the pickle alone describes it."""

    dtype: str
    shape: tuple[int, ...]
    layout: ViewLayout
    conversions: tuple[Callable[[Array], Array], ...] = ()


TypedRecord = tuple[Record, str]
"""A storage's bytes, and the type of its elements."""


class Rebuilder:
    """Builds the tensors of one file, given a way to find its storages."""

    def __init__(
        self, file: str, find_storage: Callable[[Any], TypedRecord], big_endian: bool
    ) -> None:
        self.file = file
        self.find_storage = find_storage
        self.big_endian = big_endian
        self.expanded_bytes = 0
        """The logical size of the tensors that are larger than what is stored for them."""

    def tensor(self, node: Any) -> Tensor:
        name = called(node)
        if type(node) is Persistent or name == "_load_from_bytes":
            record, dtype = self.find_storage(node)
            count = record.size // item_size(element_type(dtype))
            return self._bind(_view(dtype, self.big_endian, 0, (count,), (1,)), record)
        match name, node.args:
            case "_rebuild_qtensor", (stored, offset, shape, strides, tuple(scheme), *_):
                record, dtype = self.find_storage(stored)
                view = _view(dtype, self.big_endian, offset, shape, strides)
                return self._dequantised(self._bind(view, record), scheme)
            case "_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor", (layout, tuple(parts)):
                return self._sparse(layout, parts)
            case "set" | "frozenset", _:
                raise Refusal(UNORDERED)
            case "_rebuild_meta_tensor_no_storage", _:
                raise no_values("it is a meta tensor")
            case "_rebuild_wrapper_subclass", _:
                raise no_values("it is a tensor subclass without a storage")
        return self._dense(node)

    def _dense(self, node: Any) -> Tensor:
        if called(node).startswith("_rebuild_parameter") and node.args:
            node = node.args[0]
        if (name := called(node)) not in _DENSE or not node.args:
            raise Refusal(
                f"it is a kind of tensor that is not supported ({name or 'unknown'}). "
                "Save it as plain dense tensors."
            )
        record, dtype = self.find_storage(node.args[0])
        return self._bind(_dense_view(node, dtype, self.big_endian), record)

    def _bind(self, view: _View, record: Record) -> Tensor:
        size = view.layout.size
        if not record.seekable and 4 * size < record.size:
            from twinrun.sources.storage.scratch import Shared

            record = Shared(record)
        values = view.layout.values(record)
        if size > record.size:
            self._charge(size)
        dtype, shape, values = torch_values(view.dtype, view.shape, values)
        for convert in view.conversions:
            values = MappedValues(values, convert)
        return Tensor(dtype, shape, values)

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
            case (_, Reduce() as scale_node, Reduce() as zero_node, int(axis)) if (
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
        from twinrun.sources.values.sparse import sparse_tensor

        name = layout.args[0] if called(layout) == "_get_layout" and layout.args else None
        count = 2 if name == "torch.sparse_coo" else 3
        if type(name) is not str or len(parts) <= count:
            raise damaged("a sparse tensor's description is damaged")
        *indices, values = (self._dense(part) for part in parts[:count])
        shape = limits.checked_shape(unwrap_size(parts[count]))
        tensor = sparse_tensor(self.file, name.removeprefix("torch."), shape, indices, values)
        self._charge(tensor.size * item_size(element_type(values.dtype)))
        return tensor


@lru_cache(maxsize=256)  # By identity: the files of a series share the nodes of one pickle.
def _dense_view(node: Reduce, storage_dtype: str, big_endian: bool) -> _View:
    match called(node), node.args[:8]:
        case "_rebuild_tensor_v3", (_, offset, shape, strides, _, _, Global(name=dtype), *metadata):
            pass
        case "_rebuild_tensor" | "_rebuild_tensor_v2", (_, offset, shape, strides, *rest):
            dtype, metadata = storage_dtype, rest[2:]
        case _:
            raise damaged("a tensor's description is damaged")
    view = _view(dtype, big_endian, offset, shape, strides)
    return replace(view, conversions=tuple(_sign_changes(dtype, metadata)))


def _view(name: str, big_endian: bool, offset: Any, shape: Any, strides: Any) -> _View:
    dtype: ElementType = element_type(name)
    if big_endian:
        if name == "complex32":
            raise Refusal("big-endian complex32 is not supported. Save it as complex64.")
        dtype = numpy_dtype(dtype).newbyteorder(">")
    shape, width = limits.checked_shape(unwrap_size(shape)), item_size(dtype)
    if (
        type(strides) is not tuple
        or len(strides) != len(shape)
        or not all(type(step) is int and 0 <= step < 1 << 63 for step in (offset, *strides))
    ):
        raise damaged("a tensor's offset or strides are damaged")
    return _View(
        name, shape, ViewLayout(offset * width, dtype, shape, [s * width for s in strides])
    )


def _sign_changes(dtype: str, metadata: list[Any]) -> Iterator[Callable[[Array], Array]]:
    """With the conj or neg bit set, the stored bytes are not the values."""
    if metadata and type(metadata[0]) is PickledDict:
        if len(metadata[0].flat) > 32:
            raise damaged("a tensor's metadata is damaged")
        if metadata[0].get("conj") is True and dtype.startswith("complex"):
            yield np.conjugate
        if metadata[0].get("neg") is True and dtype != "bool":
            yield np.negative
