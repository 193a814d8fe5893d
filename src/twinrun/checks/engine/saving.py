"""Keeping each frame's outputs, one file a frame, for a later `twinrun compare`."""

import io
import zipfile
from pathlib import Path

import numpy as np

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.driving import Arrays
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.safetensors import safetensors_bytes
from twinrun.tensors.tensor import Tensor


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
    try:
        return safetensors_bytes({name: Tensor.from_array(a) for name, a in outputs.items()})
    except Refusal as refusal:
        raise TwinrunError(f"cannot save the outputs: {refusal}. Drop --save.") from None
