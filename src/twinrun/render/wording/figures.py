"""The figures that a table shows for each row."""

from twinrun.render.wording.phrases import figure
from twinrun.report.rows import Row

FIGURES = ("max_abs", "rmse", "relative_l2")
_WITHOUT_SIZE = {"nan": "NaN", "infinity": "inf", "finite": "inf", "shape": "shape"}


def unmeasurable(row: Row) -> str:
    """In a word, the trouble that no figure can express. Empty if the row has none such."""
    for broken in row.broken:
        if broken.limit in _WITHOUT_SIZE:
            return _WITHOUT_SIZE[broken.limit]
    if row.status in ("missing", "error"):
        return row.status
    return "differs" if row.status == "differs" and not row.measured else ""


def row_figures(row: Row) -> list[str]:
    """Empty where nothing was measured, and marked where a snapshot gave only an estimate."""
    word = unmeasurable(row)
    if word or not row.measured:
        return ["n/a" if word == row.status else word] * len(FIGURES)
    mark = "~" if row.estimate and row.estimate.relative_error else ""
    max_abs = "" if row.max_abs is None and row.estimate else figure(row.max_abs)
    return [max_abs, mark + figure(row.rmse), mark + figure(row.relative_l2)]
