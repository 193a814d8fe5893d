"""The table of rows: its first page as markup, and the rest packed for table.js."""

import base64
import gzip
import heapq
from collections.abc import Iterator

import msgspec

from twinrun.render.text import draw
from twinrun.render.wording.columns import FigureColumns, figure_columns
from twinrun.render.wording.phrases import figure, printable
from twinrun.render.wording.rows import reasons
from twinrun.report.document import Report
from twinrun.report.ranking import STATUSES
from twinrun.report.rows import Row

PAGE_SIZE = 50
REASONS_PER_PACK = 1000


def first_page(report: Report) -> list[Row]:
    """It shows before any script has run, however many rows follow."""
    return heapq.nsmallest(PAGE_SIZE, report.rows, key=lambda row: STATUSES.index(row.status))


def cells(row: Row, columns: FigureColumns) -> list[str]:
    """Those after the name and the status."""
    shape = row.baseline_shape if row.baseline_dtype else row.candidate_shape
    dtype = row.baseline_dtype or row.candidate_dtype
    return [f"{dtype} {list(shape or ())}" if dtype else "", *columns.of(row)]


def explanation(report: Report, row: Row) -> str:
    blocks = reasons(report, row)
    if row.figures:
        blocks.append(", ".join(f"{name} {figure(value)}" for name, value in row.figures.items()))
    return "\n".join(draw(blocks, ""))


def packs(report: Report) -> Iterator[str]:
    """The reasons, most of the bulk, in packs that are opened on demand; last, the columns."""
    explained: list[bool] = []
    for start in range(0, len(report.rows), REASONS_PER_PACK):
        texts = [explanation(report, row) for row in report.rows[start : start + REASONS_PER_PACK]]
        explained += map(bool, texts)
        yield _packed(texts)
    figures = figure_columns(report.rows)
    columns = [
        [printable(row.name) for row in report.rows],
        [STATUSES.index(row.status) for row in report.rows],
        *zip(*(cells(row, figures) for row in report.rows), strict=True),
    ]
    yield _packed({"statuses": STATUSES, "columns": columns, "explained": explained})


def _packed(data: object) -> str:
    """JSON, gzipped, in base64: small at 100,000 rows, and no name can end its element."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(data), 3, mtime=0)).decode()
