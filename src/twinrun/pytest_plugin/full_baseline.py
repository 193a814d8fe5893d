"""Every value of a run in one safetensors file, keyed by row name."""

import json
from dataclasses import replace
from pathlib import Path

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.ordering import natural_key
from twinrun.sources import collect
from twinrun.sources.formats.safetensors import DTYPES
from twinrun.tensors.tensor import Collection

FULL_SUFFIX = ".safetensors"
_CODES = {dtype: code for code, dtype in DTYPES.items() if code != "F4"}


def full_baseline_bytes(run: Collection) -> bytes:
    _require_readable(run)
    header, chunks, end = {}, [], 0
    for tensor in sorted(run.tensors, key=lambda tensor: natural_key(tensor.name)):
        if tensor.dtype not in _CODES:
            raise TwinrunError(
                f"{tensor.name} is {tensor.dtype}, which a full baseline cannot hold. "
                "Convert it, or leave out full=True."
            )
        if tensor.name == "__metadata__":
            raise TwinrunError("a full baseline cannot hold a key named __metadata__. Rename it.")
        values = tensor.read()
        chunks.append(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
        start, end = end, end + len(chunks[-1])
        code = _CODES[tensor.dtype]
        header[tensor.name] = {"dtype": code, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *chunks])


def read_full_baseline(path: Path, candidate: Collection) -> Collection:
    """The stored tensors, under the row names that they were stored with."""
    stored = collect(path)
    _require_readable(stored)
    twins = {tensor.name: tensor for tensor in candidate.tensors}
    tensors = [
        replace(tensor, stem=twin.stem, key=twin.key, is_number=twin.is_number)
        if (twin := twins.get(tensor.key))
        else replace(tensor, stem="")
        for tensor in stored.tensors
    ]
    return Collection(str(path), tensors=tensors)


def _require_readable(run: Collection) -> None:
    if run.unreadable:
        raise UnreadableError("\n".join(item.message for item in run.unreadable))
