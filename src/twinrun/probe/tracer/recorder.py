"""Runs one call and records it as a step. A failure to record never reaches the script."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .calls import OpCall, as_text, tensors_in
from .collectives import Collectives, inner_collective, is_distributed, sequence_numbers
from .digests import TorchTensor, is_plain, is_strided, number_digest, tensor_digest
from .memory import NO_WRITER, OperandFields, Storages, owner_of
from .saving import OpSaver
from .sites import KnownSite, Sites
from .writer import Writer

_NO_LAYOUT = -1
_Operator = torch._ops.OpOverload  # Calling its `_op` spares a Python frame.


class Recorder:
    def __init__(self, folder: str, save: dict[str, Any] | None) -> None:
        self._folder = folder
        self._save = save
        self.begin(forked=False)

    def begin(self, *, forked: bool = True) -> None:
        """Start a new file. To a fork, the tensors that it inherits come from outside."""
        self.writer = Writer(self._folder, forked=forked)
        self.sites = Sites(self.writer)
        self.memory = Storages(self.writer, self.sites)
        self.collectives = Collectives()
        self.loaders: WeakKeyDictionary[Any, KnownSite] = WeakKeyDictionary()
        """Where each DataLoader with `in_order=False` was made, by loader and by iterator."""
        self._saver = OpSaver(self._save, self.writer.path) if self._save else None

    def attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                return action(*args)
        except Exception as error:
            self.writer.once("failure", f"{type(error).__name__}: {error}"[:200])
            return None

    def run(
        self,
        describe: Callable[[], OpCall],
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        caller: FrameType | None = None,
    ) -> Any:
        """Call `function`. The tracer's own mode must be off."""
        begun = self.attempt(self._before, describe, function, args, kwargs, caller)
        result = (function._op if type(function) is _Operator else function)(*args, **kwargs)
        if begun:
            self.attempt(self._after, result, *begun)
        return result

    def leave(self, tensor: TorchTensor, op: str, kind: str) -> None:
        """The values go where no step follows: to a file, to NumPy or to Python."""
        if is_plain(tensor):
            digest, layout, *_ = read = self.memory.read(tensor)
            if not (tensor.is_cpu and is_strided(tensor) and tensor.is_contiguous()):
                digest = tensor_digest(tensor, on_host=True)
            left = (digest, layout, 0, *NO_WRITER)
            self.writer.step(self.sites.here(op, kind).number, [read], [left])
            if kind == "save":
                self.writer.flush()

    def hand_over(self, site: KnownSite, tensors: list[TorchTensor], batch: int) -> None:
        """A loader passes on the batch of this number, out of turn or not."""
        inputs = list(map(self.memory.read, tensors))
        outputs = list(map(self.memory.written, tensors))
        step = self.writer.step(site.number, inputs, outputs, {"batch": str(batch)})
        self.memory.set_writer(tensors, step)

    def _before(
        self,
        describe: Callable[[], OpCall],
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        caller: FrameType | None,
    ) -> tuple[Any, ...]:
        call = describe()
        if call.kind in ("kernel", "compiled") and is_distributed():
            call.sequence_numbers = sequence_numbers()
        # Workers that a script spawns learn their rank late.
        if call.kind == "collective" or call.sequence_numbers:
            self.writer.once("rank", torch.distributed.get_rank())
        if call.kind == "view" or call.may_alias:
            return call, None, [], [], None
        site = self.sites.here(call.op, call.kind, caller)
        inputs = list(map(self.memory.read, call.reads))
        for tensor in call.writes:
            self.memory.before_write(tensor)
        for tensor in call.reads if call.kind == "kernel" else ():
            self.memory.read_next_time(tensor)
        saving = self._saver and self._saver.begin(site, function, args, kwargs)
        return call, site, inputs, list(map(_state, call.generators)), saving

    def _after(
        self,
        result: Any,
        call: OpCall,
        site: KnownSite | None,
        inputs: list[OperandFields],
        states: list[tuple[int, int | None]],
        saving: Callable[[list[TorchTensor]], None] | None,
    ) -> None:
        if call.arguments.get("non_blocking") == "True":
            _await_copies(call.reads)
        only_returns = call.kind == "op" and not (call.writes or states or saving)
        if site and only_returns and (new := self.memory.created(result, computed=bool(inputs))):
            step = self.writer.step(site.number, inputs, new[0], call.arguments)
            for slot, storage in enumerate(new[1]):
                storage.writer = step, slot
            self.sites.claim_node(site)
            return
        outputs = [] if call.kind == "view" else self._outputs(call, result, inputs)
        if site is None:
            if not outputs or call.op == "aten.set_":
                self._view(call, result)
                return
            # Such as `reshape` or `to` when it had to copy.
            site = self.sites.here(call.op, call.kind)
            inputs = [self.memory.read(tensor) for tensor in call.reads]
        blank, pending = call.kind == "empty", call.kind == "collective"
        written = [self.memory.written(t, blank=blank, pending=pending) for t in outputs]
        if isinstance(result, (int, float, complex)):
            written.append((number_digest(result), _NO_LAYOUT, 0, *NO_WRITER))
            call.detail["number"] = as_text(result)
        _note_effects(call, states)
        step = self.writer.step(site.number, inputs, written, call.arguments, call.detail or None)
        self.memory.set_writer(outputs, step)
        self.sites.claim_node(site)
        if saving:
            saving(outputs)

    def _outputs(self, call: OpCall, result: Any, inputs: list[OperandFields]) -> list[TorchTensor]:
        """The tensors whose values the call set. A view of an argument is not among them."""
        given = [*call.writes, *call.reads]
        if call.kind == "compiled":  # It may reuse an input's memory for a result.
            given = [*call.writes, *filter(self.memory.is_weight, call.reads)]
        owners = {id(owner): owner for owner in map(owner_of, given)}
        fresh = [tensor for tensor in tensors_in(result) if id(owner_of(tensor)) not in owners]
        if call.kind == "collective" and call.op.startswith("c10d."):
            fresh = []
        changed = zip(call.reads, inputs) if call.undeclared else ()
        return [
            *fresh,
            *call.writes,
            *(tensor for tensor, read in changed if self.memory.has_changed(tensor, read)),
        ]

    def _view(self, call: OpCall, result: Any) -> None:
        """A view's values are not read here: the step that uses it reads them."""
        viewed = [result] if call.op == "aten.set_" else call.reads[:1]
        entering = call.op if call.op in ("aten.set_", "aten.lift_fresh") else None
        inputs = [self.memory.mention(tensor, entering) for tensor in viewed]
        site = self.sites.here(call.op, "view")
        self.writer.step(site.number, inputs, [], call.arguments)
        self.sites.claim_node(site)


def _note_effects(call: OpCall, states: list[tuple[int, int | None]]) -> None:
    """Add to the step's detail what only shows after the call."""
    for generator, (seed, state) in zip(call.generators, states):
        if _state(generator)[1] != state:
            call.detail.update(seed=seed, state=state)
    if call.sequence_numbers:
        call.detail.update(inner_collective(call.sequence_numbers))
    if call.tuner is not None:
        call.detail["config"] = {
            k: as_text(v) for k, v in call.tuner.best_config.all_kwargs().items()
        }


def _await_copies(sources: list[TorchTensor]) -> None:
    """A copy to the host that is hashed before it lands would look like a race."""
    for device in {tensor.device for tensor in sources if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()


def _state(generator: Any) -> tuple[int, int | None]:
    return generator.initial_seed(), tensor_digest(generator.get_state())
