"""The digest of a run of bytes. twinrun imports this too, to find saved outputs in a trace."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

try:
    from xxhash import xxh3_64
except ImportError:
    ALGORITHM = "crc32"
else:
    ALGORITHM = "xxh3"


def digest_of(pieces: Iterable[Any], algorithm: str = ALGORITHM) -> int:
    """The same for the same bytes in the same order, however they are cut into pieces."""
    if algorithm == "xxh3":
        state = xxh3_64()
        for piece in pieces:
            state.update(piece)
        return state.intdigest()
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc


def digest_of_text(text: str) -> int:
    return digest_of([text.encode(errors="backslashreplace")])
