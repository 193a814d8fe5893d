"""Keeping what a bug report needs about one layer."""

from pathlib import Path

import numpy as np

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.causes import LayerSides
from twinrun.sources.formats.npy import npz_bytes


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
        "inputs.npz": npz_bytes(
            {key: candidate.values[key] for key in kept if key in candidate.values}
        ),
        "expected.npz": npz_bytes({partner.key: expected}),
        "actual.npz": npz_bytes({partner.key: actual}),
    }
    if candidate.to_onnx and sides.candidate:
        files["layer.onnx"] = candidate.to_onnx(sides.candidate, kept, partner.key)
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [str(folder / name) for name in files]
