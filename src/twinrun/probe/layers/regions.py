"""Looking inside a compiled region, without changing how it is compiled.

The graph that dynamo captured runs once eagerly, on copies of its inputs, which puts its ops,
modules and lines on the tape. Then the compiled code runs. Each buffer that it holds takes the
place of the eager tensor that it matches. The other tensors were fused away, and stay hidden.
"""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ..tracer.calls import tensors_in
from ..tracer.digests import TorchTensor
from .mode import TapeMode
from .stack import is_inductor_code
from .storages import is_readable
from .tape import TapeTensor
from .taping import Taping

_SKETCH = 2048
_FARTHEST = 0.5


def watch_compiler(output_graph: Any) -> None:
    """Regions that are compiled from now on show themselves to a recording, if one is running."""
    compile_graph = output_graph.OutputGraph.call_user_compiler

    def call_user_compiler(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        eager = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))  # Backends edit theirs.
        compiled = compile_graph(self, graph, *args, **kwargs)

        def region(*inputs: Any) -> Any:
            mode = TapeMode.active()
            if mode is None or mode.thread.watcher:
                return compiled(*inputs)
            return _run_region(mode, eager, compiled, inputs)

        return region

    output_graph.OutputGraph.call_user_compiler = call_user_compiler


def _run_region(mode: TapeMode, eager: Any, compiled: Callable[..., Any], inputs: Any) -> Any:
    mode.waiting = False
    region = _Region(mode.taping)
    mode.taping.attempt(region.run_eagerly, eager, inputs, sys._getframe())
    mode.thread.watcher = region.see
    try:
        result = compiled(*inputs)
    finally:
        mode.thread.watcher = None
    with torch._C._DisableTorchDispatch():
        mode.taping.attempt(region.finish, result)
    return result


class _Region:
    def __init__(self, taping: Taping) -> None:
        self._taping = taping
        self._made = range(0)
        """The numbers of the tensors that the eager run made."""
        self._results: list[tuple[int, TorchTensor]] = []
        self._changed: list[tuple[int, TorchTensor]] = []
        """The inputs that the region writes to."""
        self._sketches: dict[tuple[Any, int], dict[int, TorchTensor]] = defaultdict(dict)
        self._matches: dict[int, tuple[float, TapeTensor]] = {}

    def run_eagerly(self, eager: Any, inputs: Any, frame: FrameType) -> None:
        taping = self._taping
        position, given, copies = taping.names.position(frame), list(inputs), []
        with torch._C._DisableTorchDispatch():
            for place, tensor in enumerate(inputs):
                if isinstance(tensor, torch.Tensor) and is_readable(tensor):
                    number = taping.read(tensor, position)
                    if not isinstance(tensor, torch.nn.Parameter):
                        given[place] = tensor.clone()
                        taping.storages.bind(given[place], number)
                        copies.append((tensor, given[place]))
        first, taping.on_result = len(taping.tape.tensors), self._expect
        try:
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            with torch.random.fork_rng(gpus):
                results = eager(*given)
        finally:
            taping.on_result = None
        with torch._C._DisableTorchDispatch():
            self._results = [(taping.read(each, position), each) for each in _readable(results)]
            for tensor, copied in copies:
                if taping.storages.state(copied).writes:
                    taping.storages.before_write(tensor)
                    self._changed.append((taping.read(copied, position), tensor))
        self._made = range(first, len(taping.tape.tensors))

    def _expect(self, number: int, tensor: TorchTensor) -> None:
        if _can_match(tensor):
            self._sketches[tensor.dtype, tensor.numel()][number] = _sketch(tensor)

    def see(self, result: Any, frame: FrameType | None) -> None:
        """Between fused kernels, Inductor's code calls ops, and its variables hold its buffers."""
        while frame and not is_inductor_code(frame):
            frame = frame.f_back
        buffers = [v for name, v in frame.f_locals.items() if name[:3] == "buf"] if frame else []
        for tensor in {id(each): each for each in _readable([result, buffers])}.values():
            self._match(tensor)

    def _match(self, tensor: TorchTensor) -> None:
        sketches = self._sketches.get((tensor.dtype, tensor.numel()))
        if not sketches:
            return
        distances = _distances(torch.stack(list(sketches.values())), _sketch(tensor))
        distance, number = min(zip(distances, sketches))
        rivals = [each for d, each in zip(distances, sketches) if distance < d < 2 * distance]
        if distance < self._matches.get(number, (_FARTHEST,))[0] and not rivals:
            shape = self._taping.tape.tensors[number].shape
            self._matches[number] = distance, self._taping.storages.stored(tensor.reshape(shape))

    def finish(self, result: Any) -> None:
        tape, storages = self._taping.tape, self._taping.storages
        results = list(zip(self._results, _readable(result)))
        drift = 0.0
        for (_, eager), real in results:
            if _can_match(real) and real.shape == eager.shape:
                self._match(real)
                drift = max(drift, *_distances(_sketch(eager)[None], _sketch(real)))
        for number in self._made:
            tape.tensors[number].hidden = tape.tensors[number].origin == "op"
        # A buffer may hold a step that the code never names, such as a product before its bias.
        # A true match is no further off than rounding, or than the region's results are.
        for number, (distance, stored) in self._matches.items():
            if distance <= max(8 * drift, 4 * torch.finfo(getattr(torch, stored.dtype)).eps):
                tape.tensors[number] = stored
        for number, real in [*((n, real) for (n, _), real in results), *self._changed]:
            if number in self._made:
                tape.tensors[number] = storages.stored(real)
            storages.bind(real, number)
        for number, real in self._changed:
            storages.wrote(real, number)
        if not self._matches and self._sketches:
            tape.unseen.append("A compiled region shows none of its buffers, and is one layer.")


def _readable(nest: Any) -> list[TorchTensor]:
    return [tensor for tensor in tensors_in(nest) if is_readable(tensor)]


def _can_match(tensor: TorchTensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.numel())


def _sketch(tensor: TorchTensor) -> TorchTensor:
    """Some of its values. asinh keeps one huge channel from drowning the rest."""
    flat = tensor.detach().reshape(-1)
    return flat[:: len(flat) // _SKETCH | 1].cpu().double().nan_to_num().asinh()


def _distances(known: TorchTensor, sketch: TorchTensor) -> list[float]:
    relative = (known - sketch).norm(dim=1) / known.norm(dim=1).clamp_min(1e-300)
    return list(relative.tolist())
