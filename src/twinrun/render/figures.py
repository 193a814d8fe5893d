"""The figures that a table shows for each row."""

from twinrun.render.wording.phrases import figure
from twinrun.report.rows import Row

FIGURES = ("max_abs", "rmse", "relative_l2")


def row_figures(row: Row) -> list[str]:
    """Empty where nothing was measured, and marked where a snapshot gave only an estimate."""
    if row.rmse is None:
        return [""] * len(FIGURES)
    mark = "~" if row.estimate and row.estimate.relative_error else ""
    max_abs = "" if row.max_abs is None and row.estimate else figure(row.max_abs)
    return [max_abs, mark + figure(row.rmse), mark + figure(row.relative_l2)]
