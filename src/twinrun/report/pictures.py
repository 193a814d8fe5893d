"""Pictures of a report's findings. They come from the original files and are never stored."""

from msgspec import Struct, field


class Pictures(Struct, kw_only=True):
    lacking: list[str] = field(default_factory=list)
    """Why some pictures could not be made."""
