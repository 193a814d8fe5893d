"""Cutting a batch's outputs into what belongs to each slot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinrun.checks.engine.driving import Arrays
from twinrun.runners.protocol import show_shape
from twinrun.tensors.dtypes import Array


@dataclass(frozen=True)
class SlotOutputs:
    outputs: list[Arrays]
    """By slot. An output that could not be cut is whole in each."""
    unbatched: list[str]
    faults: dict[str, str]
    """By output: how its shape fails to follow the batch."""

    @property
    def uncut(self) -> list[str]:
        return [*self.unbatched, *self.faults]


def cut(response: Arrays, singles: Sequence[Arrays], constants: set[str]) -> SlotOutputs:
    """`singles` are the outputs of each slot's sample alone. `constants` ignore the input."""
    slots = SlotOutputs([{} for _ in singles], [], {})
    for name, whole in response.items():
        alone = [single[name] for single in singles if name in single]
        parts = _parts(whole, alone) if len(alone) == len(singles) > 1 else [whole] * len(singles)
        if parts is None:
            same_shape = all(array.shape == whole.shape for array in alone)
            # One row back, where the row depends on the input, is an engine that drops slots.
            if same_shape and (whole.shape[:1] != (1,) or name in constants):
                slots.unbatched.append(name)
            else:
                slots.faults[name] = (
                    f"'{name}' is {show_shape(alone[0].shape)} for one frame, but "
                    f"{show_shape(whole.shape)} for {len(singles)}. "
                    "If it describes the whole batch, --exclude it."
                )
        for slot, outputs in enumerate(slots.outputs):
            outputs[name] = whole if parts is None else parts[slot]
    return slots


def _parts(whole: Array, alone: Sequence[Array]) -> list[Array] | None:
    size, shape = len(alone), alone[0].shape
    if whole.shape == (size, *shape):  # The model squeezes the batch axis away when it is 1.
        return [whole[slot, ...] for slot in range(size)]
    if any(array.ndim != whole.ndim for array in alone):
        return None
    # The batch may lie on a later axis, as in an LSTM's state, or be rows laid end to end.
    for axis in range(whole.ndim):
        lengths = [array.shape[axis] for array in alone]
        if sum(lengths) == whole.shape[axis]:
            return np.split(whole, np.cumsum(lengths)[:-1], axis)
    return None
