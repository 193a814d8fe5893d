"""The values of one column, key or text, each with its place in the file."""

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from twinrun.sources.limits import MIB, FileLimit
from twinrun.tensors.dtypes import STRING, Array, as_strings
from twinrun.tensors.tensor import Tensor

TEXT_BYTES = FileLimit(64 * MIB, "bytes in a table or a text")
CELLS = FileLimit(5_000_000, "cells in a table")
Cell = int | float | str | bool | None
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_ANY_NUMBER = re.compile(rf"{NUMBER}|[-+]?(?i:nan|inf|infinity)").fullmatch
_WHOLE = re.compile(r"[-+]?[0-9]{1,4000}\.?").fullmatch


class Cells(Struct, frozen=True):
    """As `Values`, they are strings: each number in one spelling, after its slot."""

    items: list[Cell]
    place: Callable[[int], str]
    """Where the cell at an index lies in the file, in words."""
    slots: Sequence[tuple[int, ...]] | None = None
    """What two files must share beyond the order of their cells: the record, the list indices."""
    splittable: bool = False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        for first in range(start, stop, size):
            yield as_strings([self._spelled(at) for at in range(first, min(first + size, stop))])

    def verify(self) -> None:
        """The file was read whole."""

    def _spelled(self, at: int) -> str:
        cell = self.items[at]
        text = repr(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        return f"{list(self.slots[at])} {text}" if self.slots else text

    def as_tensor(self, key: str) -> Tensor:
        return Tensor(STRING, (len(self.items),), self, key=key)


def parse_cell(text: str) -> Cell:
    """A number, however it is spelt; or else the text."""
    if _WHOLE(text):
        return int(text.removesuffix("."))
    if not _ANY_NUMBER(text):
        return text
    value = float(text)
    # 1e999 is more likely an id than an infinity.
    return text if abs(value) == float("inf") and text[-1].isdigit() else value
