"""Every row, packed for the script that sorts, filters and shows them a page at a time."""

import base64
import gzip

import msgspec

from twinrun.render.figures import FIGURES, row_figures
from twinrun.render.text.layout import printable
from twinrun.render.text.rows import reasons
from twinrun.report.document import Report
from twinrun.report.ranking import STATUSES
from twinrun.report.rows import Row

__all__ = ["FIGURES", "packed_rows"]


def packed_rows(report: Report) -> str:
    """JSON, gzipped, in base64: small at 100,000 rows, and no name can end its element."""
    rows = [_cells(report, row) for row in report.rows]
    data = msgspec.json.encode({"statuses": STATUSES, "rows": rows})
    return base64.b64encode(gzip.compress(data, 3, mtime=0)).decode()


def _cells(report: Report, row: Row) -> tuple[object, ...]:
    """In the order that table.js unpacks."""
    shape = row.baseline_shape if row.baseline_dtype else row.candidate_shape
    dtype = row.baseline_dtype or row.candidate_dtype
    return (
        printable(row.name),
        STATUSES.index(row.status),
        f"{dtype} {list(shape or ())}" if dtype else "",
        "\n".join(map(printable, reasons(report, row))),
        *row_figures(row),
    )
