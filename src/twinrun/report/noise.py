"""A candidate's distance from the baseline, against the baseline's distance from itself."""

from msgspec import Struct

Modes = tuple[tuple[int, ...], ...]
"""Groups of launches. 0 is the baseline, and 1 the first of the noise runs."""


class RowNoise(Struct, frozen=True):
    """Distances are root mean squares over the launches. In JSON, an infinite figure is None."""

    ratio: float | None
    """The candidate's distance from the launches, over their distance from each other."""
    limit: float | None
    """The ratio above which the row has changed."""
    relative_l2: float | None
    """The launches' distance from each other, over the baseline's norm."""
    max_abs: float | None
    """The largest difference in one element between two launches."""
    modes: Modes = ()


class NoiseFindings(Struct, frozen=True):
    runs: list[str]
    modes: Modes = ()
    """The grouping that most rows with separate modes show."""
