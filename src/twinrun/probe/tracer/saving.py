"""Saving the operands of one step, in a form that `torch.load` reads with `weights_only`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from ..process import rank_and_world_size
from .digests import TorchTensor, is_strided
from .sites import KnownSite
from .writer import OPERANDS_SUFFIX

VERSION = 1


class OpSaver:
    """`wanted` holds a site's `key`, how many runs of it to `skip`, and the `rank` or None."""

    def __init__(self, wanted: dict[str, Any], trace_path: str) -> None:
        self._wanted = wanted
        self._path = os.path.splitext(trace_path)[0] + OPERANDS_SUFFIX
        self._runs = 0

    def begin(
        self, site: KnownSite, function: Any, args: Any, kwargs: dict[str, Any]
    ) -> Callable[[list[TorchTensor]], None] | None:
        """If this is the step, copy its inputs now, and give the function that saves them."""
        if site.key != self._wanted["key"]:
            return None
        self._runs += 1
        rank, _ = rank_and_world_size()
        if self._runs != self._wanted["skip"] + 1 or rank not in (None, self._wanted["rank"]):
            return None
        operands = {
            "version": VERSION,
            "op": str(function) if isinstance(function, torch._ops.OpOverload) else None,
            "args": _storable(args),
            "kwargs": {name: _storable(value) for name, value in kwargs.items()},
            "threads": torch.get_num_threads(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
        }

        def finish(outputs: list[TorchTensor]) -> None:
            torch.save({**operands, "outputs": _storable(outputs)}, self._path + ".tmp")
            os.replace(self._path + ".tmp", self._path)

        return finish


def _storable(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _copy(value.detach())
    if isinstance(value, (list, tuple)):
        return [_storable(item) for item in value]
    if isinstance(value, (torch.memory_format, torch.layout)):
        return {"torch": str(value).removeprefix("torch.")}
    plain = (bool, int, float, complex, str, torch.dtype, torch.device)
    return value if isinstance(value, plain) else None


def _copy(tensor: TorchTensor) -> TorchTensor:
    """With the same strides, since they choose the kernel."""
    if not is_strided(tensor) or tensor.is_quantized or tensor.numel() == 0:
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
