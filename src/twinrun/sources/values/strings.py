"""Arrays of strings, whose blocks are arrays of Python strings whatever was stored."""

from collections.abc import Iterator

from msgspec import Struct

from twinrun.sources.entries import Entry, Text, damaged
from twinrun.tensors.dtypes import STRING, Array, as_strings
from twinrun.tensors.lazy import np
from twinrun.tensors.slabs import reblock
from twinrun.tensors.tensor import Tensor, Values

_PIECE_BYTES = 1 << 20
_LAST_CHARACTER = 0x10FFFF


class FixedWidthStrings(Struct):
    stored: Values
    width: int
    file: str
    splittable: bool = False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        pieces = self.stored.blocks(start, stop, max(1, _PIECE_BYTES // self.width))
        return reblock(map(self._decode, pieces), size)

    def _decode(self, piece: Array) -> Array:
        if piece.dtype.kind == "U" and piece.view(np.uint32).max() > _LAST_CHARACTER:
            raise damaged("its text is damaged").naming(self.file)
        return as_strings(piece)

    def verify(self) -> None:
        self.stored.verify()


def string_entry(shape: tuple[int, ...], values: Values, key: str) -> Entry:
    """One string under a key is a note beside the tensors, as `savez(x=x, tag="a")` means it."""
    tensor = Tensor(STRING, shape, values, key=key, edition=2)
    return Text(key, tensor.read().item()) if key and not shape else tensor
