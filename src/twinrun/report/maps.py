"""A map that would pair the rows that did not pair. It is offered, and never applied."""

from msgspec import Struct

from twinrun.contract.maps import MapEntry


class SuggestedMap(Struct, frozen=True):
    entries: tuple[MapEntry, ...]
    rows: int
    """How many pairs it would make."""
    agreeing: int
    """How many of those are close in a sample of their values."""
