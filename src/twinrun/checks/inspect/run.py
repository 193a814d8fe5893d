"""What a tensor holds, for a look before comparing."""

import numpy as np
from msgspec import Struct

from twinrun.tensors.dtypes import dtype_name
from twinrun.tensors.tensor import Tensor

_BLOCK = 1 << 18


class Extent(Struct):
    """The range of the finite values; of their magnitudes, if they are complex."""

    low: float | None = None
    high: float | None = None
    nans: int = 0
    infinities: int = 0


def extent_of(tensor: Tensor) -> Extent:
    """Raises UnreadableError."""
    extent = Extent()
    for block in tensor.values.blocks(0, tensor.size, _BLOCK):
        if "complex" in dtype_name(block.dtype):
            block = np.abs(block.astype(np.complex128))
        elif block.dtype.kind not in "iu" and block.itemsize < 4:
            block = block.astype(np.float32)
        finite = block[np.isfinite(block)]
        nans = int(np.count_nonzero(np.isnan(block)))
        extent.nans += nans
        extent.infinities += block.size - finite.size - nans
        if finite.size:
            low, high = finite.min().item(), finite.max().item()
            extent.low = low if extent.low is None else min(extent.low, low)
            extent.high = high if extent.high is None else max(extent.high, high)
    tensor.values.verify()
    return extent
