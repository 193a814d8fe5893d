"""PNG, JPEG, WebP, BMP and GIF files, as height x width x channels."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageMode, ImageSequence, UnidentifiedImageError

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Text, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.storage.records import Record
from twinrun.sources.values.converted import LoadedValues
from twinrun.tensors.dtypes import Array, dtype_name
from twinrun.tensors.tensor import Tensor

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF")
_NOTED = ("exif", "icc_profile", "comment", "duration", "gamma")
"""Beside the text chunks: what changes how the same pixels are shown."""
_PNG_END = b"IEND\xaeB`\x82"
_DEEP_PNG_CHANNELS = {b"\x10\x02": 3, b"\x10\x04": 2, b"\x10\x06": 4}
"""By bit depth and colour type. Pillow keeps only the high byte of these."""


def read(file: InputFile) -> list[Entry]:
    source, kind = file.source, str(file.format)
    with warnings.catch_warnings(action="ignore"), _opened(source.stream()) as image:
        width, height = image.size
        limits.PIXELS.check(width * height)
        frames = getattr(image, "n_frames", 1)
        limits.INFLATED_BYTES.check(4 * frames * width * height)
        mode = ImageMode.getmode(_true_mode(image))
        notes: list[Entry] = [
            Text(str(key), str(value))
            for key, value in image.info.items()
            if isinstance(value, str) or key in _NOTED
        ]
    if end := {"png": _PNG_END, "gif": b";"}.get(kind):
        tail = min(source.size, 4096)  # Pillow gives the frames before a cut without complaint.
        if end not in source.read(source.size - tail, tail)[-1 if kind == "gif" else 0 :]:
            raise damaged("it is cut short: the picture's end is missing")
    if kind == "png" and (channels := _DEEP_PNG_CHANNELS.get(source.head[24:26])):
        from twinrun.sources.formats.videos import deep_png

        return [deep_png(source.record, (height, width, channels)), *notes]
    shape = (frames,) * (frames > 1) + (height, width) + (len(mode.bands),) * (len(mode.bands) > 1)
    values = LoadedValues(partial(_frames, source.record, mode.mode), source.record, shape)
    return [Tensor(dtype_name(np.dtype(mode.typestr)), shape, values), *notes]


def _true_mode(image: Image.Image) -> str:
    """Colours, never a palette's indices: equal indices can be different colours."""
    if image.mode in ("P", "PA") or image.format == "GIF":
        return "RGBA" if image.has_transparency_data else "RGB"
    return image.mode


def _frames(record: Record, mode: str) -> Iterator[Array]:
    data = record.read(0, record.size)
    with _opened(io.BytesIO(data)) as image:
        image.verify()  # Decoding alone does not check a PNG's CRCs.
    with _opened(io.BytesIO(data)) as image:
        for frame in ImageSequence.Iterator(image):
            limits.PIXELS.check(frame.width * frame.height)
            yield np.asarray(frame if frame.mode == mode else frame.convert(mode))


@contextmanager
def _opened(stream: BinaryIO) -> Iterator[Image.Image]:
    try:
        with Image.open(stream, formats=_FORMATS) as image:
            yield image
    except Image.DecompressionBombError:
        raise limits.PIXELS.refusal() from None
    except UnidentifiedImageError:
        raise damaged("the picture's header is damaged or cut short") from None
    except (OSError, SyntaxError, ValueError, EOFError, LookupError, struct.error) as error:
        raise damaged(f"the picture is damaged or cut short ({error})") from None
