"""Every value of a run in one safetensors file, keyed by row name."""

from dataclasses import replace
from pathlib import Path

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.ordering import natural_key
from twinrun.sources import collect
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.safetensors import safetensors_bytes
from twinrun.tensors.dtypes import STRING
from twinrun.tensors.tensor import Collection

FULL_SUFFIX = ".safetensors"


def full_baseline_bytes(run: Collection) -> bytes:
    _require_readable(run)
    numeric = (tensor for tensor in run.tensors if tensor.dtype != STRING)
    ordered = sorted(numeric, key=lambda tensor: natural_key(tensor.name))
    try:
        return safetensors_bytes({tensor.name: tensor for tensor in ordered})
    except Refusal as refusal:
        raise TwinrunError(
            f"{refusal}, which a full baseline cannot hold. Rename or cast it, or drop full=True."
        ) from None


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
