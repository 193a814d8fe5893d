"""Telling images and video chunks from other tensors, and cutting frames out of them."""

from dataclasses import dataclass

import numpy as np

from twinrun.render.pictures.scanning import MaxPool, difference
from twinrun.report.rows import Row
from twinrun.tensors.dtypes import Array, is_integer
from twinrun.tensors.slabs import Box
from twinrun.tensors.tensor import Tensor

_SHORTEST_SIDE = 16
_WIDEST_ASPECT = 8
_LONGEST_KEPT = 2048
_LONGEST_DIFFERENCE = 1024
# Decoders overshoot their nominal range a little.
_RANGES = ((0.0, 1.0, 0.1), (-1.0, 1.0, 0.3), (0.0, 255.0, 25.0))


@dataclass(frozen=True)
class FrameAxes:
    """Which axes are which. The rest count frames."""

    height: int
    width: int
    channel: int | None
    frame_axes: tuple[int, ...]


def find_layout(row: Row) -> FrameAxes | None:
    """The layout of a row whose shape and type could be those of pictures."""
    shape, dtype = row.baseline_shape or (), row.baseline_dtype or ""
    is_latent = "latent" in f"{row.kind} {row.name.rpartition('/')[2]}".lower()
    if len(shape) < 2 or is_latent or "complex" in f"{dtype} {row.candidate_dtype}":
        return None
    if is_integer(dtype) and dtype != "uint8":
        return None
    last = len(shape) - 1
    channels_last = last >= 2 and shape[last] in (1, 3, 4)
    height, width = (last - 2, last - 1) if channels_last else (last - 1, last)
    short, long = sorted((shape[height], shape[width]))
    if short < _SHORTEST_SIDE or long > _WIDEST_ASPECT * short:
        return None
    channel = last if channels_last else _channel_axis(shape[:height])
    if channel is None and dtype != "uint8":
        return None
    spanned = (height, width, channel)
    return FrameAxes(height, width, channel, tuple(a for a in range(last + 1) if a not in spanned))


def _channel_axis(leading: tuple[int, ...]) -> int | None:
    """Video models save [batch, channel, time] more often than [batch, time, channel]."""
    count = len(leading)
    order = [count - 2, count - 1] if count > 2 else range(count - 1, -1, -1)
    colour = next((axis for axis in order if leading[axis] == 3), None)
    return count - 1 if colour is None and leading[-1:] == (1,) and count > 1 else colour


def nominal_range(dtype: str, low: float, high: float) -> tuple[float, float] | None:
    """The values that stand for black and white, or None if these are not a picture's."""
    if dtype == "uint8":
        return 0.0, 255.0
    for black, white, slack in _RANGES:
        if black - slack <= low and black + (white - black) / 4 < high <= white + slack:
            return (black, white) if high > (black + white) / 2 or black == 0 else None
    return None


class FrameCutter:
    """Gathers one frame of both sides, thinned if it is huge, from the slabs that pass by."""

    def __init__(
        self, tensors: tuple[Tensor, Tensor], layout: FrameAxes, place: tuple[int, ...]
    ) -> None:
        shape = tensors[0].shape
        at = dict(zip(layout.frame_axes, place, strict=True))
        self.index = tuple(at.get(axis) for axis in range(len(shape)))
        self._layout = layout
        step = -(-max(shape[layout.height], shape[layout.width]) // _LONGEST_KEPT)
        self._kept = [
            range(at[axis], at[axis] + 1)
            if axis in at
            else range(0, size, 1 if axis == layout.channel else step)
            for axis, size in enumerate(shape)
        ]
        are_bytes = all(tensor.dtype == "uint8" for tensor in tensors)
        self._sides = np.zeros((2, *map(len, self._kept)), np.uint8 if are_bytes else np.float32)
        self.difference = MaxPool(shape, (layout.height, layout.width), _LONGEST_DIFFERENCE)

    def add(self, box: Box, before: Array, after: Array) -> None:
        frame = []
        for axis, at in zip(box, self.index, strict=True):
            if at is not None and not axis.start <= at < axis.stop:
                return
            frame.append(slice(None) if at is None else slice(at - axis.start, at - axis.start + 1))
        self.difference.add(box, difference(before[tuple(frame)], after[tuple(frame)]))
        source, target = [], []
        for axis, kept in zip(box, self._kept, strict=True):
            first = len(range(kept.start, min(axis.start, kept.stop), kept.step))
            inside = range(kept.start + first * kept.step, min(axis.stop, kept.stop), kept.step)
            source.append(slice(inside.start - axis.start, inside.stop - axis.start, kept.step))
            target.append(slice(first, first + len(inside)))
        with np.errstate(all="ignore"):
            for side, values in zip(self._sides, (before, after), strict=True):
                side[tuple(target)] = values[tuple(source)]

    def pixels(self, black: float, white: float) -> list[Array]:
        """Both sides as height x width x 3. Alpha shows in the difference only."""
        layout = self._layout
        axes = [layout.height, layout.width, *([] if layout.channel is None else [layout.channel])]
        pictures = []
        for side in self._sides:
            values = np.moveaxis(side, axes, range(len(axes)))
            values = values.reshape(*values.shape[:2], -1)[..., :3]
            if values.dtype != np.uint8:
                inside = np.fmin(np.fmax(values, black), white)  # A NaN becomes black.
                values = ((inside - black) * (255 / (white - black))).round().astype(np.uint8)
            pictures.append(np.broadcast_to(values, (*values.shape[:2], 3)))
        return pictures
