"""Values that leave torch in the middle of a model, and come back.

Taken for constants, they would differ between two builds by all the error that came before them.
"""

from __future__ import annotations

from typing import Any

from ..tracer.digests import TorchTensor
from .tape import TapeOp


class Exits:
    def __init__(self) -> None:
        self._numbers: dict[float, int] = {}
        self._detached: tuple[Any, int] | None = None
        self._in_numpy: list[int] = []

    def note(self, op: TapeOp, result: Any) -> None:
        """`numpy()` shows only as a `detach`, after which the storage can no longer be resized."""
        if self._detached and not self._detached[0].resizable():
            self._in_numpy.append(self._detached[1])
        self._detached = None
        if op.kind == "detach" and op.inputs:
            self._detached = result.untyped_storage(), op.inputs[0]
        elif isinstance(result, float) and op.inputs and not result.is_integer():
            self._numbers[result] = op.inputs[0]

    def sources_of(self, entering: TorchTensor) -> list[int]:
        """What went to NumPy since the last tensor came back."""
        if not entering.is_floating_point() or entering.numel() < 2:
            return []
        self.note(TapeOp("", [], []), None)
        sources, self._in_numpy = self._in_numpy, []
        return sources

    def link_numbers(self, op: TapeOp) -> None:
        """Have the op read again each of its arguments that came from `item()`."""
        for place, value in enumerate(op.call["args"] if op.call and self._numbers else ()):
            if op.call and isinstance(value, float) and value in self._numbers:
                op.call["args"][place] = {"item": len(op.inputs)}
                op.inputs.append(self._numbers[value])
