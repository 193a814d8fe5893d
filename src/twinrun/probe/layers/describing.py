"""What the tape says of one call of an op: its role, its settings and its hidden precision."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import torch

from ..tracer.calls import OpCall, as_text, tensors_in
from ..tracer.digests import TorchTensor
from .replay import NotReplayable, encode, schema_of
from .storages import Geometry
from .tape import TapeOp

_COPIES = {"_to_copy", "clone", "copy_", "lift_fresh_copy", "type_as", "convert_element_type"}
_PLACEMENT = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "generator"}
_TF32_PRODUCTS = {"addmm", "baddbmm", "bmm", "linear", "matmul", "mm"}


def describe(operator: Any, call: OpCall, args: Any, kwargs: dict[str, Any]) -> TapeOp:
    """Call it before the op runs, which may change the layout of its arguments."""
    namespace, _, kind = call.op.partition(".")
    op = TapeOp(kind, [], [])
    if not isinstance(operator, torch._ops.OpOverload):
        return op
    tensors = list(tensors_in([*args, *kwargs.values()]))
    op.role = _role(kind, call, tensors)
    settings = _defaults(operator).copy()
    for name in schema_of(operator).bind(args, kwargs):
        settings.pop(name, None)
    settings.update(call.arguments)
    if "scaled_dot_product" in kind and settings.get("scale") == "None":
        settings["scale"] = repr(tensors[0].shape[-1] ** -0.5)
    op.attributes = {name: text for name, text in settings.items() if name not in _PLACEMENT}
    if namespace == "quantized" and "fp16" in kind:
        op.inner_dtypes = ("float16",)
    elif namespace == "quantized" or any(each.is_quantized for each in tensors):
        op.inner_dtypes = ("uint8",)
        op.weight_bits = 8 if len(call.reads) > len(tensors) else None
    elif tensors and _uses_tf32(kind, tensors[0]):
        op.inner_dtypes = ("tfloat32",)
    op.call = _replayable(operator, call, args, kwargs, tensors)
    return op


def _role(
    kind: str, call: OpCall, tensors: list[TorchTensor]
) -> Literal["compute", "move", "shape"]:
    if call.may_alias or kind in _COPIES:
        return "move"
    if call.kind == "empty" or (tensors and not call.reads and not call.writes):
        return "shape"
    return "compute"


@cache
def _defaults(operator: Any) -> dict[str, str]:
    """torch drops an argument that has its default, yet the other build may set it."""
    arguments = operator._schema.arguments
    return {
        each.name: as_text(each.default_value) for each in arguments if each.has_default_value()
    }


def _uses_tf32(kind: str, first: TorchTensor) -> bool:
    if not first.is_cuda or first.dtype is not torch.float32:
        return False
    if "conv" in kind:
        flags = getattr(torch.backends.cudnn, "conv", torch.backends.cudnn)
    elif kind in _TF32_PRODUCTS:
        flags = torch.backends.cuda.matmul
    else:
        return False
    precision = getattr(flags, "fp32_precision", None)  # From torch 2.9.
    return bool(precision == "tf32" if precision else flags.allow_tf32)


def _replayable(
    operator: Any, call: OpCall, args: Any, kwargs: dict[str, Any], tensors: list[TorchTensor]
) -> dict[str, Any] | None:
    changed = tensors[:1] if schema_of(operator).reshapes else call.writes
    try:
        encoded = {
            "op": str(operator),
            "args": encode(args),
            "kwargs": {name: encode(value) for name, value in kwargs.items()},
            "written": [n for n, each in enumerate(tensors) if any(each is t for t in changed)],
        }
    except NotReplayable:
        return None
    if "as_strided" in call.op or "_reshape_alias" in call.op:
        encoded["layout"] = Geometry.of(tensors[0])[:3]
    return encoded
