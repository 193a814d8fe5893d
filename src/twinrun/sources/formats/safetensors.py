"""safetensors files. The whole header is checked before any data is touched."""

import json
import math
from collections.abc import Mapping
from typing import Any

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Refused, Text, cut_short, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.strict_json import parse_json
from twinrun.sources.storage.source import Source
from twinrun.sources.values.converted import float4_values
from twinrun.sources.values.stored import ContiguousValues
from twinrun.tensors.dtypes import item_size
from twinrun.tensors.tensor import Tensor, Values

DTYPES = {
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}
_CODES = {dtype: code for code, dtype in DTYPES.items() if code != "F4"}


def read(file: InputFile) -> list[Entry]:
    source = file.source
    size = int.from_bytes(source.read(0, 8), "little")
    limits.HEADER_BYTES.check(size)
    header = parse_json(source.read(8, size))
    if not isinstance(header, dict):
        raise damaged("its header is not a table of tensors")
    metadata = header.pop("__metadata__", None)
    limits.TENSORS.check(len(header))
    spans = {key: _span(key, fields) for key, fields in header.items()}
    position = 0
    for key, (start, stop) in sorted(spans.items(), key=lambda item: item[1]):
        if start != position:
            raise damaged(f"the data of {key} does not begin where the last tensor's ends")
        position = stop
    end = 8 + size + position
    if end > source.size:
        raise cut_short("the data", end, source.size)
    if end < source.size:
        raise damaged(f"{source.size - end:,} stray bytes follow its last tensor")
    entries = [_entry(source, 8 + size, key, fields) for key, fields in header.items()]
    notes = metadata.items() if isinstance(metadata, dict) else ()
    # `format` only says which framework saved it.
    return entries + [Text(f"__metadata__.{k}", str(v)) for k, v in notes if k != "format"]


def _span(key: str, fields: Any) -> tuple[int, int]:
    match fields:
        case {"dtype": str(), "shape": list(), "data_offsets": [int(start), int(stop)]} if (
            start <= stop
        ):
            return start, stop
    raise damaged(f"the header's entry for {key} is damaged")


def _entry(source: Source, data_start: int, key: str, fields: dict[str, Any]) -> Entry:
    shape, (start, stop) = limits.checked_shape(fields["shape"]), fields["data_offsets"]
    name = DTYPES.get(fields["dtype"])
    if name is None:
        return Refused(
            key, f"the dtype {fields['dtype']} is not supported. Save it in a wider one."
        )
    packed = name == "float4_e2m1fn"
    dtype = "uint8" if packed else name
    if math.prod(shape) * (4 if packed else 8 * item_size(dtype)) != 8 * (stop - start):
        raise damaged(f"the shape of {key} does not fit its {stop - start:,} bytes")
    values: Values = ContiguousValues(source.record, data_start + start, dtype)
    return Tensor(name, shape, float4_values(values) if packed else values, key=key)


def safetensors_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Raises Refusal for a name or a dtype that the format cannot hold."""
    header, chunks, end = {}, [], 0
    for name, tensor in tensors.items():
        if tensor.dtype not in _CODES:
            raise Refusal(f"{name} is {tensor.dtype}")
        if name == "__metadata__":
            raise Refusal("a key is named __metadata__")
        values = tensor.read()
        chunks.append(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
        start, end = end, end + len(chunks[-1])
        code = _CODES[tensor.dtype]
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *chunks])
