"""What a recording of torch holds: ops in order, and where the bytes of each tensor lie.

Plain data, so that a launch can write it as JSON and twinrun can read it without torch.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

VERSION = 1
TAPE_SUFFIX, BLOCKS_SUFFIX = ".tape.json", ".tape.bin"
OUTSIDE_TORCH = "code outside torch"
"""The kind of op that stands for NumPy, a Triton kernel or a C++ extension."""
UNRECORDED = "unrecorded ops"
"""The kind of op that stands for all that ran after the recording stopped."""


class RawTensor(NamedTuple):
    """A tensor on its way between NumPy and torch."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    device: str
    data: Any
    """A buffer that starts at the first element."""


@dataclass
class TapeTensor:
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: str
    block: int
    """Views share the block of the tensor that they show."""
    offset: int
    """In bytes, within the block."""
    origin: Literal["op", "weight", "input"] = "op"
    name: str | None = None
    """Of a parameter, a buffer or an argument of the model."""
    hidden: bool = False
    """The code of a compiled region computes it, and the compiled kernels never store it."""


@dataclass
class TapeOp:
    kind: str
    inputs: list[int]
    outputs: list[int]
    """Numbers of tensors. Each is written once: an op that works in place gives a new number."""
    role: Literal["compute", "move", "shape"] = "compute"
    call: dict[str, Any] | None = None
    """What `replay.run` needs. None if the op cannot be run again."""
    attributes: dict[str, str] = field(default_factory=dict)
    module: str | None = None
    node: str | None = None
    file: str | None = None
    line: int | None = None
    inner_dtypes: tuple[str, ...] = ()
    weight_bits: int | None = None


@dataclass
class Tape:
    ops: list[TapeOp] = field(default_factory=list)
    tensors: list[TapeTensor] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)
    """Whatever the recording's `keep` returned for each run of bytes."""
    results: list[int] = field(default_factory=list)
    """The last tensor that each call of an outermost module made."""
    unseen: list[str] = field(default_factory=list)
    stopped: str | None = None
    """Why the recording ends before the run did."""


@dataclass
class TapeFile:
    """One process's tape. Its blocks are ranges of the file beside it."""

    version: int
    tape: Tape
    rank: int | None
    python: str
    path: list[str]
    libraries: list[str]
    """With `python` and its import `path`, what it takes to run the ops again."""
