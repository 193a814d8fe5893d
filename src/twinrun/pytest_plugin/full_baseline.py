"""Every value of a run in one safetensors file, keyed by row name."""

from pathlib import Path

from msgspec.structs import replace

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.ordering import natural_key
from twinrun.comparison.judges.text import is_text
from twinrun.sources import collect
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.safetensors import safetensors_bytes
from twinrun.tensors.tensor import Collection, Tensor

FULL_SUFFIX = ".safetensors"


def fits_in_full_baseline(tensor: Tensor) -> bool:
    return not is_text(tensor)


def full_baseline_bytes(run: Collection) -> bytes:
    numeric = filter(fits_in_full_baseline, run.tensors)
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
    if stored.unreadable:
        raise UnreadableError("\n".join(item.message for item in stored.unreadable))
    twins = {tensor.name: tensor for tensor in candidate.tensors}
    is_one_file = len({tensor.key.partition(":")[0] for tensor in stored.tensors}) == 1
    single_file = candidate.single_file and is_one_file

    def as_row(tensor: Tensor) -> Tensor:
        if twin := twins.get(tensor.key):
            return replace(tensor, stem=twin.stem, key=twin.key, is_number=twin.is_number)
        stem, _, key = tensor.key.partition(":") if single_file else ("", "", tensor.key)
        return replace(tensor, stem=stem, key=key)

    return Collection(str(path), single_file, [as_row(tensor) for tensor in stored.tensors])
