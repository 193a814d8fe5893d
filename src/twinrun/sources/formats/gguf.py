"""GGUF files. Quantised blocks are compared by the values that the gguf package gives them.

The header is walked here: the package's reader needs a local path to map, and takes seconds
over a tokenizer's word list.
"""

import math
import struct
from typing import Any

import numpy as np

from twinrun.base.errors import import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Refused, Text, cut_short, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.storage.records import Part, Record
from twinrun.sources.storage.source import Source
from twinrun.sources.values.converted import PackedValues
from twinrun.sources.values.stored import ViewLayout, bytes_of
from twinrun.tensors.dtypes import Array, numpy_dtype
from twinrun.tensors.tensor import Skipped, Tensor

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_PLAIN = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
}


def read(file: InputFile) -> list[Entry]:
    gguf = import_extra("gguf", "gguf", "a GGUF file")
    header = _GgufHeader(file.source)
    _, version, tensor_count, setting_count = header.unpack("IIQQ")
    if version not in (2, 3):
        raise Refusal("only little-endian GGUF of version 2 or 3 is supported. Convert it again.")
    limits.TENSORS.check(tensor_count + setting_count)
    settings = [header.setting() for _ in range(setting_count)]
    described = [header.tensor() for _ in range(tensor_count)]
    texts = {setting.key: setting.value for setting in settings if isinstance(setting, Text)}
    alignment = texts.get("general.alignment", "32")
    if not alignment.isdecimal() or not int(alignment):
        raise damaged("its alignment is damaged")
    start = header.position + -header.position % int(alignment)
    record = file.source.record
    tensors = [_tensor(gguf, record, start + each[0], *each[1:]) for each in described]
    return [*tensors, *settings]


class _GgufHeader:
    def __init__(self, source: Source) -> None:
        self.source, self.stream, self.position = source, source.stream(), 0

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > self.source.size:
            raise cut_short("its header", self.position, self.source.size)
        limits.HEADER_BYTES.check(self.position)
        return self.stream.read(size)

    def unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="backslashreplace")

    def setting(self) -> Text | Skipped:
        key, (kind,) = self.text(), self.unpack("I")
        if kind == _STRING:
            return Text(key, self.text())
        if kind != _ARRAY:
            return Text(key, str(self.unpack(_scalar_code(kind))[0]))
        start, (kind, count) = self.position, self.unpack("IQ")
        if kind == _STRING:
            for _ in range(count):
                self.text()
        else:
            self.take(count * struct.calcsize(_scalar_code(kind)))
        content = bytes_of(Part(self.source.record, start, self.position - start))
        return Skipped("", key, None, "it is a list among the settings", content)

    def tensor(self) -> tuple[int, str, tuple[int, ...], int]:
        key, (axes,) = self.text(), self.unpack("I")
        *sizes, kind, offset = self.unpack(f"{axes}QIQ")
        return offset, key, limits.checked_shape(sizes[::-1]), kind


def _scalar_code(kind: int) -> str:
    if kind not in _SCALARS:
        raise damaged("one of its settings is of an unknown type")
    return _SCALARS[kind]


def _tensor(
    gguf: Any, record: Record, offset: int, key: str, shape: tuple[int, ...], code: int
) -> Entry:
    if code not in gguf.GGML_QUANT_SIZES:
        return Refused(key, f"the gguf package does not know its type, {code}. Upgrade it.")
    kind = gguf.GGMLQuantizationType(code)
    if name := _PLAIN.get(kind.name):
        return Tensor(
            name, shape, ViewLayout(offset, numpy_dtype(name), shape).values(record), key=key
        )
    count, width = gguf.GGML_QUANT_SIZES[kind]
    if not shape or shape[-1] % count:
        raise damaged(f"the rows of {key} are not whole blocks of {kind.name}")
    stored = ViewLayout(offset, np.dtype(np.uint8), (math.prod(shape) // count, width))

    def dequantise(data: Array) -> Any:
        with np.errstate(all="ignore"):
            return gguf.dequantize(data, kind)

    try:
        dequantise(np.zeros(width, np.uint8))
    except NotImplementedError:
        return Refused(key, f"the gguf package cannot dequantise {kind.name}. Upgrade it.")
    values = PackedValues(stored.values(record), dequantise, count, width)
    return Tensor(kind.name.lower(), shape, values, key=key, label="dequantised")
