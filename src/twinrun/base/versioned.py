"""Reading the JSON that twinrun stores. Each format has a version, which is checked first."""

import json
from typing import TypeVar

import msgspec

from twinrun.base.errors import TwinrunError

T = TypeVar("T")


def require_known_version(source: object, version: object, newest: int) -> None:
    """Call before the rest is decoded, since a newer file may have keys that are unknown here."""
    if isinstance(version, int) and version > newest:
        raise TwinrunError(
            f"{source} has format version {version}, and this twinrun reads up to {newest}. "
            "Upgrade twinrun."
        )


def decode_versioned(
    data: bytes, kind: type[T], source: object, newest: int, key: str = "version"
) -> T:
    """Raises TwinrunError for a newer version, and ValueError for anything else that is wrong."""
    try:
        # Not msgspec's parser, which refuses a byte-order mark and names that are not UTF-8.
        document = json.loads(data)
        version = document.get(key) if isinstance(document, dict) else None
        if not isinstance(version, int):
            raise ValueError(f"it has no format version ({key})")
        require_known_version(source, version, newest)
        return msgspec.convert(document, kind)
    except (RecursionError, msgspec.ValidationError) as error:
        raise ValueError(str(error)) from None
