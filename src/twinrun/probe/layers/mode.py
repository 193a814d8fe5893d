"""The dispatch mode, through which torch shows each op to a recording."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..tracer.calls import opaque_call
from ..tracer.digests import is_plain_type
from ..tracer.keys import restore_autocasts, restore_conjugation
from ..tracer.mode import ProbeMode, uncompiled
from .replay import schema_of
from .stack import module_calls
from .taping import Taping


class _Watching(threading.local):
    watcher: Callable[[Any, FrameType], None] | None = None
    """Takes each result in the tape's place, while compiled code runs."""


class TapeMode(ProbeMode):
    def __init__(self, taping: Taping, *, waiting: bool) -> None:
        """While `waiting`, it lets ops pass until a module is called."""
        super().__init__()
        self.taping, self.waiting = taping, waiting
        self.thread = _Watching()

    @classmethod
    def active(cls) -> TapeMode | None:
        depth = torch._C._len_torch_dispatch_stack()
        modes = (torch._C._get_dispatch_stack_at(place) for place in range(depth))
        return next((mode for mode in modes if isinstance(mode, cls) and mode.is_on()), None)

    def stop(self) -> None:
        if hasattr(TorchDispatchMode, "ignore_compile_internals"):
            self.__exit__(None, None, None)
        else:
            torch._C._pop_torch_dispatch_stack(None)

    def is_on(self) -> bool:
        return not self.taping.tape.stopped and self.can_read()

    @uncompiled
    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if types and not all(map(is_plain_type, types)):
            return NotImplemented  # The wrapper runs first, and we see the plain ops that it makes.
        schema = schema_of(operator) if isinstance(operator, torch._ops.OpOverload) else None
        restore_conjugation()
        if schema and schema.autocasts:
            restore_autocasts(schema.autocasts)
        frame = sys._getframe().f_back
        if frame is None or not self.is_on() or (self.waiting and not module_calls(frame)):
            return operator(*args, **kwargs)
        self.waiting = False
        if watcher := self.thread.watcher:
            result = operator(*args, **kwargs)
            self.taping.attempt(watcher, result, frame)
            return result
        if schema:
            return self.taping.run(operator, schema.call(args, kwargs), args, kwargs, frame)
        if operator.name() == "cond":
            condition, if_true, if_false, operands = args
            with self:
                return (if_true if condition else if_false)(*operands)
        call = opaque_call(f"higher_order.{operator.name()}", "kernel", args, kwargs)
        return self.taping.run(operator, call, args, kwargs, frame)
