"""Instance masks: one for each row, or prototypes that each row's coefficients combine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_PROTOTYPE_STRIDE = 4
"""Input pixels to one of a prototype, throughout the YOLO family."""


@dataclass(frozen=True)
class InstanceMasks:
    """Those of one image."""

    planes: Array
    """For each row, its pixels as packed bits; or the prototypes, as stored."""
    digest: int
    not_finite: int

    def of_row(self, row: int, coefficients: Array, box: Array) -> Array:
        if not coefficients.size:
            return np.unpackbits(self.planes[row]).view(bool)
        _, height, width = self.planes.shape
        normalised = box.max() < 2
        left, top, right, bottom = box * (
            [width, height] * 2 if normalised else 1 / _PROTOTYPE_STRIDE
        )
        y, x = np.ogrid[:height, :width]
        inside = (x >= left) & (x < right) & (y >= top) & (y < bottom)
        return np.asarray((np.tensordot(coefficients, self.planes, 1) > 0) & inside)


def read_masks(tensor: Tensor, images: int, prototypes: bool) -> Iterator[InstanceMasks]:
    """A pixel is in the mask above 0.5 where all values lie in [0, 1], and otherwise above 0."""
    plane, size = math.prod(tensor.shape[-2:]), tensor.size // (images or 1)
    blocks = tensor.values.blocks(0, tensor.size, plane) if size else iter(())
    for _ in range(images):
        digest, not_finite, are_shares, kept = xxhash.xxh3_64(), 0, True, []
        for _ in range(size and size // plane):
            values = next(blocks).astype(np.float32)
            digest.update(values.data)
            not_finite += int(np.count_nonzero(np.isnan(values) | np.isposinf(values)))
            are_shares &= bool(values.min() >= 0 and values.max() <= 1)
            kept.append(values if prototypes else np.packbits([values > 0, values > 0.5], axis=1))
        planes = np.array(kept)
        if prototypes:
            planes = planes.reshape(-1, *tensor.shape[-2:])
        elif kept:
            planes = planes[:, int(are_shares)]
        yield InstanceMasks(planes, digest.intdigest(), not_finite)
    tensor.values.verify()


def mask_iou(first: Array, second: Array) -> float:
    union = int(np.count_nonzero(first | second))
    return int(np.count_nonzero(first & second)) / union if union else 1.0
