"""torch's sparse tensors, as the dense values that they stand for."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from twinrun.sources import limits
from twinrun.sources.entries import Refusal, damaged
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")


def sparse_tensor(
    file: str, layout: str, shape: tuple[int, ...], indices: Sequence[Tensor], stored: Tensor
) -> Tensor:
    if layout not in _LAYOUTS:
        raise Refusal(f"the layout {layout} is not supported. Save it with to_dense().")
    limits.SPARSE_VALUES.check(max(stored.size, sum(index.size for index in indices) // 4))
    if not all(index.dtype in ("int32", "int64") and index.shape for index in indices):
        raise damaged("a sparse tensor's indices are damaged")
    values = SparseValues(file, layout, shape, indices, stored)
    return Tensor(stored.dtype, shape, values, label=f"stored as {layout}")


class SparseValues(Struct):
    file: str
    layout: str
    shape: tuple[int, ...]
    indices: Sequence[Tensor]
    stored: Tensor
    splittable: bool = False

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Array]:
        if start >= stop:
            return
        values = self.stored.read().reshape(-1)
        try:
            positions = self._positions().reshape(values.shape)
        except (ValueError, IndexError, ZeroDivisionError):
            raise damaged("a sparse tensor's indices are damaged").naming(self.file) from None
        order = np.argsort(positions, kind="stable")
        positions, values = positions[order], values[order]
        for first in range(start, stop, size):
            block = np.zeros(min(size, stop - first), values.dtype)
            inside = slice(*np.searchsorted(positions, (first, first + block.size)))
            with np.errstate(all="ignore"):  # Values at one position add up.
                np.add.at(block, positions[inside] - first, values[inside])
            yield block

    def verify(self) -> None:
        for part in (*self.indices, self.stored):
            part.values.verify()

    def _positions(self) -> Array:
        """The flat dense position of each stored element."""
        indices = [index.read().astype(np.int64) for index in self.indices]
        if not self.stored.size:
            return np.empty(0, np.int64)
        is_coo = self.layout == "sparse_coo"
        sparse_axes = len(indices[0]) if is_coo else indices[0].ndim + 1
        if not is_coo:
            cells = self._compressed_cells(*indices)
        elif sparse_axes:
            cells = np.ravel_multi_index(tuple(indices[0]), self.shape[:sparse_axes])
        else:
            cells = np.zeros(self.stored.shape[0], np.int64)
        dense = math.prod(self.shape[sparse_axes:])
        if cells.size * dense != self.stored.size:
            raise ValueError
        positions: Array = np.add.outer(cells.ravel() * dense, np.arange(dense))
        return positions

    def _compressed_cells(self, pointers: Array, plain: Array) -> Array:
        axes = pointers.ndim - 1
        blocked = self.layout in ("sparse_bsr", "sparse_bsc")
        height, width = self.stored.shape[axes + 1 : axes + 3] if blocked else (1, 1)
        counts = np.diff(pointers.reshape(-1, pointers.shape[-1]))
        if (
            np.any((pointers < 0) | (pointers > plain.size))
            or counts.sum() != plain.size
            or plain.size * height * width > self.stored.size
        ):
            raise ValueError
        batches, major = np.divmod(np.repeat(np.arange(counts.size), counts.flat), counts.shape[1])
        minor = plain.reshape(-1)
        rows, columns = (major, minor) if self.layout.endswith("r") else (minor, major)
        index = (
            batches[:, None, None],
            rows[:, None, None] * height + np.arange(height)[:, None],
            columns[:, None, None] * width + np.arange(width),
        )
        return np.ravel_multi_index(index, (len(counts), *self.shape[axes : axes + 2]))
