"""From a picture to an engine's input: by stated steps, or by the user's function."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.runners.guard import one_line
from twinrun.runners.user_code import flat_arrays
from twinrun.tensors.dtypes import Array

_CHOICES = {
    "channels": ("rgb", "bgr"),
    "layout": ("nchw", "nhwc"),
    "dtype": ("float32", "float16", "uint8"),
}
_LARGEST_SIDE = 16384


@dataclass(frozen=True, slots=True, kw_only=True)
class Preprocessing:
    """Resize, order the channels, then `(pixel / 255 - mean) / std`. uint8 stays in 0 to 255."""

    size: tuple[int, int] | None = None
    """Height and width. The picture is stretched to it with Pillow's bilinear filter."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    """One value, or three in the order of `channels`."""
    channels: str = "rgb"
    layout: str = "nchw"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        for field, choices in _CHOICES.items():
            if (value := getattr(self, field)) not in choices:
                raise TwinrunError(f"unknown {field} '{value}'. {suggestion(str(value), choices)}")
        if self.size is not None and (
            len(self.size) != 2 or not all(0 < side <= _LARGEST_SIDE for side in self.size)
        ):
            raise TwinrunError(
                f"size is {list(self.size)}. Give a height and a width from 1 to {_LARGEST_SIDE}."
            )
        self._check_normalisation()

    def _check_normalisation(self) -> None:
        for field, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
                raise TwinrunError(f"{field} is {list(values)}. Give one finite number, or three.")
            if max(values) > 1:
                raise TwinrunError(
                    f"{field} is {list(values)}, but it applies to pixels from 0 to 1. "
                    "Divide both mean and std by 255."
                )
        if min(self.std) <= 0:
            raise TwinrunError(f"std is {list(self.std)}. Give numbers above 0.")
        if self.dtype == "uint8" and (any(self.mean) or set(self.std) != {1}):
            raise TwinrunError("uint8 pixels take no mean or std. Drop them, or use a float dtype.")

    def __call__(self, picture: Array) -> Array:
        if self.size is not None and picture.shape[:2] != tuple(self.size):
            from PIL import Image

            height, width = self.size
            resized = Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR)
            picture = np.asarray(resized)
        planes = picture.transpose(2, 0, 1)[:: -1 if self.channels == "bgr" else 1]
        if self.dtype != "uint8":
            planes = planes.astype(np.float32, order="C")
            planes /= 255
            planes -= np.array(self.mean, np.float32)[:, None, None]
            planes /= np.array(self.std, np.float32)[:, None, None]
        ordered = planes if self.layout == "nchw" else planes.transpose(1, 2, 0)
        return np.ascontiguousarray(ordered, self.dtype)[None]


def prepare(function: Callable[[Array], Any], picture: Array, origin: str) -> dict[str, Array]:
    """The arrays made from one RGB picture. A bare array is keyed by ""."""
    try:
        result = function(picture)
        values = result if isinstance(result, Mapping) else {"": result}
        arrays = flat_arrays(
            {name: np.asarray(v) if isinstance(v, list) else v for name, v in values.items()}
        )
    except (Exception, SystemExit) as error:
        raise TwinrunError(f"preprocessing failed on {origin}: {one_line(error)}") from error
    if not arrays or isinstance(result, tuple):
        raise TwinrunError(
            f"preprocessing returned {'a tuple' if arrays else 'nothing'} for {origin}. "
            "Return an array, or a dictionary keyed by input name."
        )
    return arrays
