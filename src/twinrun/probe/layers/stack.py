"""The module and source line of an op, read from Python's stack: hooks would break compiling."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten

from ..tracer.digests import TorchTensor
from ..tracer.sites import HIDDEN, role_of
from .storages import Geometry, identity, is_readable

_MODULE_CALL_CODE = torch.nn.Module._call_impl.__code__
_TRACEBACK_LINE = re.compile(r'File "(.+?)", line (\d+)')
# What dynamo's spelling of a path adds: `getattr(L['self']._modules['a'][slice(...)], '0')`.
_PATH_NOISE = re.compile(r"[LG]\['\w+'\]|slice\(.*?\)|\b(?:getattr|_modules|_orig_mod)\b")


class ModuleCall(NamedTuple):
    module: Any
    frame: FrameType


class OpPosition(NamedTuple):
    module: str | None
    """Its path from the outermost module, for which it is the class."""
    node: str | None
    file: str | None
    line: int | None
    calls: list[ModuleCall]
    """Innermost first."""


def module_calls(frame: FrameType | None, boundary: FrameType | None = None) -> list[ModuleCall]:
    calls = []
    while frame is not None and frame is not boundary:
        if frame.f_code is _MODULE_CALL_CODE or frame.f_code.co_name == "forward":
            owner = frame.f_locals.get("self")
            if isinstance(owner, torch.nn.Module):
                calls.append(ModuleCall(owner, frame))
        frame = frame.f_back
    return calls


def is_inductor_code(frame: FrameType) -> bool:
    """Every file that Inductor writes opens by defining this name."""
    return "reinterpret_tensor" in frame.f_globals


def argument_name(tensor: TorchTensor, calls: list[ModuleCall]) -> str | None:
    """If the outermost module was called with this tensor, the name that it came under."""
    root, wanted = _unwrapped(calls[-1].module), identity(tensor)
    for module, frame in calls:
        if _unwrapped(module) is not root:
            continue
        code, given = frame.f_code, frame.f_locals
        if code is _MODULE_CALL_CODE:
            given = {"input": given.get("args"), **given.get("kwargs", {})}
        else:
            given = {name: given.get(name) for name in code.co_varnames[: code.co_argcount]}
        for name, value in given.items():
            for each in tree_flatten(value)[0]:
                readable = isinstance(each, torch.Tensor) and is_readable(each)
                if readable and identity(each) == wanted:
                    return str(name)
    return None


class ModuleNames:
    def __init__(self, boundary: FrameType | None, on_weight: Callable[[TorchTensor], None]):
        """Frames from `boundary` outwards are twinrun's caller's, and not the model's."""
        self._boundary, self._on_weight = boundary, on_weight
        self._paths: dict[Any, dict[int, str]] = {}
        self._nodes: dict[Any, list[Any]] = {}
        self.weights: dict[tuple[int, Geometry], str] = {}

    def position(self, frame: FrameType | None) -> OpPosition:
        calls = module_calls(frame, self._boundary)
        node: Any = self._running_node(calls[0]) if calls else None
        file, line = _line_of_node(node) or self._nearest_line(frame) or (None, None)
        scopes = list((node.meta.get("nn_module_stack") or {}).values()) if node else []
        module = self._path(calls)
        if scopes:
            module = _plain_path(f"{module}.{scopes[-1][0]}")
        if calls and not module:
            root = _unwrapped(calls[-1].module)
            traced = isinstance(root, torch.fx.GraphModule)
            kind = (scopes[0][1] if scopes else "") if traced else type(root)
            module = str(getattr(kind, "__name__", kind)).rpartition(".")[2]
        # An exported program's nodes have names that its ONNX export keeps.
        exported = node is not None and "example_value" not in node.meta and "val" in node.meta
        name = node.name if exported else None
        return OpPosition(module or None, name, file, line, calls)

    def _path(self, calls: list[ModuleCall]) -> str:
        if not calls:
            return ""
        root = calls[-1].module
        if root not in self._paths:
            self._paths[root] = {id(each): _plain_path(name) for name, each in root.named_modules()}
            for name, weight in (*root.named_parameters(), *root.named_buffers()):
                if is_readable(weight) and identity(weight) not in self.weights:
                    self.weights[identity(weight)] = _plain_path(name)
                    self._on_weight(weight)
        paths = self._paths[root]
        # The branches and blocks of a graph are modules too, but their nodes hold whole paths.
        owners = [id(m) for m, _ in calls if not isinstance(m, torch.fx.GraphModule)]
        return next((paths[owner] for owner in owners if owner in paths), "")

    def _running_node(self, call: ModuleCall) -> Any:
        module, frame = call
        lines = vars(module).get("_lineno_map")
        if not lines or frame.f_code is _MODULE_CALL_CODE:
            return None
        if module not in self._nodes:
            self._nodes[module] = list(module.graph.nodes)
        index = lines.get(frame.f_lineno - frame.f_code.co_firstlineno)
        return None if index is None else self._nodes[module][index]

    def _nearest_line(self, frame: FrameType | None) -> tuple[str, int] | None:
        while frame is not None and frame is not self._boundary:
            if file := _model_source(frame.f_code.co_filename):
                return file, frame.f_lineno
            frame = frame.f_back
        return None


def _unwrapped(module: Any) -> Any:
    return dict(module._modules.items()).get("_orig_mod", module)  # TorchScript's is no dict.


@cache
def _plain_path(path: str) -> str:
    return ".".join(re.findall(r"[\w-]+", _PATH_NOISE.sub("", path)))


def _line_of_node(node: Any) -> tuple[str, int] | None:
    lines = _TRACEBACK_LINE.findall(node.meta.get("stack_trace") or "") if node else []
    found = [(file, int(line)) for name, line in lines if (file := _model_source(name))]
    return found[-1] if found else None


@cache
def _model_source(file: str) -> str | None:
    """A library's file counts, since that is where a model from transformers or timm is written."""
    ours = os.path.join("twinrun", "runners", "") in file
    if ours or role_of(file) == HIDDEN or f"-packages{os.sep}torch{os.sep}" in file:
        return None
    return file if file.startswith("<") else os.path.abspath(file)
