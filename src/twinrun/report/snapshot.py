"""Figures estimated from a snapshot's sketch, with their error bars."""

from msgspec import Struct


class RowEstimate(Struct, frozen=True):
    """The bounds of a row's `rmse` and `relative_l2`. In JSON, an infinite one is None."""

    relative_error: float
    """The sketch's error bar; 0 for a tensor so small that the snapshot holds all of it."""
    rmse: tuple[float | None, float | None]
    relative_l2: tuple[float | None, float | None]
