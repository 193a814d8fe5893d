"""The dispatch mode, through which torch shows the tracer each operation."""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
import torch._guards
from torch.utils._python_dispatch import TorchDispatchMode

from . import collectives
from .calls import OpCall, OpSchema, opaque_call
from .digests import is_plain_type, is_strided
from .keys import restore_autocasts, restore_conjugation
from .recorder import Recorder

F = TypeVar("F")

_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
_get_dispatch_mode = torch._C._get_dispatch_mode
_compilation = torch._guards.TracingContext.try_get
_FRAMES = torch._C._dynamo.eval_frame
_CAN_SKIP_FRAMES = hasattr(_FRAMES, "set_code_exec_strategy")


def uncompiled(function: F) -> F:
    """Keep dynamo out of a function and all that it calls, without the cost of importing it."""
    if not _CAN_SKIP_FRAMES:
        disabled: F = torch._disable_dynamo(function)
        return disabled
    skip = _FRAMES._FrameAction.SKIP
    code = function.__code__  # type: ignore[attr-defined]
    _FRAMES.set_code_exec_strategy(code, _FRAMES._FrameExecStrategy(skip, skip))
    return function


class ProbeMode(TorchDispatchMode):  # type: ignore[misc]
    """A mode that stays on for the rest of the process, and leaves torch.compile working."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would silently run eagerly."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def start(self) -> None:
        if hasattr(TorchDispatchMode, "ignore_compile_internals"):
            self.__enter__()
        else:  # Before torch 2.9, entering a mode sets a flag that makes torch.compile eager.
            torch._C._push_on_torch_dispatch_stack(self)

    def follow_threads(self) -> None:
        """Each thread has a stack of modes of its own."""
        start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

        def followed(thread: threading.Thread) -> None:
            torch._C._push_on_torch_dispatch_stack(self)
            try:
                start_thread(thread)
            finally:
                self._leave()

        threading.Thread._bootstrap_inner = followed  # type: ignore[attr-defined]
        atexit.register(self._leave)

    def can_read(self) -> bool:
        """Not while torch is compiling, nor during a capture, when kernels do not run."""
        if _get_dispatch_mode(_FAKE_MODE) or _compilation():
            return False
        return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())

    def _leave(self) -> None:
        """A mode left on a thread's stack would be freed after the interpreter has let go of it."""
        if torch._C._len_torch_dispatch_stack() == 1 and torch._C._get_dispatch_stack_at(0) is self:
            torch._C._pop_torch_dispatch_stack(None)


class Tracing(ProbeMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._signatures: dict[int, OpSchema] = {}
        """By id, since an operator's hash is computed in Python."""

    @uncompiled
    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if types and not all(map(is_plain_type, types)):
            return NotImplemented  # The wrapper runs first, and we see the plain ops that it makes.
        recorder = self.recorder
        signature = self._signatures.get(id(operator))
        if signature is None and isinstance(operator, torch._ops.OpOverload):
            signature = self._signatures[id(operator)] = OpSchema(operator)
        if signature and signature.only_rearranges and is_strided(args[0]):
            if type(args[0]) is not torch.Tensor and isinstance(args[0], torch.nn.Parameter):
                recorder.attempt(recorder.memory.note_weight, args[0])
            elif args[0].requires_grad and not torch.is_grad_enabled():
                # It may be all that an autograd.Function's forward does.
                recorder.attempt(recorder.sites.claim_node_for_view, signature.op)
            return operator._op(*args, **kwargs)
        restore_conjugation()
        if signature and signature.autocasts:
            restore_autocasts(signature.autocasts)
        caller = sys._getframe().f_back
        # A process group's own threads inherit the mode. Their copies belong to the collective.
        foreign = caller is None and torch._C._current_graph_task_id() == -1
        if foreign or not self.can_read():
            return operator(*args, **kwargs)
        describe = partial(self._call, operator, signature, args, kwargs)
        return recorder.run(describe, operator, args, kwargs, caller)

    def is_on(self) -> bool:
        """Off inside a step, and wherever torch has set the modes aside, as when printing."""
        depth = torch._C._len_torch_dispatch_stack()
        on = any(torch._C._get_dispatch_stack_at(place) is self for place in range(depth))
        return on and self.can_read()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Take this mode off the thread's stack, leaving the script's own modes in force."""
        above = []
        while (mode := torch._C._pop_torch_dispatch_stack(None)) is not self:
            above.append(mode)
        for mode in reversed(above):
            torch._C._push_on_torch_dispatch_stack(mode)
        try:
            yield
        finally:
            for _ in above:
                torch._C._pop_torch_dispatch_stack(None)
            for mode in (self, *reversed(above)):
                torch._C._push_on_torch_dispatch_stack(mode)

    def _call(
        self, operator: Any, signature: OpSchema | None, args: Any, kwargs: dict[str, Any]
    ) -> OpCall:
        if signature is None:
            call = opaque_call(f"higher_order.{operator.name()}", "kernel", args, kwargs)
            call.undeclared = True
            return call
        if signature.is_collective and collectives.is_distributed():
            return self.recorder.collectives.call(signature, signature.bind(args, kwargs))
        return signature.call(args, kwargs)
