"""Plain text: its numbers, and the words between them."""

import re
from collections.abc import Iterator

from twinrun.sources.entries import Entry, Refusal
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.tables.cells import CELLS, NUMBER, TEXT_BYTES, Cell, Cells, parse_cell

# Not the digits in a name, a hash or a version. A unit may follow a fraction, as in 1.5ms.
_NUMBERS = re.compile(rf"(?<![\w.])(?>{NUMBER})(?![.][0-9])(?:(?!\w)|(?=[a-zµ]+\b))")


def read(file: InputFile) -> list[Entry]:
    """Gives nothing for a file that is too long or is not text. Its bytes can still be compared."""
    try:
        TEXT_BYTES.check(file.source.size)
        text = file.source.text()
    except Refusal:
        return []
    items: list[Cell] = []
    marks, slots = [], []
    lines = ((number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1))
    for slot, (number, line) in enumerate(each for each in lines if each[1]):
        for column, cell in _cells(line):
            items.append(cell)
            marks.append((number, column + 1))
            slots.append((slot,))
        if len(items) > CELLS.most:
            return []
    return [Cells(items, lambda at: "line {}, column {}".format(*marks[at]), slots).as_tensor("")]


def _cells(line: str) -> Iterator[tuple[int, Cell]]:
    """Blanks beside a number only pad it, and do not count."""
    start = 0
    for number in _NUMBERS.finditer(line):
        if "." not in number[0] and line[number.end() : number.end() + 1].isalpha():
            continue
        yield from _words(line[start : number.start()].rstrip(), start)
        yield number.start(), parse_cell(number[0])
        start = number.end()
    yield from _words(line[start:], start)


def _words(text: str, start: int) -> Iterator[tuple[int, Cell]]:
    if words := text.lstrip() if start else text:
        yield start + len(text) - len(words), words
