"""NumPy arrays and scalars, and Pillow's pictures, inside pickles."""

import math
from typing import Any

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, damaged
from twinrun.sources.formats.pickles.machine import Blob, Global, PickledDict, Reduce, called
from twinrun.sources.hints import ML_TYPES
from twinrun.sources.nests import join_keys
from twinrun.sources.storage.decoded import Latin1
from twinrun.sources.storage.records import MemoryRecord, Part, Record
from twinrun.sources.values.arrays import c_strides, checked_code, stored_entries
from twinrun.sources.values.stored import ViewLayout, fortran_strides
from twinrun.tensors.dtypes import DType, dtype_name, numpy_dtype
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor

_PICTURE_BANDS = {"L": (), "LA": (2,), "RGB": (3,), "RGBA": (4,)}
_WIDE_CODES = ("u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "u2", "u4")
_MACHINE_CODES = ("u1", "i1", *(order + code for code in _WIDE_CODES for order in "<>"))
"""The element types of the standard library's `array`, by the number that it pickles."""


def read_numpy(call: Reduce, pickle: Record, key: str) -> list[Entry]:
    match called(call), call.args, call.state:
        case "_reconstruct", _, (_, shape, _, _, list(texts)) if all(map(is_text, texts)):
            return [_strings(pickle, texts, limits.checked_shape(shape), key)]
        case "_array_reconstructor", (_, _, int(code), data), _ if 0 <= code < len(_MACHINE_CODES):
            element, record = np.dtype(_MACHINE_CODES[code]), bytes_record(pickle, data)
            shape = (record.size // element.itemsize,)
            values = ViewLayout(0, element, shape).values(record)
            return [
                Tensor(dtype_name(element), shape, values, key=key, is_number=bool(key), edition=2)
            ]
        case "_reconstruct", _, (_, shape, dtype, fortran, data):
            return _array(pickle, data, dtype, shape, fortran, key)
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order), _:
            return _array(pickle, data, dtype, shape, order == "F", key)
        case "_frombuffer", (data, dtype, shape, "K", tuple(axes)), _:
            return _array(pickle, data, dtype, shape, axes, key)
        case "scalar", (dtype, data), _:
            return _array(pickle, data, dtype, (), False, key)
        case "_mareconstruct", _, (_, shape, dtype, fortran, data, mask, _):
            flags = Reduce(Global("numpy", "dtype"), ("b1",))
            return [
                *_array(pickle, data, dtype, shape, fortran, join_keys(key, "data")),
                *_array(pickle, mask, flags, shape, fortran, join_keys(key, "mask")),
            ]
        case _, (), [_, str(mode), (width, height), None, data] if mode in _PICTURE_BANDS:
            pixels = Reduce(Global("numpy", "dtype"), ("u1",))
            return _array(pickle, data, pixels, (height, width, *_PICTURE_BANDS[mode]), False, key)
    raise _unknown_form()


def is_text(node: Any) -> bool:
    return type(node) is str or (type(node) is Blob and node.is_text)


def _strings(pickle: Record, texts: list[Any], shape: tuple[int, ...], key: str) -> Tensor:
    if len(texts) != math.prod(shape):
        raise damaged("a pickled array's data does not fit its shape")
    limits.PICKLE_BYTES.check(sum(text.size for text in texts if type(text) is Blob))
    held = [pickle.read(text.offset, text.size) if type(text) is Blob else text for text in texts]
    return Tensor.from_strings(np.array(held, object).reshape(shape), key=key)


def _unknown_form() -> Refusal:
    return Refusal("it is an array or a picture pickled in an unknown form. Use numpy.save for it.")


def scalar_key(call: Reduce) -> Any:
    """The value of a NumPy scalar that is a dict's key."""
    match call.args:
        case (dtype, data) if not isinstance(data := _unwrap(data), Blob):
            record = bytes_record(MemoryRecord("", b""), data)
            if (element := _dtype(dtype)).itemsize == record.size > 0 and element.kind in "biufSU":
                try:
                    return np.frombuffer(record.read(0, record.size), element)[0].item()
                except (ValueError, SystemError):
                    raise damaged("a key is damaged") from None
    return call


def _array(pickle: Record, data: Any, dtype: Any, shape: Any, order: Any, key: str) -> list[Entry]:
    """`order` is True for Fortran's, or the axes of a transposed array stored as it lies."""
    element, sizes = _dtype(dtype), limits.checked_shape(shape)
    size = math.prod(sizes) * element.itemsize
    record = bytes_record(pickle, data, size)
    if record.size != size or element.shape:
        raise damaged("a pickled array's data does not fit its shape")
    strides = (fortran_strides if order is True else c_strides)(sizes, element.itemsize)
    if type(order) is tuple:
        if sorted(limits.checked_shape(order)) != list(range(len(sizes))):
            raise _unknown_form()
        sizes, strides = tuple(sizes[axis] for axis in order), [strides[axis] for axis in order]
    return stored_entries(record, 0, element, sizes, strides, key)


def _unwrap(data: Any) -> Any:
    if called(data) == "bytearray" and data.args:
        data = data.args[0]
    if called(data) in ("encode", "bytes", "bytearray"):
        return data.args[0] if data.args else b""
    return data


def bytes_record(pickle: Record, data: Any, size: int | None = None) -> Record:
    """Pickled bytes, however the protocol spelled them. Text must be counted without `size`."""
    data = _unwrap(data)
    if type(data) is Blob:
        part = Part(pickle, data.offset, data.size)
        if not data.is_text:
            return part
        if size is None:
            size = sum(map(len, Latin1(part, 0).pieces()))
        if not size <= data.size <= 2 * size:
            raise damaged("a pickled array's data does not fit its shape")
        return Latin1(part, size)
    try:
        if type(data) in (str, bytes):
            return MemoryRecord(pickle.name, data.encode("latin-1") if type(data) is str else data)
    except UnicodeError:
        pass
    raise damaged("a pickled array's data is damaged")


def _dtype(node: Any, depth: int = 0) -> DType:
    if called(node) != "dtype" or not node.args or depth > 3:
        raise _unknown_form()
    code = node.args[0]
    if type(code) is Global and code.name in ML_TYPES:
        return numpy_dtype(code.name)
    if type(code) is not str or not code:
        raise _unknown_form()
    try:
        return _with_state(code, node.state, depth)
    except (TypeError, ValueError, OverflowError):
        raise _unknown_form() from None


def _with_state(code: str, state: Any, depth: int) -> DType:
    match state:
        case (_, _, (base, shape), *_):
            return np.dtype((_dtype(base, depth + 1), limits.checked_shape(shape)))
        case (_, _, None, tuple(), PickledDict() as fields, int(width), *_) if (
            len(fields.flat) <= 512
        ):
            names, specs = zip(*fields.pairs(), strict=True)
            if not all(type(spec) is tuple and len(spec) == 2 for spec in specs):
                raise _unknown_form()
            formats = [_dtype(spec[0], depth + 2) for spec in specs]
            offsets = [spec[1] for spec in specs]
            layout: Any = {"names": names, "formats": formats, "offsets": offsets}
            structured: DType = np.dtype(layout | {"itemsize": width})
            return structured
        case (_, "<" | ">" as order, *_, (_, (unit, int(step), *_))) if code[0] in "mM":
            record = bytes_record(MemoryRecord("", b""), unit)
            code = f"{order}{code}[{step}{record.read(0, record.size).decode()}]"
        case (_, "<" | ">" as order, *_):
            code = order + code
    return np.dtype(checked_code(code))
