"""The snapshot file. It holds no date, path or version, so equal values give equal bytes."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from twinrun.base.errors import TwinrunError, UnreadableError
from twinrun.base.versioned import decode_versioned
from twinrun.checks.snapshot.fingerprint import Fingerprint
from twinrun.checks.snapshot.sketch import WIDTH
from twinrun.tensors.dtypes import STRING, Array
from twinrun.tensors.tensor import Collection, Tensor, row_name

FORMAT_VERSION = 1


class RecordedTensor(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    file: str = ""
    key: str = ""
    dtype: str
    shape: tuple[Annotated[int, Meta(ge=0)], ...]
    is_number: bool = False
    values: Fingerprint

    def __post_init__(self) -> None:
        values = self.values
        parts = math.prod(self.shape) * (2 if "complex" in self.dtype else 1)
        parts = 0 if self.dtype == STRING else parts
        if len(values.sketch) != 8 * min(parts, WIDTH) or len(values.digest) != 32:
            raise ValueError("the sketch or the digest has the wrong length")
        if not np.isfinite([values.norm, values.sum, *values.numbers]).all():
            raise ValueError("the sketch holds a number that is not finite")

    @property
    def name(self) -> str:
        return row_name(self.file, self.key)


class Snapshot(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    twinrun_snapshot: Literal[1] = 1
    single_file: bool
    """Made from a file given directly, so it pairs with a file of any name."""
    edition: Annotated[int, Meta(ge=1)] = 1
    """The newest `Tensor.edition` among its rows. Newer kinds of row are beyond it."""
    all_files: bool = False
    tensors: tuple[RecordedTensor, ...]

    def __post_init__(self) -> None:
        if len({entry.name for entry in self.tensors}) < len(self.tensors):
            raise ValueError("two tensors have one name")

    def as_collection(self, path: Path) -> Collection:
        """The tensors to pair with a candidate's. Their `values` are `Recorded`."""
        tensors = [
            Tensor(
                entry.dtype,
                entry.shape,
                Recorded(entry.values),
                entry.file,
                entry.key,
                str(path),
                "snapshot",
                entry.is_number,
            )
            for entry in self.tensors
        ]
        return Collection(str(path), self.single_file, tensors)


@dataclass(frozen=True)
class Recorded:
    """Stands where a tensor's values would."""

    fingerprint: Fingerprint
    splittable: bool = False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        raise UnreadableError("a snapshot holds no values to read. Use the full run.")

    def verify(self) -> None:
        """The file was checked when it was read."""


def snapshot_text(snapshot: Snapshot) -> str:
    """A changed tensor changes only its own lines, and the long sketch has a line to itself."""
    entries = []
    for entry in msgspec.to_builtins(snapshot.tensors):
        values = entry.pop("values")
        sketch = values.pop("sketch")
        entries.append(
            f"  {json.dumps(entry)[:-1]},\n"
            f'   "values": {json.dumps(values)[:-1]},\n'
            f'    "sketch": "{sketch}"}}}}'
        )
    return (
        f'{{"twinrun_snapshot": {FORMAT_VERSION},\n'
        f' "single_file": {json.dumps(snapshot.single_file)},\n'
        + (f' "edition": {snapshot.edition},\n' if snapshot.edition > 1 else "")
        + (' "all_files": true,\n' if snapshot.all_files else "")
        + ' "tensors": [\n'
        + ",\n".join(entries)
        + "\n]}\n"
    )


def read_snapshot(path: Path) -> Snapshot:
    try:
        return decode_versioned(
            path.read_bytes(), Snapshot, path, FORMAT_VERSION, "twinrun_snapshot"
        )
    except OSError as error:
        raise TwinrunError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise TwinrunError(
            f"{path} is not a valid snapshot: {error}. Restore it from version control, "
            "or write it again with twinrun snapshot."
        ) from None
