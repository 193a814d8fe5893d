"""Cutting an array's index space into pieces of bounded size, and joining pieces into blocks."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from twinrun.tensors.dtypes import Array, as_words
from twinrun.tensors.lazy import np

Box = tuple[slice, ...]


def boxes(shape: Sequence[int], extents: Sequence[int]) -> Iterator[Box]:
    """A grid over the shape, in C order."""
    return itertools.product(
        *(
            [slice(first, min(first + extent, size)) for first in range(0, size, extent)]
            for size, extent in zip(shape, extents, strict=True)
        )
    )


def slab_extents(shape: Sequence[int], most: int) -> list[int]:
    """The largest box of at most `most` elements that are neighbours in C order."""
    extents = []
    for size in reversed(shape):
        extents.append(max(1, min(size, most)))
        most //= max(1, size)
    return extents[::-1]


def slabs(shape: Sequence[int], most: int, start: int, stop: int) -> Iterator[tuple[Box, slice]]:
    """The slabs that hold flat elements `start` to `stop`, each with the part of it wanted."""
    extents = slab_extents(shape, most)
    while start < stop:
        box, rest, skipped, inner = [], start, 0, 1
        for size, extent in zip(reversed(shape), reversed(extents), strict=True):
            rest, index = divmod(rest, size)
            first = index - index % extent
            box.append(slice(first, min(first + extent, size)))
            skipped += (index - first) * inner
            inner *= size
        count = min(math.prod(axis.stop - axis.start for axis in box) - skipped, stop - start)
        yield tuple(box[::-1]), slice(skipped, skipped + count)
        start += count


def reblock(pieces: Iterable[Array], size: int) -> Iterator[Array]:
    """Flat pieces of any length as blocks of `size`. A piece may reuse the last one's memory."""
    held, filled = np.empty(0), 0
    for piece in pieces:
        if filled:
            if held.size < size:  # Only now, as most tensors are one small piece.
                first, held = held[:filled], np.empty(size, piece.dtype)
                as_words(held)[:filled] = as_words(first)
            count = min(size - filled, piece.size)
            as_words(held)[filled : filled + count] = as_words(piece[:count])
            piece, filled = piece[count:], filled + count
            if filled < size:
                continue
            yield held
        filled = piece.size % size
        for start in range(0, piece.size - filled, size):
            yield piece[start : start + size]
        if filled:
            held = held if held.size >= filled else np.empty(filled, piece.dtype)
            as_words(held)[:filled] = as_words(piece[-filled:])
    if filled:
        yield held[:filled]
