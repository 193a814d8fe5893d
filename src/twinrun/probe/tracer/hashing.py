"""The digest of a run of bytes. twinrun imports this too, to find saved outputs in a trace."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

# One view of all memory, from address 1, since slicing it costs less than making a view.
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(1)).cast("B")
_SAMPLES = 64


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
        # The `_dispatch` forms, where they were built, use the processor's widest vectors.
        library.update = getattr(library, "XXH3_64bits_update_dispatch", library.XXH3_64bits_update)
        library.update.argtypes = [pointer, pointer, size]
        library.whole = getattr(library, "XXH3_64bits_dispatch", library.XXH3_64bits)
        library.whole.argtypes, library.whole.restype = [pointer, size], digest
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


def _find_hashes() -> tuple[Any, Any]:
    """The maker of an XXH3 state, if there is one, and the function for a whole buffer."""
    try:
        from xxhash import xxh3_64, xxh3_64_intdigest
    except ImportError:
        try:
            _SystemXxh3.load()
        except (OSError, AttributeError):
            return None, zlib.crc32
        return _SystemXxh3, None
    return xxh3_64, xxh3_64_intdigest


_xxh3, _digest_whole = _find_hashes()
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


def memory_at(address: int, size: int) -> memoryview:
    if not address:
        raise RuntimeError("the tensor has no memory")
    return _MEMORY[address - 1 : address - 1 + size]


def sample_at(address: int, size: int) -> bytes:
    """Bytes spread evenly over some memory: a cheap sign that it has been rewritten."""
    return memory_at(address, size)[:: size // _SAMPLES | 1].tobytes()


def digest_at(address: int, size: int) -> int:
    """For bytes that lie in one piece, which need no state set up."""
    if _xxh3 is _SystemXxh3:
        return int(_SystemXxh3.library.whole(address, size))
    return int(_digest_whole(memory_at(address, size)))


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Outermost first, if the tensor fills its memory in an order other than the logical one.

    Such a tensor is hashed as it lies, so equal digests mean equal values only with equal orders.
    """
    logical = [axis for axis, n in enumerate(shape) if n != 1]
    axes, filled = sorted(logical, key=strides.__getitem__, reverse=True), 1
    for axis in reversed(axes):
        if strides[axis] != filled:
            return []
        filled *= shape[axis]
    return axes if filled and axes != logical else []


def digest_of_text(text: str) -> int:
    return digest_of([text.encode(errors="backslashreplace")])
