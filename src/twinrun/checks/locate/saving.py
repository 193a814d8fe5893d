"""Keeping what a bug report needs about one layer."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.causes import LayerSides
from twinrun.checks.locate.errors import is_float
from twinrun.tensors.dtypes import Array


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TwinrunError(f"cannot save to {folder}: it is not an empty folder. Give a new name.")


def save_layer(sides: LayerSides, folder: Path) -> list[str]:
    """The candidate's inputs to the layer, both builds' results on them, and a model if it can."""
    candidate, partner = sides.cuts.candidate, sides.cuts.partners[sides.key]
    starts = candidate.layer(partner.key, sides.cuts.taken)[1]
    # A model holds its own weights.
    kept = [key for key in starts if key in candidate.activations or not candidate.to_onnx]
    actual, expected = candidate.values[partner.key], sides.cuts.expected(sides.key)
    if expected.size == actual.size:
        expected = expected.reshape(partner.read(candidate).shape)
        expected = expected.transpose(np.argsort(partner.axes)) if partner.axes else expected
    files = {
        "inputs.npz": _npz({key: candidate.values[key] for key in kept if key in candidate.values}),
        "expected.npz": _npz({partner.key: expected}),
        "actual.npz": _npz({partner.key: actual}),
    }
    if candidate.to_onnx and sides.candidate:
        files["layer.onnx"] = candidate.to_onnx(sides.candidate, kept, partner.key)
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [str(folder / name) for name in files]


def _npz(arrays: Mapping[str, Array]) -> bytes:
    """Not `np.savez`, which keeps some names for its own arguments."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            # The format has no bfloat16 or fp8, and float32 holds them exactly.
            foreign = is_float(array.dtype) and not issubclass(array.dtype.type, np.floating)
            array = array.astype(str) if array.dtype == object else array  # No pickles.
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array.astype(np.float32) if foreign else array)
    return content.getvalue()
