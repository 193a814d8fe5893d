"""Which figures a table of rows shows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from twinrun.render.wording.figures import FIGURES, row_figures
from twinrun.render.wording.phrases import figure
from twinrun.report.meanings import TokenFigures
from twinrun.report.rows import Row


class FigureColumns(NamedTuple):
    names: tuple[str, ...]
    of: Callable[[Row], list[str]]


def figure_columns(rows: Sequence[Row]) -> FigureColumns:
    """Answers have no elements to subtract, so a table of them alone has figures of its own."""
    if any(row.meaning for row in rows) and not any(row.measured for row in rows):
        return FigureColumns(("mean KL", "largest KL", "leaders changed"), _token_figures)
    return FigureColumns(FIGURES, row_figures)


def _token_figures(row: Row) -> list[str]:
    found = row.meaning and row.meaning.figures
    if not isinstance(found, TokenFigures) or not found.positions:
        return row_figures(row)
    return [figure(found.mean_kl), figure(found.max_kl), figure(found.changed + found.ties)]
