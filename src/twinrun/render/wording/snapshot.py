"""The error bars of figures that were estimated from a snapshot."""

from twinrun.render.wording.phrases import figure
from twinrun.report.rows import Row


def row_lines(row: Row) -> list[str]:
    if row.estimate is None or not row.estimate.relative_error:
        return []
    rmse, relative_l2 = (
        " to ".join(map(figure, bounds)) for bounds in (row.estimate.rmse, row.estimate.relative_l2)
    )
    return [f"estimated from the snapshot: rmse {rmse}, relative_l2 {relative_l2}"]
