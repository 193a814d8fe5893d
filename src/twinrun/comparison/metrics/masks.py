"""Masks: the huge negative constants that stand for minus infinity, and swamp any norm."""

from collections.abc import Iterator, Sequence

from twinrun.tensors.dtypes import Array
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor

SMALLEST_MASK = 9900.0
"""Masks run from -1e4, less in bfloat16, to a type's lowest value."""
_LEVELS_IN_E = 50
_MOST_LEVELS = 6
"""Of 2% each. Masks are a few constants, give or take the value that each was added to."""
_GAP = 4
_BLOCK = 1 << 16


def has_mask(tensor: Tensor, peak: float) -> bool:
    """Whether its values from -1e4 down are a few constants, far beyond all the others.

    `peak` is its largest magnitude, which spares most tensors the reading.
    """
    if peak < SMALLEST_MASK or "float" not in tensor.dtype:
        return False
    levels: set[float] = set()
    least, others = np.inf, -np.inf
    for (values,) in wide_blocks([tensor]):
        values = values[np.isfinite(values)]
        masked = values <= -SMALLEST_MASK
        depths = -np.unique(values[masked])
        levels.update(np.unique(np.round(np.log(depths) * _LEVELS_IN_E)).tolist())
        if len(levels) > _MOST_LEVELS:
            return False
        least = min(least, depths.min(initial=np.inf))
        others = max(others, np.abs(values[~masked]).max(initial=-np.inf))
    return bool(levels) and 0 <= _GAP * others <= least


def shared_mask(blocks: Sequence[Array]) -> Array:
    masked: Array = np.logical_and.reduce([block <= -SMALLEST_MASK for block in blocks])
    return masked


def wide_blocks(
    tensors: Sequence[Tensor], size: int = _BLOCK, start: int = 0, stop: int | None = None
) -> Iterator[list[Array]]:
    """The same block of each tensor, as float64 or complex128."""
    stop = tensors[0].size if stop is None else stop
    for blocks in zip(*(each.values.blocks(start, stop, size) for each in tensors), strict=True):
        yield [
            block.astype(np.complex128 if block.dtype.kind == "c" else float) for block in blocks
        ]
