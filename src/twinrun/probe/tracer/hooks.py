"""Attaching the tracer: to each thread, and to the ways in which values bypass the dispatcher."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch

from ..imports import when_imported
from ..process import at_exit
from .calls import OpCall, opaque_call, tensors_in
from .digests import TorchTensor
from .mode import Tracing, uncompiled
from .recorder import Recorder


def attach(recorder: Recorder) -> None:
    if threading.current_thread() is not threading.main_thread():
        recorder.writer.once("gap", "the main thread, because another thread imported torch")
    mode = Tracing(recorder)
    mode.start()
    os.register_at_fork(after_in_child=recorder.begin)
    at_exit(partial(_finish, recorder))
    mode.follow_threads()
    _watch_exits(mode)
    watchers = {
        "safetensors.torch": _watch_safetensors,
        "torch._inductor.codecache": _watch_compiled_regions,  # Before torch 2.6.
        "torch._inductor.output_code": _watch_compiled_regions,
        "triton.runtime.jit": _watch_triton,
        "triton.runtime.autotuner": _watch_autotuner,
        "torch.utils.data.dataloader": _watch_loaders,
    }
    for name, watch in watchers.items():
        when_imported(name, partial(recorder.attempt, watch, mode))


def _finish(recorder: Recorder) -> None:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    if counters and counters["stats"]["unique_graphs"]:
        recorder.writer.add("compiled")
    recorder.writer.close()


def _before(mode: Tracing, owner: Any, name: str, note: Callable[..., None]) -> None:
    """Have `note` called with the arguments of `owner.name`, before it runs."""
    original = getattr(owner, name)

    @wraps(original)
    @uncompiled
    def noted(*args: Any, **kwargs: Any) -> Any:
        if mode.is_on():
            with mode.set_aside():
                mode.recorder.attempt(partial(note, *args, **kwargs))
        return original(*args, **kwargs)

    setattr(owner, name, noted)


def _watch_exits(mode: Tracing) -> None:
    recorder = mode.recorder

    def leaves(op: str, kind: str, *, shared: bool = False) -> Callable[..., None]:
        def note(tensor: TorchTensor, *_: Any, **__: Any) -> None:
            recorder.leave(tensor, op, kind)
            if shared:
                recorder.memory.expose(tensor, lasting=True)

        return note

    def lent(tensor: TorchTensor) -> None:
        recorder.memory.expose(tensor, lasting=False)

    def replayed(_: Any) -> None:
        recorder.writer.once("gap", "CUDA graphs replayed outside torch.compile")
        recorder.memory.forget_weights()

    _before(mode, torch.Tensor, "__reduce_ex__", leaves("torch.save", "save"))
    _before(mode, torch.Tensor, "tolist", leaves("Tensor.tolist", "exit"))
    _before(mode, torch.Tensor, "__repr__", leaves("printing", "exit"))
    _before(mode, torch.Tensor, "numpy", leaves("Tensor.numpy", "exit", shared=True))
    _before(mode, torch.Tensor, "__dlpack__", leaves("Tensor.__dlpack__", "exit", shared=True))
    _before(mode, torch.Tensor, "data_ptr", lent)
    _before(mode, torch.cuda.CUDAGraph, "replay", replayed)


def _watch_safetensors(mode: Tracing, module: Any) -> None:
    def saved(tensors: dict[str, TorchTensor], *_: Any, **__: Any) -> None:
        for tensor in tensors.values():
            mode.recorder.leave(tensor, "safetensors.save", "save")

    for name in ("save", "save_file"):
        _before(mode, module, name, saved)


def _as_one_step(mode: Tracing, owner: Any, name: str, describe: Callable[..., OpCall]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    @uncompiled
    def stepped(*args: Any, **kwargs: Any) -> Any:
        if not mode.is_on():
            return original(*args, **kwargs)
        with mode.set_aside():
            call = partial(describe, *args, **kwargs)
            return mode.recorder.run(call, original, args, kwargs)

    setattr(owner, name, stepped)


def _watch_compiled_regions(mode: Tracing, module: Any) -> None:
    """Inductor's forward and backward graphs both run through this one method."""

    def describe(graph: Any, inputs: list[Any]) -> OpCall:
        call = opaque_call("compiled region", "compiled", inputs, {})
        call.writes = [inputs[place] for place in sorted(graph.mutated_input_idxs)]
        return call

    graph = getattr(module, "CompiledFxGraph", None)
    if graph and graph.__module__ == module.__name__:
        _as_one_step(mode, graph, "__call__", describe)


def _triton_call(kernel: Any, *args: Any, **kwargs: Any) -> OpCall:
    while hasattr(kernel, "fn"):  # Each decorator wraps the next.
        kernel = kernel.fn
    call = opaque_call(f"triton.{kernel.__name__}", "kernel", args, kwargs)
    call.undeclared = True
    return call


def _watch_triton(mode: Tracing, module: Any) -> None:
    _as_one_step(mode, module.JITFunction, "run", _triton_call)


def _watch_autotuner(mode: Tracing, module: Any) -> None:
    """Its trial runs are no steps: their number varies, and hashing would spoil their timing."""

    def describe(tuner: Any, *args: Any, **kwargs: Any) -> OpCall:
        call = _triton_call(tuner, *args, **kwargs)
        call.tuner = tuner
        return call

    _as_one_step(mode, module.Autotuner, "run", describe)


def _watch_loaders(mode: Tracing, module: Any) -> None:
    """With `in_order=False`, each batch is a step, placed where the DataLoader was made."""
    recorder, iterator = mode.recorder, module._MultiProcessingDataLoaderIter
    receive = iterator._get_data

    def made(loader: Any, *_: Any, in_order: bool = True, **__: Any) -> None:
        if not in_order:
            recorder.loaders[loader] = recorder.sites.here("DataLoader", "loader")

    def started(batches: Any, loader: Any) -> None:
        if recorder.loaders and loader in recorder.loaders:
            recorder.loaders[batches] = recorder.loaders[loader]

    @wraps(receive)
    def received(batches: Any) -> Any:
        number, batch = receive(batches)
        if (site := recorder.loaders.get(batches)) and mode.is_on():
            tensors = list(tensors_in(torch.utils._pytree.tree_leaves(batch)))
            with mode.set_aside():
                recorder.attempt(recorder.hand_over, site, tensors, number)
        return number, batch

    _before(mode, module.DataLoader, "__init__", made)
    _before(mode, iterator, "__init__", started)
    iterator._get_data = received
