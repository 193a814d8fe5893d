"""A fixed linear map from any tensor to 256 numbers that keeps L2 distances.

The map is part of the snapshot format: changing any constant here makes stored sketches
meaningless. Its randomness comes from SplitMix64 and from nothing in NumPy.

It has two stages. Each chunk of values gets random signs and is added into 65,536 slots at a
random rotation, which is cheap and lets two elements meet once in 65,536 times. Then each slot
goes, with a random sign, to one bucket in each of 16 groups of 16. With a single group, two
swapped elements would cancel once in 512 times; with 16, sparse errors behave like dense ones.
"""

import math
from functools import cache
from typing import Literal

import numpy as np

from twinrun.tensors.dtypes import Array

CHUNK = 1 << 16
_GROUPS = 16
_BUCKETS = 16
WIDTH = _GROUPS * _BUCKETS
"""A tensor of no more values than this is its own sketch."""

RELATIVE_ERROR = 0.2
"""An estimate is within this share of the true distance; 4.5 standard deviations."""

_SIGN_SEED, _PLACE_SEED, _BUCKET_SEEDS = 1, 2, (3, 4)
_RECENT_CHUNKS = 128  # As many 8-bit values as int16 can add up.


class SketchSums:
    """The first stage, summed chunk by chunk, for a tensor of `size` real numbers."""

    def __init__(self, size: int, dtype: Literal["int16", "float64"]) -> None:
        self._size = size
        self._signs = _signs(dtype)
        self._recent: Array = np.zeros(min(size, CHUNK), dtype)
        self._sums: Array = np.zeros(min(size, CHUNK))
        # The first chunk stays where it is, so that a small tensor fills few slots.
        later = splitmix64(_PLACE_SEED, max((size - 1) // CHUNK, 0))
        self._places = enumerate([0, *later.tolist()], 1)

    def add(self, values: Array) -> None:
        """Add the next values: whole chunks, except at the end. Overwrites them."""
        for start in range(0, values.size, CHUNK):
            number, place = next(self._places)
            self._add_chunk(values[start : start + CHUNK], place)
            if number % _RECENT_CHUNKS == 0:
                self._sums += self._recent
                self._recent[:] = 0

    def _add_chunk(self, chunk: Array, place: int) -> None:
        first_sign, rotation = place % CHUNK, (place >> 16) % CHUNK
        combine = np.subtract if (place >> 32) & 1 else np.add
        if self._size > WIDTH:
            chunk *= self._signs[first_sign : first_sign + chunk.size]
        fits = min(chunk.size, CHUNK - rotation)
        end, start = self._recent[rotation : rotation + fits], self._recent[: chunk.size - fits]
        combine(end, chunk[:fits], out=end)
        combine(start, chunk[fits:], out=start)

    def scale(self, exponent: int) -> None:
        """Multiply what has been added so far by 2 ** exponent."""
        self._sums, self._recent = np.ldexp(self._sums, exponent), np.ldexp(self._recent, exponent)

    def sketch(self) -> Array:
        sums = self._sums + self._recent
        if self._size <= WIDTH:
            return sums
        halves = np.array(
            [np.bincount(row[: sums.size], sums, 2 * _BUCKETS) for row in _signed_buckets()]
        )
        buckets: Array = halves[:, :_BUCKETS] - halves[:, _BUCKETS:]
        return buckets.ravel() / math.sqrt(_GROUPS)


def splitmix64(seed: int, count: int) -> Array:
    """The first outputs of the SplitMix64 generator started at `seed`."""
    state = np.arange(1, count + 1, dtype=np.uint64)
    state = state * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    outputs: Array = state ^ (state >> np.uint64(31))
    return outputs


@cache
def _signs(dtype: Literal["int16", "float64"]) -> Array:
    top_bits = splitmix64(_SIGN_SEED, 2 * CHUNK) >> np.uint64(63)
    return np.where(top_bits, -1, 1).astype(dtype)


@cache
def _signed_buckets() -> Array:
    """For each group and slot, a bucket; 16 to 31 mean the same buckets with the sign turned."""
    words = [splitmix64(seed, CHUNK).astype("<u8") for seed in _BUCKET_SEEDS]
    octets = np.hstack([word.view(np.uint8).reshape(CHUNK, 8) for word in words])
    return np.ascontiguousarray((octets % (2 * _BUCKETS)).T)
