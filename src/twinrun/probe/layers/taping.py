"""Running one op and putting it on the tape. A failure to record never reaches the model."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal

import torch

from ..tracer.calls import OpCall, tensors_in
from ..tracer.digests import TorchTensor
from .describing import describe
from .exits import Exits
from .replay import OVERLAY, results_of, schema_of
from .stack import ModuleNames, OpPosition, argument_name, is_inductor_code
from .storages import Geometry, TapedStorages, identity, is_readable
from .tape import OUTSIDE_TORCH, Tape, TapeOp

MOST_OPS = 50_000
_IGNORED = {"aten.set_", "aten.resize_", "aten.record_stream"}


class _Stop(Exception):
    """What follows cannot be recorded truly."""


class Taping:
    def __init__(self, tape: Tape, storages: TapedStorages, boundary: FrameType | None) -> None:
        self.tape, self.storages = tape, storages
        # However a weight was made, the model's layers start from its value.
        self.names = ModuleNames(boundary, on_weight=storages.forget)
        self._last: list[int] = []
        """The latest result: the best guess at the input of code that torch does not see."""
        self.on_result: Callable[[int, TorchTensor], None] | None = None
        self._blanks: dict[int, OpPosition] = {}
        """Where each empty tensor was made, which is beside the kernel that fills it."""
        self._model_call: FrameType | None = None
        self._exits, self._is_one_call = Exits(), boundary is not None
        self._lock = threading.RLock()

    def attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        if self.tape.stopped:
            return None
        try:
            with self._lock, torch._C.DisableTorchFunction():
                return action(*args)
        except _Stop as stop:
            self.tape.stopped = str(stop)
        except Exception as error:
            self.tape.stopped = f"it failed with {type(error).__name__}: {error}"[:400]
        return None

    def run(
        self, operator: Any, call: OpCall, args: Any, kwargs: dict[str, Any], frame: FrameType
    ) -> Any:
        begun = self.attempt(self._before, operator, call, args, kwargs, frame)
        result = operator(*args, **kwargs)
        if begun:
            self.attempt(self._after, call, result, *begun)
        return result

    def read(self, tensor: TorchTensor, position: OpPosition) -> int:
        """The number of the tensor's present value."""
        number, writes = self.storages.find(tensor)
        if number is None:
            return self._outside(tensor, position)
        if not writes and not self.storages.changed_unseen(tensor):
            return number
        if not writes:
            if self.tape.tensors[number].origin != "op":
                return self._outside(tensor, position)
            return self._unseen_op(
                [*self._last, number], tensor, self._blanks.get(number, position)
            )
        layouts = [Geometry.of(tensor), *(geometry for _, geometry in writes)]
        op = TapeOp(OVERLAY, [number, *(written for written, _ in writes)], [], "move")
        if all(layout.dtype is tensor.dtype for layout in layouts):
            op.call = {"op": OVERLAY, "layouts": [layout[:3] for layout in layouts]}
        op.outputs = [self.storages.add(tensor)]
        self._append(op, position)
        # A slice written to the wrong place is the fault of the line that wrote, not the reader's.
        op.attributes = {"offsets": str([each.start - layouts[0].start for each in layouts[1:]])}
        last = writes[-1][0]
        writer = next((each for each in reversed(self.tape.ops) if last in each.outputs), op)
        op.module, op.file, op.line = writer.module, writer.file, writer.line
        return op.outputs[0]

    def _unseen_op(self, inputs: list[int], result: TorchTensor, position: OpPosition) -> int:
        number = self.storages.add(result)
        self._append(TapeOp(OUTSIDE_TORCH, list(inputs), [number]), position)
        return number

    def _outside(self, tensor: TorchTensor, position: OpPosition) -> int:
        """A tensor that no recorded op made: a weight, a constant or an input."""
        name = self.names.weights.get(identity(tensor))
        weight = name is not None or isinstance(tensor, torch.nn.Parameter)
        if not weight and position.calls:
            name = argument_name(tensor, position.calls)
            weight = name is None
        origin: Literal["weight", "input"] = "weight" if weight else "input"
        number = self.storages.add(tensor, weight=weight)
        self.tape.tensors[number].origin, self.tape.tensors[number].name = origin, name
        return number

    def _before(
        self, operator: Any, call: OpCall, args: Any, kwargs: dict[str, Any], frame: FrameType
    ) -> tuple[Any, ...] | None:
        if isinstance(operator, torch._ops.OpOverload) and schema_of(operator).is_collective:
            raise _Stop(f"{call.op} takes values from other processes")
        if is_inductor_code(frame):
            raise _Stop("it met Inductor's code for a graph that torch.compile did not capture")
        if len(self.tape.ops) >= MOST_OPS:
            raise _Stop(f"it holds {MOST_OPS:,} ops. Run the model on fewer samples or steps")
        if call.op in _IGNORED:
            return None
        position, op = self.names.position(frame), describe(operator, call, args, kwargs)
        sources = self._exits.sources_of(args[0]) if op.kind == "lift_fresh" else []
        # Between a script's calls of its model, what comes from NumPy is the next input.
        if sources and (position.calls or self._is_one_call):
            self._unseen_op(sources, args[0], position)
        given = list(tensors_in([*args, *kwargs.values()]))
        given += [each for each in call.reads if not any(each is t for t in given)]  # Packed ones.
        readable = [each for each in given if is_readable(each)]
        op.inputs = [self.read(each, position) for each in readable]
        if len(readable) < len(given):
            op.inputs += self._last
        self._exits.link_numbers(op)
        for tensor in filter(is_readable, call.writes):
            self.storages.before_write(tensor)
        return op, position, [generator.get_state() for generator in call.generators]

    def _after(
        self, call: OpCall, result: Any, op: TapeOp, position: OpPosition, states: list[Any]
    ) -> None:
        results = [each for each in results_of(call, result) if is_readable(each)]
        self._exits.note(op, result)
        known = map(self.storages.find, results)
        if not call.writes and all(number is not None and not since for number, since in known):
            return  # Such as `detach`, or a view that was taken before.
        for tensor in results:
            if call.kind == "empty" and not tensor.is_quantized:
                # What happened to lie there would pass for a difference, or for an overflow.
                tensor.zero_()
                self._blanks[len(self.tape.tensors)] = position._replace(calls=[])
            written = any(tensor is each for each in call.writes)
            base = op.inputs[0] if op.inputs and not call.writes else None
            op.outputs.append(self.storages.add(tensor, base=base))
            if written:
                self.storages.wrote(tensor, op.outputs[-1])
            if self.on_result and op.role == "compute":
                self.on_result(op.outputs[-1], tensor)
            if tensor.is_quantized:
                op.inner_dtypes = ("uint8",)
        for generator, state in zip(call.generators, states):
            if op.call and not torch.equal(generator.get_state(), state):
                drawn = {"device": str(generator.device), "state": bytes(state.tolist()).hex()}
                op.call["generator"] = drawn
        self._append(op, position)

    def _append(self, op: TapeOp, position: OpPosition) -> None:
        op.module, op.node, op.file, op.line = position[:4]
        self.tape.ops.append(op)
        if op.role == "compute":
            self._last = op.outputs[:1]
            call = position.calls[-1].frame if position.calls else None
            if call is not None and call is not self._model_call:
                self._model_call, self._exits = call, Exits()
                self.tape.results.append(op.outputs[0])
            elif call is self._model_call:  # With no module so far, the script is the model.
                self.tape.results[-1:] = self._last
