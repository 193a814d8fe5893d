"""Writing down a call of an op, and running it again on other values."""

from __future__ import annotations

import math
import mmap
import os
import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache, reduce
from typing import Any

import torch

from ..tracer.calls import OpCall, OpSchema, tensors_in
from ..tracer.digests import TorchTensor
from .storages import Geometry, bytes_of, dtype_name, is_readable
from .tape import RawTensor

OVERLAY = "overlay"
"""Our own op: a tensor as it stands after writes to other views of its memory."""
_NAMED_TYPES = (torch.dtype, torch.layout, torch.memory_format)
# The values that are forced in may lie in another order than a view of them needs.
_STAND_INS = {"aten.view.default", "aten._unsafe_view.default"}

schema_of = cache(OpSchema)


class NotReplayable(Exception):
    pass


def encode(value: Any) -> Any:
    """An argument as JSON. Tensors are left as gaps, in the order of `tensors_in`."""
    if isinstance(value, torch.Tensor):
        if value.is_quantized or not is_readable(value):
            raise NotReplayable
        return {"tensor": None}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return {"complex" if isinstance(value, complex) else "float": repr(value)}
    if isinstance(value, _NAMED_TYPES):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, torch.Generator):
        return None  # The default one stands in, with this one's state.
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise NotReplayable


def _decode(value: Any, gaps: Iterator[TorchTensor], tensors: list[TorchTensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, gaps, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, text),) = value.items()
    if kind == "tensor":
        return next(gaps)
    if kind == "item":
        return tensors[text].item()
    if kind == "torch":
        return getattr(torch, text)
    return _device(text) if kind == "device" else float(text) if kind == "float" else complex(text)


def _device(name: str) -> Any:
    """The CPU stands in for a GPU that this host lacks."""
    device = torch.device(name)
    absent = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    return torch.device("cpu") if absent else device


def results_of(call: OpCall, result: Any) -> list[TorchTensor]:
    return list({id(each): each for each in (*tensors_in(result), *call.writes)}.values())


def run(call: dict[str, Any], operands: Sequence[RawTensor]) -> list[RawTensor]:
    tensors = [_from_raw(operand) for operand in operands]
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        overlaid = call["op"] == OVERLAY
        results = [_laid_out(call["layouts"], tensors)] if overlaid else _run_op(call, tensors)
    return [_to_raw(each) for each in results if is_readable(each)]


def _run_op(call: dict[str, Any], tensors: list[TorchTensor]) -> list[TorchTensor]:
    name = "aten.reshape.default" if call["op"] in _STAND_INS else call["op"]
    operator: Any = reduce(getattr, name.split("."), torch.ops)
    for position in call["written"]:
        tensors[position] = tensors[position].clone()
    if "layout" in call:
        tensors[0] = _laid_out([call["layout"]], tensors[:1])
    gaps = iter(tensors)
    args = _decode(call["args"], gaps, tensors)
    kwargs = {key: _decode(value, gaps, tensors) for key, value in call["kwargs"].items()}
    described = schema_of(operator).call(args, kwargs)
    drawn = call.get("generator")
    device = _device(drawn["device"] if drawn else "cpu")
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus) if drawn else nullcontext():
        if drawn:
            generator = torch.cuda.default_generators[device.index] if gpus else None
            state = torch.frombuffer(bytearray.fromhex(drawn["state"]), dtype=torch.uint8)
            (generator or torch.default_generator).set_state(state)
        return results_of(described, operator(*args, **kwargs))


def _laid_out(layouts: list[Any], tensors: list[TorchTensor]) -> TorchTensor:
    """Write each tensor to its place in one storage, and return the first as it then stands."""
    places = [Geometry(shape, strides, start, None) for shape, strides, start in layouts]
    storage = tensors[0].new_zeros(max(place.start + place.span for place in places))
    for place, tensor in zip(places, tensors):
        # An expanded axis repeats one element, and cannot be written whole.
        once = tuple(slice(None) if stride else slice(1) for stride in place.strides)
        storage.as_strided(*place[:3])[once] = tensor[once]
    return storage.as_strided(*places[0][:3])


def _from_raw(raw: RawTensor) -> TorchTensor:
    dtype = getattr(torch, raw.dtype)
    if 0 in raw.shape:
        return torch.empty(raw.shape, dtype=dtype, device=_device(raw.device))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the buffer is read-only: what is written is cloned.
        flat = torch.frombuffer(raw.data, dtype=dtype)
    return flat.to(_device(raw.device)).as_strided(raw.shape, raw.strides)


def _to_raw(tensor: TorchTensor) -> RawTensor:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    shape = tuple(tensor.shape)
    return RawTensor(dtype_name(tensor), shape, tensor.stride(), "cpu", bytes_of(tensor))


@cache
def _mapped(path: str) -> memoryview:
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _received(operand: tuple[Any, ...]) -> RawTensor:
    """Its data are bytes, or the file and the place where they start."""
    raw = RawTensor(*operand)
    if not isinstance(raw.data, tuple):
        return raw
    path, start, size = raw.data
    return raw._replace(data=_mapped(path)[start : start + size])


def serve(libraries: Sequence[str]) -> None:
    """Answer pickled calls from standard input, each with its results or with what went wrong."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an op prints must not land among the answers.
    for library in libraries:
        torch.ops.load_library(library)
    while True:
        try:
            call, operands = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        answer: object
        try:
            results = run(call, list(map(_received, operands)))
            answer = [(*raw[:-1], bytes(raw.data)) for raw in results]
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
