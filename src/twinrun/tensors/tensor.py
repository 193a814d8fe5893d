"""Named tensors whose values are read block by block, and collections of them."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, Protocol

from msgspec import Struct

from twinrun.tensors.dtypes import STRING, Array, as_strings, canonical, dtype_name, numpy_dtype
from twinrun.tensors.lazy import np
from twinrun.tensors.slabs import reblock, slabs


class Values(Protocol):
    """A tensor's logical elements in C order. Holds no open file, and can be pickled for Ray."""

    @property
    def splittable(self) -> bool:
        """Whether separate ranges are cheap to read, from several threads at once."""

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        """Elements `start` to `stop`, as flat, contiguous, aligned, native-endian arrays.

        Each has `size` elements but the last, and is valid only until the next is asked for.
        Raises UnreadableError.
        """

    def verify(self) -> None:
        """Raise UnreadableError if the stored bytes are damaged. Called after the last block."""


class ArrayValues(Struct, frozen=True):
    """Values that are already in memory, in any layout and byte order."""

    array: Array
    splittable: bool = True

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        array = self.array
        if array.flags.c_contiguous:
            flat = array.reshape(-1)
            for first in range(start, stop, size):
                yield canonical(flat[first : min(first + size, stop)])
        else:
            parts = slabs(array.shape, size, start, stop)
            yield from reblock((canonical(array[box].ravel()[part]) for box, part in parts), size)

    def verify(self) -> None:
        """Memory carries no checksum."""


class ShardPlace(Struct, frozen=True):
    """Where a DTensor's local shard lies in the whole, as its file records."""

    shape: tuple[int, ...]
    corner: tuple[int, ...]
    is_partial: bool
    """It is one term of a sum."""
    ranks: int
    """How many shards there are, copies included."""


class Tensor(Struct):
    dtype: str
    """The stored type. Blocks may be wider: a quantised tensor yields float32."""
    shape: tuple[int, ...]
    values: Values
    stem: str = ""
    """The file's part of the name; empty in memory."""
    key: str = ""
    """The dotted key inside a container; empty for a bare tensor."""
    path: str | None = None
    format: str | None = None
    """The kind of file, such as `torch` or `npy`."""
    is_number: bool = False
    """A Python number saved beside tensors."""
    order: int | None = None
    """The place in the order of execution, where the files record one."""
    label: str | None = None
    """What a reader of the report should know, such as `local shard of a DTensor`."""
    position: int | None = None
    """The place among its file's keys, where the format keeps the order of saving."""
    edition: int = 1
    """The first edition of the readers that gave such a row. An older snapshot cannot hold it."""
    shard: ShardPlace | None = None

    @classmethod
    def from_strings(cls, items: Any, *, stem: str = "", key: str = "") -> "Tensor":
        array = as_strings(items)
        return cls(STRING, array.shape, ArrayValues(array), stem, key, edition=2)

    @classmethod
    def from_array(cls, array: Array, *, stem: str = "", key: str = "") -> "Tensor":
        return cls(dtype_name(array.dtype), array.shape, ArrayValues(array), stem, key)

    @property
    def name(self) -> str:
        return row_name(self.stem, self.key)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> Array:
        """The whole tensor, verified, as an array that the caller owns."""
        whole: Array | None = None
        filled = 0
        for block in self.values.blocks(0, self.size, 1 << 20):
            if whole is None:
                whole = np.empty(self.size, block.dtype)
            whole[filled : filled + block.size] = block
            filled += block.size
        self.values.verify()
        if whole is not None:
            return whole.reshape(self.shape)
        try:
            return np.empty(self.shape, numpy_dtype(self.dtype))
        except TypeError:
            return np.empty(self.shape, np.float32)


class Unreadable(Struct, frozen=True):
    """A whole file (no key), or one tensor in it, that gave no values."""

    stem: str
    key: str
    path: str | None
    message: str

    @property
    def name(self) -> str:
        return row_name(self.stem, self.key)


class Skipped(Struct, frozen=True):
    """A whole file (no key), or a part of one, that gave no row."""

    stem: str
    """Of a whole file, its relative path with the suffix."""
    key: str
    path: str | None
    reason: str
    content: Tensor | None = None
    """Its bytes, as uint8. None for a pipe."""
    text: str | None = None
    """A short value to show, such as a frame rate."""

    @property
    def name(self) -> str:
        return row_name(self.stem, self.key)


class StoredFile(Protocol):
    """A file that was read, wherever it lies."""

    def sha256(self) -> str:
        """Raises UnreadableError, also if the file was rewritten since it was first opened."""

    def identity(self) -> Hashable:
        """Equal for two ways to one file."""


class Collection(Struct):
    """One side of a comparison. Names are unique across `tensors` and `unreadable`."""

    origin: str | None = None
    """The path as the user gave it; None in memory."""
    single_file: bool = False
    tensors: list[Tensor] = []
    unreadable: list[Unreadable] = []
    not_compared: list[str] = []
    """Paths of files that hold no tensors."""
    warnings: list[str] = []
    strings: dict[str | None, dict[str, str]] = {}
    """The strings saved beside tensors, by file and key. They are noted, and never judged."""
    skipped: list[Skipped] = []
    files: dict[str, StoredFile] = {}
    """By path."""
    unused_hints: list[str] = []
    """The globs of `--read-as` that fit no file which could take a type."""

    def sha256(self, path: str) -> str | None:
        return self.files[path].sha256() if path in self.files else None

    def identity(self, path: str) -> Hashable:
        return self.files[path].identity() if path in self.files else path


def row_name(stem: str, key: str) -> str:
    return f"{stem}:{key}" if stem and key else stem or key or "value"
