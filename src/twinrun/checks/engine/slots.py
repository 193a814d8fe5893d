"""Cutting a batch's outputs into what belongs to each slot."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from twinrun.report.engine import Shape
from twinrun.runners.feeding import Batching, widest
from twinrun.runners.inputs import Sample
from twinrun.runners.protocol import show_shape
from twinrun.tensors.dtypes import Array

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Single:
    """A sample, and what the candidate gave for it alone."""

    sample: Sample
    outputs: Arrays
    reference: Arrays | None = None
    """What the reference gave for it."""


@dataclass(frozen=True)
class SlotOutputs:
    response: Arrays
    outputs: list[Arrays]
    """By slot. An output that could not be cut is whole in each."""
    padded: bool = False
    unbatched: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    """By output: how its shape fails to follow the batch."""

    @property
    def uncut(self) -> list[str]:
        return [*self.unbatched, *self.faults]


def cut(
    response: Arrays,
    singles: Sequence[Arrays],
    constants: set[str],
    padding: Batching | None = None,
    beside: Sequence[Arrays] = (),
) -> SlotOutputs:
    """`singles` are the outputs of each slot's sample alone. `constants` ignore the input.

    With `padding`, the samples were padded to the longest among them and those `beside` them.
    """
    slots = SlotOutputs(response, [{} for _ in singles], padding is not None)
    for name, whole in response.items():
        alone = shapes = [single[name].shape for single in singles if name in single]
        parts: list[Array] | None = [whole] * len(singles)
        if len(alone) == len(singles) > 1:
            if padding and len(set(map(len, alone))) == 1:
                longest = widest([*alone, *(each[name].shape for each in beside)])
                shapes = [longest] * len(alone)
            # An output may also come back with its padding removed.
            parts = _parts(whole, shapes) or _parts(whole, alone)
            if parts and padding:
                parts = [_unpadded(*each, padding) for each in zip(parts, alone, strict=True)]
        if parts is None:
            # One row back, where the row depends on the input, is an engine that drops slots.
            if set(shapes) == {whole.shape} and (whole.shape[:1] != (1,) or name in constants):
                slots.unbatched.append(name)
            else:
                slots.faults[name] = (
                    f"'{name}' is {show_shape(alone[0])} for one sample, but "
                    f"{show_shape(whole.shape)} for {len(singles)}. "
                    "If it describes the whole batch, --exclude it."
                )
        for slot, outputs in enumerate(slots.outputs):
            outputs[name] = whole if parts is None else parts[slot]
    return slots


def _parts(whole: Array, alone: Sequence[Shape]) -> list[Array] | None:
    size = len(alone)
    if whole.shape == (size, *alone[0]):  # The model squeezes the batch axis away when it is 1.
        return [whole[slot, ...] for slot in range(size)]
    if any(len(shape) != whole.ndim for shape in alone):
        return None
    # The batch may lie on a later axis, as in an LSTM's state, or be rows laid end to end.
    for axis in range(whole.ndim):
        lengths = [shape[axis] for shape in alone]
        if sum(lengths) == whole.shape[axis]:
            return np.split(whole, np.cumsum(lengths)[:-1], axis)
    return None


def _unpadded(part: Array, shape: Shape, padding: Batching) -> Array:
    """A part that is too small stays as it is, and fails on its shape."""
    if not shape or part.ndim != len(shape) or widest([part.shape, shape]) != part.shape:
        return part
    return part[padding.real_part(part.shape, shape)]
