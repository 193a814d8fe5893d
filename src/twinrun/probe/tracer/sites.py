"""Where an operation runs: the user's line, the library's line and the module."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from .hashing import digest_of_text
from .writer import Writer

_USER, _LIBRARY, _HIDDEN = range(3)
_MOST_FORWARD_SITES = 500_000
_FRAMEWORK = (os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__)))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MODULE_CALL_CODE = torch.nn.Module._call_impl.__code__

_next_node_number = torch._C._autograd._get_sequence_nr
_running_node = torch._C._current_autograd_node


class Site(NamedTuple):
    number: int
    key: int
    """The same in every launch for the same op, module and stack of the user's lines."""
    module: tuple[str, str] | None
    thread: int


class _Roles(dict[str, int]):
    def __missing__(self, file: str) -> int:
        return self.setdefault(file, _role_of(file))


def _role_of(file: str) -> int:
    if file.startswith(tuple(folder + os.sep for folder in _FRAMEWORK)):
        return _HIDDEN
    if f"{os.sep}site-packages{os.sep}" in file or f"{os.sep}dist-packages{os.sep}" in file:
        return _LIBRARY
    generated = file.startswith("<") and file not in ("<string>", "<stdin>")
    return _HIDDEN if generated or file.startswith(_STANDARD_LIBRARY + os.sep) else _USER


class Sites:
    """Reads the Python stack, since module hooks would break compiled graphs."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._roles = _Roles()
        self._codes: list[CodeType] = []
        self._sites: dict[tuple[Any, ...], Site] = {}
        self._names: dict[int, dict[int, tuple[str, Any]]] = {}
        self._forward: dict[int, Site] = {}
        self._last_node = threading.local()

    def here(self, op: str, kind: str) -> Site:
        node = _running_node()
        forward = None if node is None else self._forward.get(node._sequence_nr())
        frames, calls = self._stack(sys._getframe(2))
        if not frames and forward:
            # An accelerator's backward pass has threads of its own; the caller waits meanwhile.
            frames, _ = self._stack(sys._current_frames().get(forward.thread))
        module = self._module(calls) if calls else forward and forward.module
        place = (op, kind, module, forward, *[(id(f.f_code), f.f_lasti) for f in frames])
        site = self._sites.get(place)
        if site is None:
            self._codes += [frame.f_code for frame in frames]  # So that no id is used again.
            site = self._sites[place] = self._declare(op, kind, frames, module, forward)
        return site

    def claim_node(self, site: Site) -> None:
        """Autograd makes an op's node just before the op, so a new number belongs to this one."""
        number = _next_node_number() - 1
        if number != getattr(self._last_node, "number", -1):
            self._last_node.number = number
            self._forward[number] = site
            if len(self._forward) > _MOST_FORWARD_SITES:
                self._forward = dict(list(self._forward.items())[_MOST_FORWARD_SITES // 2 :])

    def _stack(self, frame: FrameType | None) -> tuple[list[FrameType], list[FrameType]]:
        """The user's frames after the nearest library's, and the module calls: innermost first."""
        frames: list[FrameType] = []
        calls, roles = [], self._roles
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL_CODE:
                calls.append(frame)
            else:
                role = roles[code.co_filename]
                if role == _USER or (role == _LIBRARY and not frames):
                    frames.append(frame)
            frame = frame.f_back
        return frames, calls

    def _module(self, calls: list[FrameType]) -> tuple[str, str]:
        """The innermost module's path from the outermost one that holds it, and its class."""
        module = calls[0].f_locals["self"]
        kind = type(module).__name__
        for call in calls[:0:-1]:
            path = self._path(call.f_locals["self"], module)
            if path:
                return path, kind
        return kind, kind

    def _path(self, root: Any, module: Any) -> str:
        names = self._names.get(id(root))
        if names is None:
            weakref.finalize(root, self._names.pop, id(root), None)
        if names is None or id(module) not in names or names[id(module)][1]() is not module:
            names = self._names.setdefault(id(root), {})
            names[id(module)] = ("", weakref.ref(module))
            names.update({id(m): (name, weakref.ref(m)) for name, m in root.named_modules()})
        return names[id(module)][0]

    def _declare(
        self,
        op: str,
        kind: str,
        frames: list[FrameType],
        module: tuple[str, str] | None,
        forward: Site | None,
    ) -> Site:
        lines = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]
        # Without folders, which may be new in each launch.
        stack = [(os.path.basename(file), line) for file, line in lines]
        key = digest_of_text(repr((op, kind, module, forward and forward.key, stack)))
        places = [(_absolute(file), line) for file, line in lines[:2]]
        in_library = len(frames) > 1 and self._roles[lines[0][0]] == _LIBRARY
        library = places.pop(0) if in_library else None
        if library and _is_console_script(places[0][0]):
            places, library = [library], None
        number = self._writer.add(
            "site",
            *(op, kind, key, places[0] if places else None, library),
            *(module, forward and forward.number),
        )
        return Site(number, key, module, threading.get_ident())


def _absolute(file: str) -> str:
    return file if file.startswith("<") else os.path.abspath(file)


def _is_console_script(file: str) -> bool:
    """Such as `bin/vllm`: with no code of the user's own, the package's line says more."""
    return os.path.dirname(file) == os.path.dirname(sys.executable)
