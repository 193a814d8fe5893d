"""Each side's distance from a reference of higher precision."""

from msgspec import Struct


class ReferenceErrors(Struct, frozen=True):
    """One side against the reference. Masks that all three share are left out."""

    relative_l2: float | None
    """In JSON, an infinite figure is None."""
    max_abs: float | None
    max_abs_at: tuple[int, ...]
    row: float | None
    """The largest relative L2 of one row along the last axis. 0 for a tensor of one row."""
    row_at: tuple[int, ...]
    """The index of that row's first element."""
    differing: int


class RowYardstick(Struct, frozen=True):
    baseline: ReferenceErrors
    candidate: ReferenceErrors
    factor: float
    """How many times the baseline's error the candidate may have."""
    ratios: dict[str, float | None]
    """The candidate's error over the baseline's, for each figure that was judged."""
