"""What one build did on one sample: the same form for every kind of build."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Protocol

from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.store import TensorStore
from twinrun.tensors.dtypes import Array


class OpRole(Enum):
    COMPUTE = auto()
    MOVE = auto()
    """Casts, copies, reshapes and slices. A layer never ends at one, except at an output."""
    SHAPE = auto()
    """Reads only the shapes of its inputs, so it is never run again."""


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    kind: str
    """As its framework calls it: `MatMul`, `addmm`."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """Keys of tensors. No key is written twice, and equal keys in two builds pair by name."""
    role: OpRole = OpRole.COMPUTE
    attributes: Mapping[str, str] = field(default_factory=dict)
    """Its settings, as text to show: `mode`, `epsilon`, a scalar operand."""
    node: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    branch: str | None = None
    """Inside a graph's `If`, the branch that was taken."""
    inner_dtypes: tuple[str, ...] = ()
    """Types that it rounds activations to, which its tensors do not show: `tfloat32`, `int8`."""
    weight_bits: int | None = None
    """For integer weights that are packed, or hidden from `inputs`."""


class ReplayError(TwinrunError):
    """An op cannot be run again on these values. Its layer stays unchecked."""


Replay = Callable[[Op, Sequence[Array]], Sequence[Array]]
"""Runs one op on other values of the recorded dtypes, and leaves them unchanged."""


@dataclass(eq=False)
class Recording:
    ops: list[Op]
    """In order of execution."""
    values: TensorStore
    """A tensor that no op wrote is an input or a weight. One that an op wrote may be missing."""
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Keys, by the names that the engine gives them."""
    replay: Replay | None = None
    """Only the baseline needs one."""
    to_onnx: Callable[[Sequence[Op], Sequence[str], str], bytes] | None = None
    """Makes a model of some ops, given the tensors that are to be its inputs and its output."""
    unseen: list[str] = field(default_factory=list)
    """A sentence for each part that could not be looked into."""
    gaps: list[str] = field(default_factory=list)
    """A sentence for each part that is missing altogether. With any, nothing passes."""
    hidden: set[str] = field(default_factory=set)
    """Tensors that must not pair, since the build never really holds these values."""

    @cached_property
    def writer(self) -> dict[str, Op]:
        return {key: op for op in self.ops for key in op.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Op]]:
        found = defaultdict(list)
        for op in self.ops:
            for key in op.inputs:
                found[key].append(op)
        return found

    @cached_property
    def position(self) -> dict[Op, int]:
        return {op: number for number, op in enumerate(self.ops)}

    @cached_property
    def activations(self) -> set[str]:
        """The tensors that depend on the values of the inputs."""
        found = set(self.inputs.values())
        for op in self.ops:
            if op.role is not OpRole.SHAPE and not found.isdisjoint(op.inputs):
                found.update(op.outputs)
        return found

    def written_at(self, key: str) -> int:
        return self.position[self.writer[key]] if key in self.writer else -1

    def layer(self, end: str, cuts: Container[str]) -> tuple[list[Op], list[str]]:
        """The ops from the nearest `cuts` to `end`, and the tensors that they start at."""
        ops: set[Op] = set()
        starts: dict[str, None] = {}
        waiting = [self.writer[end]] if end in self.writer else []
        while waiting:
            if (op := waiting.pop()) in ops:
                continue
            ops.add(op)
            for key in op.inputs:
                writer = self.writer.get(key)
                if key in cuts or writer is None or writer.role is OpRole.SHAPE:
                    starts[key] = None
                else:
                    waiting.append(writer)
        return sorted(ops, key=self.position.__getitem__), list(starts)


class Recordable(Protocol):
    """A build that can show its inner tensors."""

    def record(self, inputs: Mapping[str, Array], values: TensorStore) -> Recording:
        """Run once, and add every tensor to `values`."""
