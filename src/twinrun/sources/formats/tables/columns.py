"""CSV, TSV and Parquet. Each column is a row, under its heading."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from twinrun.base.errors import import_extra
from twinrun.sources.entries import Entry, Refusal, Text, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.tables.cells import CELLS, TEXT_BYTES, Cell, Cells, parse_cell
from twinrun.sources.formats.tables.trees import rows_of

_SEPARATORS = "\t;,|"
"""The first wins a tie: `1,5;2,5` is two numbers with decimal commas."""
_SAMPLE_LINES = 200
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?").fullmatch
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}").fullmatch


class _Line(NamedTuple):
    number: int
    fields: list[str]
    """Without the empty ones at its end."""


def read_delimited(file: InputFile) -> list[Entry]:
    TEXT_BYTES.check(file.source.size)
    text = file.source.text()
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator = max(_SEPARATORS, key=lambda each: _even_lines(text, each))
    try:
        lines = list(_lines(text, separator, strict=True))
    except csv.Error as error:
        if separator != "\t":
            cause = f"a quotation mark is left open or out of place ({error})"
            raise Refusal(f"{cause}. Fix it.") from None
        lines = list(_lines(text, separator, quoting=csv.QUOTE_NONE))  # Plain TSV has no quoting.
    width = max((len(line.fields) for line in lines), default=0)
    CELLS.check(width * len(lines))
    # 1,234 may be a count. It is a fraction only beside a number that can be nothing else.
    decimal_commas = separator != "," and any(
        _DECIMAL_COMMA(field) and not _THOUSANDS(field) for line in lines for field in line.fields
    )

    def cell(field: str) -> Cell:
        if decimal_commas and _DECIMAL_COMMA(field):
            field = field.replace(",", ".")
        return parse_cell(field) if field else None

    # In one column of answers, those above the first that holds a separator are no titles.
    wide = sum(len(line.fields) > 1 for line in lines)
    is_table = wide > 1 and 2 * wide >= len(lines)
    titles: list[Entry] = []
    while is_table and len(lines[0].fields) == 1 and isinstance(cell(lines[0].fields[0]), str):
        if not (title := lines.pop(0).fields[0]).startswith("sep="):  # Excel's own note.
            titles.append(Text(f"title {len(titles) + 1}", title))
    headings = [""] * width
    if lines and _is_header([cell(field) for field in lines[0].fields]):
        headings = [*lines.pop(0).fields, *headings][:width]
    names = [heading or f"column {at}" for at, heading in enumerate(headings, 1)]
    uses, numbers = Counter(names), [line.number for line in lines]
    columns: list[Entry] = []
    for at, name in enumerate(names):
        items = [cell(line.fields[at]) if at < len(line.fields) else None for line in lines]
        place = partial(
            _place, numbers, f"column {at + 1}" + (f" ({name})" if headings[at] else "")
        )
        if headings[at] or any(item is not None for item in items):
            key = name if uses[name] == 1 else f"{name} (column {at + 1})"
            columns.append(Cells(items, place).as_tensor(key))
    return [*columns, *titles]


def _place(lines: list[int], column: str, at: int) -> str:
    return f"line {lines[at]}, {column}"


def _lines(text: str, separator: str, **dialect: Any) -> Iterator[_Line]:
    """Those that hold something."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    number = 1
    for row in reader:
        fields = [field.strip() for field in row]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield _Line(number, fields)
        number = reader.line_num + 1


def _even_lines(text: str, separator: str) -> int:
    """How many of the first lines this separator cuts into the same number of fields."""
    sample = islice(_lines(text[: 1 << 20], separator), _SAMPLE_LINES)
    widths = Counter(len(line.fields) for line in sample if len(line.fields) > 1)
    return max(widths.values(), default=0)


def _is_header(cells: list[Cell]) -> bool:
    """Words; or 0, 1, 2 after an empty corner, as pandas heads columns that have no names."""
    numbered = cells[1:] == list(range(len(cells) - 1)) and cells[0] is None
    return numbered or all(cell is None or isinstance(cell, str) for cell in cells)


def read_parquet(file: InputFile) -> list[Entry]:
    arrow = import_extra("pyarrow", "tables", "reading Parquet")
    parquet = import_extra("pyarrow.parquet", "tables", "reading Parquet")
    try:
        table = parquet.ParquetFile(file.source.stream())
        groups = (table.metadata.row_group(at) for at in range(table.metadata.num_row_groups))
        CELLS.check(sum(g.column(at).num_values for g in groups for at in range(g.num_columns)))
        records = table.read().to_pylist()
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise damaged(f"it is damaged, or not Parquet: {str(error).rstrip('.')}") from None
    return rows_of((f"row {number}, ", record) for number, record in enumerate(records, 1))
