"""The trace file: a header, then one JSON array a line, tagged by its first item.

Sites, layouts and steps are each numbered from 0 in the order written.
"""

from typing import Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder

Kind = Literal[
    "op",  # One of torch's own.
    "kernel",  # A custom op, a Triton kernel or a higher-order op.
    "compiled",
    "collective",
    "loader",  # Passes on a batch that may come out of turn.
    "view",  # Its values are read by the step that uses it.
    "empty",  # Allocates and does not fill.
    "entry",  # The first sight of a tensor that no step made.
    "unseen",  # The first sight of a write that no step made.
    "exit",  # To NumPy or Python.
    "save",
]


class Header(Struct):
    format: Literal["twinrun-trace"]
    version: int
    digest: Literal["xxh3", "crc32"] = "crc32"
    started: float = 0.0
    rank: int | None = None
    worker: bool = False
    """Started by `fork` or `multiprocessing`, and so often killed before it can write `End`."""


class Operand(Struct, array_like=True, frozen=True, gc=False):
    digest: int | None
    """Of the bytes in logical order. None when they were not read.

    A tensor that fills its memory in another order, as a transpose does, is hashed as it lies, and
    its layout gives the order. What leaves torch is always hashed in logical order.
    """
    layout: int
    """-1 for a Python number."""
    offset: int
    step: int
    """The last step to write the storage before this one. -1 if nothing of that remains."""
    slot: int
    """Which of that step's outputs it was."""


class Detail(Struct, frozen=True, gc=False):
    number: str | None = None
    """The Python number that the op returned."""
    seed: int | None = None
    """With `state`, of the generator that it drew from, before it drew."""
    state: int | None = None
    meeting: str | None = None
    """The same in every rank that takes part in one collective."""
    senders: tuple[int, ...] = ()
    output_per_sender: bool = False
    config: dict[str, str] | None = None
    """The one that an autotuner chose."""


class _Record(Struct, array_like=True, frozen=True, gc=False, tag=str.lower):
    pass


class Site(_Record, frozen=True):
    op: str
    kind: Kind
    key: int
    """The same in every launch for the same op, module and stack of the user's lines."""
    line: tuple[str, int] | None
    library_line: tuple[str, int] | None
    module: tuple[str, str] | None
    """Its path and its class."""
    forward: int | None
    """The site of a backward op's forward op."""


class TensorLayout(_Record, frozen=True, tag="layout"):
    dtype: str
    item_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    device: str


class Step(_Record, frozen=True):
    site: int
    inputs: list[Operand]
    outputs: list[Operand]
    arguments: dict[str, str]
    """Those that are not tensors."""
    detail: Detail | None


class StepResults(_Record, frozen=True, tag="step"):
    """A step without what it was given, which is half the work to decode."""

    site: int
    inputs: Raw
    outputs: list[Operand]
    arguments: Raw
    detail: Detail | None


class StepReads(_Record, frozen=True, tag="step"):
    """The other half. An index needs only results, and a walk back only reads."""

    site: int
    inputs: list[Operand]
    outputs: Raw
    arguments: Raw
    detail: Detail | None


class Rank(_Record, frozen=True):
    rank: int


class Gap(_Record, frozen=True):
    """Something that the process did and that is not traced."""

    what: str


class Failure(_Record, frozen=True):
    """The tracer could not record a step."""

    error: str


class Compiled(_Record, frozen=True):
    """torch.compile made at least one graph."""


class End(_Record, frozen=True):
    numbered: int | None = None
    """How many sites, layouts and steps were written, since a lost one shifts all later numbers.

    Older traces lack it.
    """


TraceRecord = Site | TensorLayout | StepResults | Rank | Gap | Failure | Compiled | End
decode_record = Decoder(TraceRecord).decode
decode_reads = Decoder(StepReads).decode
decode_step = Decoder(Step).decode
