"""Keeping each frame's outputs, one file a frame, for a later `twinrun compare`."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.driving import Arrays

_SAFETENSORS_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def save_outputs(stem: Path, outputs: Arrays) -> None:
    """As .npz, or as .safetensors when a dtype, such as bfloat16, has no place in NumPy's files."""
    if all(array.dtype.isbuiltin == 1 for array in outputs.values()):
        write_atomically(stem.with_name(f"{stem.name}.npz"), _as_npz(outputs))
    else:
        write_atomically(stem.with_name(f"{stem.name}.safetensors"), _as_safetensors(outputs))


def _as_npz(outputs: Arrays) -> bytes:
    # Not np.savez, whose own keywords an output's name could collide with.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def _as_safetensors(outputs: Arrays) -> bytes:
    header, end = {}, 0
    for name, array in outputs.items():
        if (dtype := _SAFETENSORS_TYPES.get(array.dtype.name)) is None:
            raise TwinrunError(f"cannot save '{name}', which is {array.dtype}. Drop --save.")
        start, end = end, end + array.nbytes
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data = (array.tobytes() for array in outputs.values())
    return b"".join([len(text).to_bytes(8, "little"), text, *data])
