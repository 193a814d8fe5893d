"""The digest of a run of bytes. twinrun imports this too, to find saved outputs in a trace."""

from __future__ import annotations

import ctypes
import sys
import zlib
from collections.abc import Iterable
from typing import Any


class _SystemXxh3:
    """The same digest from libxxhash, which apt, dnf and rsync bring to most Linux systems."""

    library: Any

    @classmethod
    def load(cls) -> None:
        library: Any = ctypes.CDLL("libxxhash.so.0")
        if library.XXH_versionNumber() < 800:
            raise OSError("XXH3 changed until version 0.8")
        pointer, size, digest = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint64
        library.XXH3_createState.restype = pointer
        library.XXH3_64bits_reset.argtypes = library.XXH3_freeState.argtypes = [pointer]
        library.XXH3_64bits_digest.argtypes, library.XXH3_64bits_digest.restype = [pointer], digest
        # The first, where it was built, uses the widest vectors that the processor has.
        update = getattr(library, "XXH3_64bits_update_dispatch", library.XXH3_64bits_update)
        update.argtypes = [pointer, pointer, size]
        library.update = update
        cls.library = library

    def __init__(self) -> None:
        self._state = self.library.XXH3_createState()
        self.library.XXH3_64bits_reset(self._state)

    def __del__(self) -> None:
        self.library.XXH3_freeState(self._state)

    def update(self, piece: Any) -> None:
        view = memoryview(piece)
        if view.nbytes:
            start = bytes(view) if view.readonly else ctypes.byref(ctypes.c_char.from_buffer(view))
            self.library.update(self._state, start, view.nbytes)

    def intdigest(self) -> int:
        return int(self.library.XXH3_64bits_digest(self._state))


def _find_xxh3() -> Any:
    try:
        from xxhash import xxh3_64
    except ImportError:
        try:
            _SystemXxh3.load()
        except (OSError, AttributeError):
            return None
        return _SystemXxh3
    return xxh3_64


_xxh3 = _find_xxh3()
ALGORITHM = "xxh3" if _xxh3 else "crc32"


def digest_of(pieces: Iterable[Any], algorithm: str = ALGORITHM) -> int:
    """The same for the same bytes in the same order, however they are cut into pieces."""
    if algorithm == "xxh3":
        state = _xxh3()
        for piece in pieces:
            state.update(piece)
        digest: int = state.intdigest()
        return digest
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc


def _digest_of_run(run: Any) -> int:
    return digest_of((run,))


digest_of_run = getattr(sys.modules.get("xxhash"), "xxh3_64_intdigest", _digest_of_run)
"""For bytes in one piece, with no state to set up."""


def digest_of_text(text: str) -> int:
    return digest_of([text.encode(errors="backslashreplace")])
