"""What a comparison saw and did not judge."""

from msgspec import Struct


class SkippedItem(Struct, frozen=True, gc=False):
    """A file, an archive's member or a stream that gave no row."""

    name: str
    reason: str
    differs: bool | None
    """Also true for one that lies on one side only. None when its bytes could not be compared."""
    is_string: bool = False
    """A string or a setting saved beside tensors, which `all_files` does not judge either."""
