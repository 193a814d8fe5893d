"""One input to an engine, and where it came from."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.runners.feeding import Batching
from twinrun.tensors.dtypes import Array


@dataclass(frozen=True)
class Sample:
    index: int
    """The number that `frames` selects it by."""
    name: str
    """Unique in the run and usable as a relative path: `frame_20`, or the file without suffix."""
    path: str
    arrays: Mapping[str, Array]
    """By input name, each with a batch axis of 1."""
    source_time: float | None = None
    """For a video, the frame's own time in seconds after the first frame."""
    picture_size: tuple[int, int] | None = None
    """Height and width before preprocessing. None for tensor files."""
    is_request: bool = False
    """It is sent as it is, whatever its shapes."""
    expected: Mapping[str, Array] = field(default_factory=dict)
    """The outputs that were stored beside it."""

    def __str__(self) -> str:
        """A bare number, as a file may be named, would not read as a name."""
        return f"sample {self.name}" if self.name.isdecimal() else self.name

    @cached_property
    def sha256(self) -> str:
        """Of the arrays' bytes in C order, one after another in the order of their names."""
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            for part in _bytes_of(self.arrays[name]):
                digest.update(part)
        return digest.hexdigest()


def _bytes_of(value: object) -> Iterator[bytes | memoryview]:
    if not isinstance(value, np.ndarray):
        yield repr(value).encode()
    elif value.dtype == object:  # Strings, or the tensors of a sequence.
        for item in value.flat:
            yield from _bytes_of(item)
    else:
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data


def name_inputs(
    arrays: Mapping[str, Array], input_names: Sequence[str], batching: Batching, origin: str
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
    batching.check(named)
    if name := batching.unbatched_input(named):
        axis = batching.axes.get(name)
        need = f"size 1 on its batch axis, {axis}" if axis else "a leading batch axis of 1"
        raise TwinrunError(
            f"{origin} gives '{name}' the shape {list(named[name].shape)}. A sample needs {need}: "
            f"add it with array[None], split the batch, or give --batch-axis {name}=AXIS."
        )
    return named
