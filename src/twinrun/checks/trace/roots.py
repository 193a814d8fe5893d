"""A step at which two launches diverge, and the tests of sameness that lead to it."""

from dataclasses import dataclass
from typing import Literal

from twinrun.checks.trace.records import Detail, Operand, TensorLayout
from twinrun.checks.trace.traces import At
from twinrun.probe.tracer.hashing import axis_order
from twinrun.report.trace import Cause

StepPair = tuple[At, At]
"""A step of the first launch, and its counterpart in the second."""

Reason = Literal[
    "race",
    "race_on_blank",
    "race_on_unread",
    "collective",
    "tuning",
    "batch_order",
    "seed",
    "stream",
    "entry",
    "unseen",
    "argument",
    "view",
    "choice",
    "blank",
    "extra",
    "order",
]
CAUSES: dict[Reason, Cause] = {
    **dict.fromkeys(("race", "race_on_blank", "race_on_unread", "collective"), "race"),
    **dict.fromkeys(("seed", "stream"), "random"),
    **dict.fromkeys(("entry", "unseen", "argument", "view", "choice"), "outside_input"),
    "tuning": "tuning",
    "batch_order": "batch_order",
    "blank": "uninitialised",
    **dict.fromkeys(("extra", "order"), "control_flow"),
}
_DOUBTFUL = ("race_on_unread", "collective", "blank")
NO_DETAIL = Detail()


@dataclass(frozen=True)
class Root:
    reason: Reason
    at: At
    other: At | None
    """The counterpart. A step that only one launch ran has none."""
    related: StepPair | None = None
    """Where the input entered torch or was cut, or where uninitialised memory was read."""
    position: int | None = None
    """Of the input that differs."""
    other_runs: int = 0
    """For a step with no counterpart, how often the other launch ran its site."""
    doubtful: bool = False

    @property
    def priority(self) -> tuple[bool, int]:
        """Earliest first. Garbage is often read and then masked, so doubtful reasons go last."""
        return self.doubtful or self.reason in _DOUBTFUL, self.at.number


def differ(pair: StepPair, first: Operand, second: Operand) -> bool:
    """False also when the values were not read and nothing else tells them apart."""
    if first.digest != second.digest and None not in (first.digest, second.digest):
        return True
    a, b = pair[0].trace.layout(first), pair[1].trace.layout(second)
    if a.shape != b.shape or a.dtype != b.dtype:
        return True
    if a.strides == b.strides or a.strides is None or b.strides is None:
        return False
    left_torch = pair[0].site.kind in ("exit", "save") and first in pair[0].step.outputs
    return not left_torch and axis_order(a.shape, a.strides) != axis_order(b.shape, b.strides)


def differing_inputs(pair: StepPair) -> list[int]:
    inputs = enumerate(zip(pair[0].step.inputs, pair[1].step.inputs, strict=False))
    return [position for position, (first, second) in inputs if differ(pair, first, second)]


def restrided_inputs(pair: StepPair) -> list[int]:
    """Strides choose the kernel, so even equal values are then not the same input."""
    first, second = ([_strides(at.trace.layout(read)) for read in at.step.inputs] for at in pair)
    return [n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b]


def _strides(layout: TensorLayout) -> list[int]:
    return [step for n, step in zip(layout.shape, layout.strides or (), strict=False) if n > 1]


def output_differs(pair: StepPair, slot: int) -> bool:
    """Its other outputs may be scratch that holds garbage, as fused attention's are."""
    first, second = (at.step.outputs for at in pair)
    return len(first) != len(second) or differ(pair, first[slot], second[slot])


def outputs_differ(pair: StepPair) -> bool:
    first, second = (at.step.outputs for at in pair)
    return len(first) != len(second) or any(map(differ, [pair] * len(first), first, second))


def differing_arguments(pair: StepPair) -> list[tuple[str, str, str]]:
    """Each one's name and two values."""
    first, second = (at.step.arguments for at in pair)
    both = ((name, first.get(name), second.get(name)) for name in {**first, **second})
    return [(name, a or "the default", b or "the default") for name, a, b in both if a != b]


def given_differently(pair: StepPair) -> bool:
    return bool(differing_inputs(pair) or differing_arguments(pair))


def detail_of(at: At) -> Detail:
    return at.step.detail or NO_DETAIL


def drew_differently(pair: StepPair) -> bool:
    return detail_of(pair[0]).state != detail_of(pair[1]).state


def has_unread_inputs(pair: StepPair) -> bool:
    return any(operand.digest is None for at in pair for operand in at.step.inputs)
