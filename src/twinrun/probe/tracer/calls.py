"""What a call reads and what it writes, from its schema."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .digests import TorchTensor
from .hashing import digest_of_text
from .keys import autocasts_inside

_LONGEST_ARGUMENT = 120
_OVERWRITING = {
    *("bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_"),
    *("random_", "uniform_", "copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"),
}
_UNINITIALISED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("_empty_affine_quantized", "_empty_per_channel_affine_quantized", "empty_quantized"),
}
# Handed from a forward op to its backward op, and uninitialised wherever they are not needed.
_SCRATCH = {
    *("philox_seed", "philox_offset", "rng_state", "unused", "workspace"),
    *("reserve", "reserveSpace", "reservedSpace"),
}
# They show every element of their input, so the layout at the next step says all that they did.
_REARRANGING = {
    *("alias", "detach", "permute", "squeeze", "t", "transpose", "unsqueeze", "view"),
    "_unsafe_view",
}
# They take a shape, a dtype or a device from `other`, and none of its values.
_LIKE_OTHER = {"expand_as", "reshape_as", "to", "type_as", "view_as"}
# With beta=0 they ignore `self`, which is then often uninitialised.
_ADDING_PRODUCTS = {"addbmm", "addmm", "addmv", "addr", "baddbmm"}
_COLLECTIVES = {"c10d", "_c10d_functional"}
_UNDECLARED_WRITES = {"running_mean", "running_var"}
_NUMBERS = {bool, int, float}
_SPELLED_OUT = (bool, int, float, complex, str, torch.dtype, torch.device, torch.memory_format)


@dataclass
class OpCall:
    op: str
    kind: str
    reads: list[TorchTensor] = field(default_factory=list)
    writes: list[TorchTensor] = field(default_factory=list)
    """Arguments that it changes. The tensors that it returns are outputs too."""
    arguments: dict[str, str] = field(default_factory=dict)
    """Those that are not tensors."""
    generators: list[Any] = field(default_factory=list)
    """Those that it may draw from."""
    may_alias: bool = False
    undeclared: bool = False
    """It may change any tensor that it is given."""
    tuner: Any = None
    """Triton's Autotuner, which knows after the call which config it chose."""
    sequence_numbers: dict[Any, int] = field(default_factory=dict)
    """Of the process groups, before a call that may make collectives inside."""
    detail: dict[str, Any] = field(default_factory=dict)


class OpSchema:
    """One operator's schema, boiled down."""

    def __init__(self, operator: Any) -> None:
        self._operator = operator  # Kept alive, so that its id stays its own.
        schema = operator._schema
        self.namespace, _, name = schema.name.partition("::")
        self.op = f"{self.namespace}.{name}"
        self.names = [argument.name for argument in schema.arguments]
        # vLLM, SGLang and DTensor register collectives of their own, and name the group alike.
        self.is_collective = self.namespace in _COLLECTIVES or "group_name" in self.names
        self.reshapes = torch.Tag.inplace_view in operator.tags or name == "set_"
        declared = [a for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        self.written = {argument.name for argument in declared}
        self.unread = {argument.name for argument in declared if argument.kwarg_only}
        self.may_alias = not declared and any(value.alias_info for value in schema.returns)
        self.may_alias |= self.op == "aten._unsafe_view"
        self.only_rearranges = self.namespace == "aten" and self.may_alias and name in _REARRANGING
        self.autocasts = autocasts_inside(operator)
        self._adds_product = self.namespace == "aten" and name.rstrip("_") in _ADDING_PRODUCTS
        self._has_packed_weights = self.namespace == "quantized"
        self.kind = "kernel"
        self.draws = True
        if self.namespace in ("aten", "prims", "prim"):
            self.kind = "empty" if name in _UNINITIALISED else "op"
            self.draws = torch.Tag.nondeterministic_seeded in operator.tags
            self.unread |= _SCRATCH
            if name in _OVERWRITING or name.endswith("_like") or name.startswith(("new_", "_new_")):
                self.unread.add("self")
            if name in _LIKE_OTHER:
                self.unread.add("other")
            if ("batch_norm" in name and "backward" not in name) or name == "instance_norm":
                self.written |= _UNDECLARED_WRITES
        else:
            self.unread.clear()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args), **kwargs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpCall:
        given = self.bind(args, kwargs)
        call = OpCall(self.op, self.kind, may_alias=self.may_alias or self.reshapes)
        written = self.written if not self.reshapes else ()
        if written and not given.get("training", given.get("use_input_stats", True)):
            written = self.written - _UNDECLARED_WRITES
        unread = self.unread
        if self._adds_product and given.get("beta") == 0:
            unread = unread | {"self"}
        if self._has_packed_weights:
            given = {name: _unpacked(value) for name, value in given.items()}
        for name, value in given.items():
            if type(value) in _NUMBERS:
                call.arguments[name] = repr(value)
                continue
            tensors = [value] if isinstance(value, torch.Tensor) else list(tensors_in(value))
            if not tensors:
                call.arguments[name] = as_text(value)
            if name in written:
                call.writes += tensors
            if name not in unread:
                call.reads += tensors
        if self.op == "aten.resize_" and args[0].untyped_storage().nbytes() == 0:
            return OpCall(self.op, "empty", writes=[args[0]], arguments=call.arguments)
        if self.draws:
            own = given.get("generator")
            call.generators = [own] if own else default_generators(call, given.get("device"))
        return call


def _unpacked(value: Any) -> Any:
    """Packed weights are inputs too. Left unread, a change in them would look like a race."""
    packed = isinstance(value, torch.ScriptObject) and value._has_method("__getstate__")
    return value.__getstate__() if packed else value


def opaque_call(op: str, kind: str, args: Any, kwargs: dict[str, Any]) -> OpCall:
    """A call with no schema: a compiled region, a Triton kernel or a higher-order operator."""
    call = OpCall(op, kind)
    for name, value in (*enumerate(args), *kwargs.items()):
        # Triton's TensorDescriptor and TensorWrapper hold their tensor in `base`.
        tensors = list(tensors_in(value)) or list(tensors_in(getattr(value, "base", None)))
        call.reads += tensors
        if not tensors:
            call.arguments[str(name)] = as_text(value)
    call.generators = default_generators(call, None)
    return call


def default_generators(call: OpCall, device: Any) -> list[Any]:
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        devices = [tensor.device for tensor in (*call.reads, *call.writes)] + [device]
        indexes = {d.index for d in devices if isinstance(d, torch.device) and d.type == "cuda"}
        indexes = (indexes - {None}) or {torch.cuda.current_device()}
        generators += [torch.cuda.default_generators[index] for index in sorted(indexes)]
    return generators


def tensors_in(value: Any) -> Iterator[TorchTensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, int):
                yield from tensors_in(item)


def as_text(value: Any) -> str:
    """Text that is equal for equal values, and so never holds an address."""
    if type(value) is list and _NUMBERS.issuperset(map(type, value)):
        text = repr(value)
    elif isinstance(value, (list, tuple)):
        text = f"[{', '.join(map(as_text, value))}]"
    elif value is None or isinstance(value, _SPELLED_OUT):
        text = repr(value)
    else:
        text = type(value).__name__
    if len(text) > _LONGEST_ARGUMENT:
        return f"{text[:_LONGEST_ARGUMENT]}... {digest_of_text(text):x}"
    return text
