"""One input to an engine, and where it came from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.tensors.dtypes import Array


@dataclass(frozen=True)
class Sample:
    index: int
    """The number that `frames` selects it by."""
    name: str
    """Unique in the run and usable as a relative path: `frame_20`, or the file without suffix."""
    path: str
    arrays: Mapping[str, Array]
    """By input name, each with a leading batch axis of 1."""
    source_time: float | None = None
    """For a video, the frame's own time in seconds after the first frame."""
    picture_size: tuple[int, int] | None = None
    """Height and width before preprocessing. None for tensor files."""

    @cached_property
    def sha256(self) -> str:
        """Of the arrays' bytes in C order, one after another in the order of their names."""
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(np.ascontiguousarray(self.arrays[name]).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


def name_inputs(
    arrays: Mapping[str, Array], input_names: Sequence[str], origin: str
) -> dict[str, Array]:
    """Give the bare array, keyed by "", the name of the engine's input. Check the batch axes."""
    named = dict(arrays)
    if "" in named:
        if len(input_names) > 1:
            raise TwinrunError(
                f"{origin} gives one unnamed array, but the engine takes {', '.join(input_names)}. "
                "Give a dictionary keyed by input name."
            )
        named[input_names[0] if input_names else "input"] = named.pop("")
    for name, array in named.items():
        if array.shape[:1] != (1,):
            raise TwinrunError(
                f"{origin} gives '{name}' the shape {list(array.shape)}. A sample needs a leading "
                "batch axis of 1: add it with array[None], or split the batch."
            )
    return named
