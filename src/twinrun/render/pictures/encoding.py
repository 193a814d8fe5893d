"""Arrays as compressed pictures."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from twinrun.report.pictures import HEAT_COLOURS, NOT_FINITE_COLOUR, Heat, Picture
from twinrun.tensors.dtypes import Array

_LONGEST_SIDE = 1024
_LOSSLESS_PIXELS = 256 * 256
_MOST_BYTES = 350_000
_QUALITIES = (92, 80, 60, 40)


def photograph(arrays: Sequence[Array]) -> list[Picture]:
    """RGB pictures of one size, all compressed alike, so that they can be laid over each other."""
    # Merging planes is several times quicker than NumPy's copy of channels-first data.
    planes = ([Image.fromarray(array[..., band].copy()) for band in range(3)] for array in arrays)
    images = [Image.merge("RGB", bands) for bands in planes]
    for image in images:
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
    if images[0].width * images[0].height <= _LOSSLESS_PIXELS:
        return [_encode(image, "png") for image in images]
    for quality in _QUALITIES:
        first = _encode(images[0], "jpeg", quality=quality)
        if len(first.data) <= _MOST_BYTES:
            break
    return [first, *(_encode(image, "jpeg", quality=quality) for image in images[1:])]


def heat(cells: Array, axes: tuple[int, int], scale: float) -> Heat:
    """Lossless, and rounded up, so that the least difference never looks like none."""
    finite = np.isfinite(cells)
    peak = float(cells.max(initial=0, where=finite))
    levels = cells / (peak or 1)
    levels *= len(HEAT_COLOURS) - 1
    levels[~finite] = len(HEAT_COLOURS)
    image = Image.fromarray(np.maximum(np.ceil(levels, out=levels).astype(np.uint8), cells > 0))
    colours = map(ImageColor.getrgb, (*HEAT_COLOURS, NOT_FINITE_COLOUR))
    image.putpalette([part for colour in colours for part in colour])
    return Heat(
        _encode(image, "png", bits=4, compress_level=1), axes, peak * scale, bool(finite.all())
    )


def _encode(image: Image.Image, form: str, **options: Any) -> Picture:
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return Picture(f"image/{form}", buffer.getvalue(), image.width, image.height)
