"""JSON and JSONL. All the values under one key, through every list and line, make one row."""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from twinrun.base.unique_keys import RepeatedKeyError, load_json
from twinrun.sources.entries import Entry, Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.tables.cells import CELLS, TEXT_BYTES, Cell, Cells
from twinrun.sources.limits import NESTING, TENSORS


class _Column(NamedTuple):
    items: list[Cell]
    marks: list[tuple[object, ...]]
    slots: list[tuple[int, ...]]


class _Steps(tuple[str | int, ...]):
    """The way from a record to one of its values. It is put in words only if it is shown."""

    __slots__ = ()

    def __str__(self) -> str:
        way = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self)
        return f"key {way.removeprefix('.')}" if way else "its value"


def read_json(file: InputFile) -> list[Entry]:
    return rows_of([((), _parsed(_text(file), 1))], "")


def read_lines(file: InputFile) -> list[Entry]:
    lines = enumerate(_text(file).split("\n"), 1)
    records = (((number,), _parsed(line, number)) for number, line in lines if line.strip())
    return rows_of(records, "line {}")


def _text(file: InputFile) -> str:
    TEXT_BYTES.check(file.source.size)
    return file.source.text()


def _parsed(text: str, first_line: int) -> Any:
    try:
        return load_json(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise damaged(f"it is not JSON at line {line}, column {error.colno}") from None
    except RepeatedKeyError as error:
        raise Refusal(f"{error}, so one of its values would be lost. Keep one.") from None
    except (ValueError, RecursionError):
        raise Refusal("it nests too deep, or holds too long a number. Use --exclude.") from None


def rows_of(records: Iterable[tuple[tuple[int, ...], Any]], place: str) -> list[Entry]:
    """Each record comes with the marks that fill `place`, such as its line."""
    columns: dict[tuple[str, ...], _Column] = {}
    count = 0
    for number, (marks, record) in enumerate(records):
        for keys, steps, value in _leaves(record, (), ()):
            column = columns.get(keys) or columns.setdefault(keys, _Column([], [], []))
            column.items.append(value)
            column.marks.append((*marks, _Steps(steps)))
            # A key counts as -1, so that `a[0].b` and `a.b[0]` are different slots.
            column.slots.append((number, *(s if isinstance(s, int) else -1 for s in steps)))
            CELLS.check(count := count + 1)
    TENSORS.check(len(columns))
    place = f"{place}, {{}}" if place else "{}"
    return [
        Cells(column.items, place, column.marks, column.slots).as_tensor(".".join(keys))
        for keys, column in columns.items()
    ]


def _leaves(
    value: Any, keys: tuple[str, ...], steps: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[str | int, ...], Cell]]:
    if not isinstance(value, dict | list | tuple):
        plain = float(value) if isinstance(value, Decimal) else value  # Parquet has more types.
        yield keys, steps, plain if isinstance(plain, Cell) else str(plain)
        return
    NESTING.check(len(steps))
    if not value:
        yield keys, steps, "{}" if isinstance(value, dict) else "[]"
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key), (*steps, key))
    else:
        for index, item in enumerate(value):
            yield from _leaves(item, keys, (*steps, index))
