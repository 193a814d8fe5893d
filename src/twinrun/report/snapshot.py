"""Figures estimated from a snapshot's sketch, with their error bars."""

from msgspec import Struct


class RowEstimate(Struct, frozen=True):
    relative_error: float
