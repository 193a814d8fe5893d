"""Where in one pair of tensors the error sits, and their worst frames if they are pictures."""

import math

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.comparison.judges.rescaling import tolerance_for
from twinrun.contract import Rule
from twinrun.render.pictures.encoding import heat, photograph
from twinrun.render.pictures.frames import FrameAxes, FrameCutter, find_layout, nominal_range
from twinrun.render.pictures.scanning import MaxPool, difference, paired_slabs
from twinrun.report.pictures import AxisProfile, FramePair, Heat, RowPictures
from twinrun.report.rows import Row
from twinrun.tensors.dtypes import Array
from twinrun.tensors.slabs import Box
from twinrun.tensors.tensor import Tensor

_PROFILE_CELLS = 96
_PLANE_CELLS = 192
_MOST_FRAMES = 2


class _Survey:
    """Everything that one pass over both tensors gathers."""

    def __init__(self, tensor: Tensor, layout: FrameAxes | None) -> None:
        shape = tensor.shape
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        plane = (layout.height, layout.width) if layout else axes[-2:]
        self.layout = layout
        self.profiles = [MaxPool(shape, [axis], _PROFILE_CELLS) for axis in axes]
        # Frames take the plane's place, and only floats may turn out to have none.
        needed = len(plane) == 2 and not (layout and tensor.dtype == "uint8")
        self.plane = MaxPool(shape, plane, _PLANE_CELLS) if needed else None
        self.frame_errors = np.zeros([shape[axis] for axis in layout.frame_axes] if layout else [])
        self.differing = 0
        self.low, self.high = math.inf, -math.inf

    def add(self, box: Box, before: Array, after: Array) -> None:
        sizes = difference(before, after)
        if differing := np.count_nonzero(sizes):
            self.differing += int(differing)
            for pool in filter(None, [*self.profiles, self.plane]):
                pool.add(box, sizes)
        if self.layout:
            axes = self.layout.frame_axes
            spanned = tuple(axis for axis in range(sizes.ndim) if axis not in axes)
            with np.errstate(over="ignore"):
                self.frame_errors[tuple(box[axis] for axis in axes)] += sizes.sum(spanned)
            if before.dtype != np.uint8:
                values = before[np.isfinite(before)].astype(np.float64)
                self.low = values.min(initial=self.low)
                self.high = values.max(initial=self.high)


def picture_row(row: Row, rule: Rule, baseline: Tensor, candidate: Tensor) -> RowPictures:
    survey = _Survey(baseline, find_layout(row))
    for slab in paired_slabs(baseline, candidate):
        survey.add(*slab)
    scale = abs(tolerance_for(rule, baseline.dtype).scale)
    peak = float(survey.profiles[0].cells.max()) * scale
    # Without hashes in the report, only its figures can show that the files are the same.
    if survey.differing != row.differing or not math.isclose(
        peak, math.inf if row.max_abs is None else row.max_abs, rel_tol=1e-3
    ):
        raise TwinrunError(f"the files of {row.name} do not give the figures in this report")
    profiles = [
        AxisProfile(pool.axes[0], pool.spans[0], (pool.cells * scale).tolist())
        for pool in survey.profiles
    ]
    plane = _heat(survey.plane, scale) if survey.plane else None
    return RowPictures(row.name, profiles, plane, _frames(row, survey, baseline, candidate, scale))


def _frames(
    row: Row, survey: _Survey, baseline: Tensor, candidate: Tensor, scale: float
) -> list[FramePair]:
    levels = nominal_range(baseline.dtype, survey.low, survey.high)
    if survey.layout is None or levels is None:
        return []
    places = _worst_frames(row, survey.layout, survey.frame_errors)
    cutters = [FrameCutter((baseline, candidate), survey.layout, place) for place in places]
    for slab in paired_slabs(baseline, candidate):
        for cutter in cutters:
            cutter.add(*slab)
    frames = []
    for cutter in cutters:
        before, after = photograph(cutter.pixels(*levels))
        sizes = _heat(cutter.difference, scale)
        frames.append(FramePair(cutter.index, before, after, sizes, survey.frame_errors.size))
    return frames


def _worst_frames(row: Row, layout: FrameAxes, errors: Array) -> list[tuple[int, ...]]:
    """The frame with the worst element, then those with the most error in all."""
    places = [tuple(row.worst.index[axis] for axis in layout.frame_axes)] if row.worst else []
    for flat in np.argsort(-errors.ravel(), kind="stable")[:_MOST_FRAMES]:
        if errors.flat[flat]:
            places.append(tuple(map(int, np.unravel_index(flat, errors.shape))))
    return list(dict.fromkeys(places))[:_MOST_FRAMES]


def _heat(pool: MaxPool, scale: float) -> Heat:
    return heat(pool.cells, (pool.axes[0], pool.axes[1]), scale)
