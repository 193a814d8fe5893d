"""From a tape of torch's ops to a recording."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from twinrun.checks.locate.recording import Op, OpRole, Recording, ReplayError
from twinrun.checks.locate.store import TensorStore
from twinrun.probe.layers.tape import OUTSIDE_TORCH, UNRECORDED, RawTensor, Tape, TapeOp, TapeTensor
from twinrun.runners.guard import one_line
from twinrun.tensors.dtypes import Array, numpy_dtype

RunCall = Callable[[dict[str, Any], Sequence[RawTensor]], Sequence[RawTensor]]
"""`probe.layers.replay.run`, here or in another interpreter."""

_ROLES = {"compute": OpRole.COMPUTE, "move": OpRole.MOVE, "shape": OpRole.SHAPE}
_GLANCE = 64


class TapeReader:
    def __init__(self, tape: Tape, read_block: Callable[[Any], Any]) -> None:
        """`read_block` turns an entry of `tape.blocks` into a buffer."""
        self.tape = tape
        self._read_block = read_block
        self._unseen = list(dict.fromkeys(tape.unseen))

    def array(self, number: int) -> Array:
        tensor = self.tape.tensors[number]
        return _as_array(tensor, self._read_block(self.tape.blocks[tensor.block]), tensor.offset)

    def find_output(self, array: Array) -> int | None:
        """The last tensor that an op gave these values. NumPy may have cast or reshaped it."""
        if array.dtype.kind in "OSU":
            return None
        written = [number for op in self.tape.ops for number in op.outputs]
        return self._find(array, reversed(written))

    def take_as_inputs(self, inputs: Mapping[str, Array]) -> None:
        """Start from where these arrays entered torch. What else came from outside is a weight."""
        tensors = self.tape.tensors
        found: dict[int, str] = {}
        for name, array in inputs.items():
            free = (n for n, each in enumerate(tensors) if n not in found and not each.name)
            alike = (n for n in free if tensors[n].dtype == array.dtype.name)
            if (number := self._find(array, alike)) is not None:
                found[number] = name
        for number, tensor in enumerate(tensors):
            if number in found:
                tensor.origin, tensor.name = "input", found[number]
            elif found and tensor.origin == "input":
                tensor.origin, tensor.name = "weight", None
        self.tape.ops = [op for op in self.tape.ops if found.keys().isdisjoint(op.outputs)]

    def _find(self, array: Array, numbers: Iterable[int]) -> int | None:
        tensors, flat = self.tape.tensors, array.reshape(-1)
        sized = [n for n in numbers if math.prod(tensors[n].shape) == array.size]
        for number in sorted(sized, key=lambda n: tensors[n].shape != array.shape):
            if not tensors[number].hidden:
                value = self.array(number)
                if _equal(value.flat[:_GLANCE], flat[:_GLANCE]) and _equal(value.reshape(-1), flat):
                    return number
        return None

    def recording(
        self, values: TensorStore, outputs: Mapping[str, int | Array], run: RunCall
    ) -> Recording:
        """An output is the number of a tensor, or an array that was computed outside torch."""
        tape = self.tape
        last = next((op.outputs[:1] for op in reversed(tape.ops) if op.role == "compute"), [])
        numbers = [[each] if isinstance(each, int) else last for each in outputs.values()]
        needed = _leading_to(tape.ops, {number for each in numbers for number in each})
        keys = _keys(needed, tape.tensors)
        for number, key in keys.items():
            tensor = tape.tensors[number]
            values.add_lazy(key, tensor.shape, _dtype(tensor.dtype), partial(self.array, number))
        taped = {_as_op(each, keys): each for each in needed}
        ops, ends = list(taped), {}
        for name, output in outputs.items():
            if isinstance(output, int):
                ends[name] = keys[output]
            else:
                kind = UNRECORDED if tape.stopped else OUTSIDE_TORCH
                values.add(key := f"{name}, from {kind}", output)
                ops.append(Op(kind, tuple(keys[n] for n in last), (key,)))
                ends[name] = key
        tensors = {key: tape.tensors[number] for number, key in keys.items()}
        return Recording(
            ops,
            values,
            {key: key for key, tensor in tensors.items() if tensor.origin == "input"},
            ends,
            partial(self._replay, run, taped),
            unseen=self._unseen,
            gaps=[f"The recording ends early: {tape.stopped}."] if tape.stopped else [],
            hidden={key for key, tensor in tensors.items() if tensor.hidden},
        )

    def _replay(
        self, run: RunCall, taped: Mapping[Op, TapeOp], op: Op, arrays: Sequence[Array]
    ) -> list[Array]:
        if op not in taped or (call := taped[op].call) is None:
            raise ReplayError(f"{op.kind} cannot be run again by itself")
        recorded = (self.tape.tensors[number] for number in taped[op].inputs)
        try:
            results = run(call, list(map(_as_raw, arrays, recorded)))
        except Exception as error:
            problem = f"{op.kind} cannot be run again: {one_line(error)}"
            self._unseen[:] = self._unseen or [f"The baseline's {problem}"]
            raise ReplayError(problem) from None
        if len(results) != len(op.outputs):
            raise ReplayError(f"{op.kind} gave another number of results when it was run again")
        return [_as_array(raw, raw.data, 0) for raw in results]


def _leading_to(ops: list[TapeOp], numbers: set[int]) -> list[TapeOp]:
    """Without the rest, a warm-up pass that only one build makes shifts no names."""
    needed = []
    for op in reversed(ops):
        if not numbers.isdisjoint(op.outputs):
            numbers.update(op.inputs)
            needed.append(op)
    return needed[::-1]


def _keys(ops: list[TapeOp], tensors: list[TapeTensor]) -> dict[int, str]:
    """Such as `blocks.1.attn:mul#2`. Files and lines play no part, so edits do not shift them."""
    counts: Counter[str] = Counter()

    def numbered(name: str) -> str:
        counts[name] += 1
        return name if counts[name] == 1 else f"{name}#{counts[name]}"

    keys: dict[int, str] = {}
    node_ends = {op.node: op for op in ops if op.node and op.role == "compute"}
    for op in ops:
        prefix = f"{op.module}:" if op.module else ""
        for number in op.inputs:
            if number not in keys:
                tensor = tensors[number]
                unnamed = "input" if tensor.origin == "input" else f"{prefix}constant"
                keys[number] = numbered(tensor.name or unnamed)
        is_node_end = op.node and node_ends.get(op.node) is op
        name = numbered(op.node if op.node and is_node_end else prefix + op.kind.rstrip("_"))
        keys |= {n: f"{name}[{slot}]" if slot else name for slot, n in enumerate(op.outputs)}
    return keys


def _as_op(op: TapeOp, keys: Mapping[int, str]) -> Op:
    return Op(
        op.kind,
        tuple(keys[number] for number in op.inputs),
        tuple(keys[number] for number in op.outputs),
        _ROLES[op.role],
        op.attributes,
        node=op.node,
        module=op.module,
        file=op.file,
        line=op.line,
        inner_dtypes=op.inner_dtypes,
        weight_bits=op.weight_bits,
    )


def _dtype(name: str) -> np.dtype[Any]:
    """torch's packed types, such as two fp4 values to a byte, are shown as their bytes."""
    return np.dtype(np.uint8) if name.endswith("_x2") else numpy_dtype(name)


def _as_array(tensor: TapeTensor | RawTensor, data: Any, offset: int) -> Array:
    dtype = _dtype(tensor.dtype)
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    array = np.ndarray(tensor.shape, dtype, data, offset, strides)
    array.flags.writeable = False
    return array


def _as_raw(array: Array, recorded: TapeTensor) -> RawTensor:
    """In the recorded order of axes: it chooses the kernel, and spares copying a weight."""
    order = np.argsort([-stride for stride in recorded.strides], kind="stable")
    packed = np.asarray(array.transpose(order), _dtype(recorded.dtype), order="C")
    strides = tuple(packed.strides[axis] // packed.itemsize for axis in np.argsort(order))
    data = packed.reshape(-1).view(np.uint8).data
    return RawTensor(recorded.dtype, array.shape, strides, recorded.device, data)


def _equal(left: Array, right: Array) -> bool:
    with np.errstate(all="ignore"):
        if left.dtype != right.dtype:
            left, right = left.astype(np.complex128), right.astype(np.complex128)
        return bool(np.all((left == right) | ((left != left) & (right != right))))
