"""JSON and JSONL. All the values under one key, through every list and line, make one row."""

import json
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from itertools import count
from typing import Any

from twinrun.base.unique_keys import RepeatedKeyError, load_json
from twinrun.sources.entries import Entry, Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.tables.cells import CELLS, TEXT_BYTES, Cell, Cells
from twinrun.sources.limits import NESTING, TENSORS

_KEY = -1
"""Stands for a key among a slot's list indices, so that `a[0].b` and `a.b[0]` differ."""
_Slot = tuple[int, ...]
"""The record's number, and then the way to one of its values."""


def read_json(file: InputFile) -> list[Entry]:
    return rows_of([("", _parsed(_text(file), 1))])


def read_lines(file: InputFile) -> list[Entry]:
    lines = enumerate(_text(file).split("\n"), 1)
    return rows_of((f"line {at}, ", _parsed(line, at)) for at, line in lines if line.strip())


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


def rows_of(records: Iterable[tuple[str, Any]]) -> list[Entry]:
    """Each record comes after the words that say where it lies, such as `line 3, `."""
    columns: dict[tuple[str, ...], tuple[list[Cell], list[_Slot]]] = defaultdict(lambda: ([], []))
    origins: list[str] = []
    counter = count(1)

    def add(value: Any, keys: tuple[str, ...], slot: _Slot) -> None:
        if value and isinstance(value, dict):
            NESTING.check(len(slot))
            for key, item in value.items():
                add(item, (*keys, key), (*slot, _KEY))
        elif value and isinstance(value, list | tuple):
            NESTING.check(len(slot))
            for index, item in enumerate(value):
                add(item, keys, (*slot, index))
        else:
            CELLS.check(next(counter))
            items, slots = columns[keys]
            items.append(value if isinstance(value, Cell) else _other_cell(value))
            slots.append(slot)

    def place(keys: tuple[str, ...], slots: list[_Slot], at: int) -> str:
        (record, *steps), names = slots[at], iter(keys)
        way = "".join(f".{next(names)}" if step == _KEY else f"[{step}]" for step in steps)
        return origins[record] + (f"key {way.removeprefix('.')}" if way else "its value")

    for origin, record in records:
        add(record, (), (len(origins),))
        origins.append(origin)
    TENSORS.check(len(columns))
    return [
        Cells(items, partial(place, keys, slots), slots).as_tensor(".".join(keys))
        for keys, (items, slots) in columns.items()
    ]


class _NoString(str):
    """An empty list or object, or one of Parquet's further types. No real string equals it."""

    __slots__ = ()


def _other_cell(value: object) -> Cell:
    return float(value) if isinstance(value, Decimal) else _NoString(value)
