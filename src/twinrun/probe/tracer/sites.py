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

USER, LIBRARY, HIDDEN = range(3)
_MOST_FORWARD_SITES = 500_000
_FRAMEWORK = (os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__)))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MODULE_CALL_CODE = torch.nn.Module._call_impl.__code__

_ENGINE_FILES = (torch.autograd.__file__, torch.autograd.graph.__file__)
_CHECKPOINT_FILE = os.path.join(os.path.dirname(torch.__file__), "utils", "checkpoint.py")

_NOTE = "twinrun scope"

_next_node_number = torch._C._autograd._get_sequence_nr
_running_node = torch._C._current_autograd_node


class KnownSite(NamedTuple):
    number: int
    key: int
    """The same in every launch for the same op, module and stack of the user's lines."""
    module: tuple[str, str] | None
    thread: int


FileLine = tuple[str, int]


class _Scope(NamedTuple):
    """The stack as seen from one frame."""

    places: tuple[FileLine, ...] = ()
    """The user's lines after the nearest library's, innermost first."""
    modules: tuple[Any, ...] = ()
    """Those being called, outermost first."""
    module: tuple[str, str] | None = None


_OUTERMOST = _Scope()


class _LastNode(threading.local):
    number = -1


class _Roles(dict[str, int]):
    def __missing__(self, file: str) -> int:
        return self.setdefault(file, role_of(file))


def role_of(file: str) -> int:
    if file.startswith(tuple(folder + os.sep for folder in _FRAMEWORK)):
        return HIDDEN
    if f"{os.sep}site-packages{os.sep}" in file or f"{os.sep}dist-packages{os.sep}" in file:
        return LIBRARY
    generated = file.startswith("<") and file not in ("<string>", "<stdin>")
    return HIDDEN if generated or file.startswith(_STANDARD_LIBRARY + os.sep) else USER


class Sites:
    """Reads the Python stack, since module hooks would break compiled graphs."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._roles = _Roles()
        self._places: dict[tuple[int, int], tuple[tuple[FileLine], CodeType]] = {}
        self._sites: dict[tuple[Any, ...], KnownSite] = {}
        self._names: dict[int, dict[int, tuple[str, Any]]] = {}
        self._forward: dict[int, dict[int, KnownSite]] = {}
        """By thread, since each numbers its autograd nodes from 0, and then by node."""
        self._last_node = _LastNode()

    def here(self, op: str, kind: str, frame: FrameType | None = None) -> KnownSite:
        """`frame` spares the walk through the tracer's own frames."""
        node, frame = _running_node(), frame or sys._getframe(2)
        forward = None if node is None else self._forward_site(node._sequence_nr(), frame)
        places, scope = self._stack(frame)
        if not places and forward:
            # An accelerator's backward pass has threads of its own; the caller waits meanwhile.
            places, _ = self._stack(sys._current_frames().get(forward.thread))
        identity = (op, kind, places, scope.module or (forward and forward.module), forward)
        site = self._sites.get(identity)
        if site is None:
            site = self._sites[identity] = self._declare(*identity)
        return site

    def claim_node(self, site: KnownSite) -> None:
        """Autograd makes an op's node just before the op, so a new number belongs to this one."""
        number = _next_node_number() - 1
        if number != self._last_node.number:
            self._last_node.number = number
            thread = threading.get_ident()
            sites = self._forward.setdefault(thread, {})
            sites[number] = site
            if len(sites) > _MOST_FORWARD_SITES:
                self._forward[thread] = dict(list(sites.items())[_MOST_FORWARD_SITES // 2 :])

    def claim_node_for_view(self, op: str) -> None:
        """For a view that is no step, and so has no site until a node needs one."""
        if _next_node_number() - 1 != self._last_node.number:
            self.claim_node(self.here(op, "view"))

    def _forward_site(self, node: int, frame: FrameType | None) -> KnownSite | None:
        """None for a forward op that checkpointing runs again, in some other op's backward."""
        while frame is not None and (code := frame.f_code).co_filename not in _ENGINE_FILES:
            if code is _MODULE_CALL_CODE or code.co_filename == _CHECKPOINT_FILE:
                return None
            frame = frame.f_back
        own = self._forward.get(threading.get_ident(), {})
        # Without the engine's frame this is an accelerator's thread, working for another.
        if frame is not None and node in own:
            return own[node]
        others = (sites for sites in list(self._forward.values()) if sites is not own)
        return next((sites[node] for sites in others if node in sites), own.get(node))

    def _stack(self, frame: FrameType | None) -> tuple[tuple[FileLine, ...], _Scope]:
        """The lines that lead to `frame`, and the scope of the innermost module call."""
        places: tuple[FileLine, ...] = ()
        roles = self._roles
        while frame is not None and (code := frame.f_code) is not _MODULE_CALL_CODE:
            role = roles[code.co_filename]
            if role == USER or (role == LIBRARY and not places):
                # A line number is decoded from the start of its function each time that it is read.
                known = self._places.get(spot := (id(code), frame.f_lasti))
                if known is None:  # With the code, so that its id is not used again.
                    known = self._places[spot] = ((code.co_filename, frame.f_lineno or 0),), code
                places += known[0]
            frame = frame.f_back
        if frame is None:
            return places, _OUTERMOST
        # Nothing above a call moves while it runs. A note in its frame ends when it does.
        variables = frame.f_locals
        scope = variables.get(_NOTE)
        if scope is None:
            scope = variables[_NOTE] = self._scope(variables["self"], frame.f_back)
        above = scope.places
        if places and above and roles[above[0][0]] == LIBRARY:
            above = above[1:]
        return places + above, scope

    def _scope(self, module: Any, caller: FrameType | None) -> _Scope:
        """A module is named by its path from the outermost one that holds it, and its class."""
        places, outer = self._stack(caller)
        kind, path = type(module).__name__, ""
        for root in outer.modules:
            if path := self._path(root, module):
                break
        return _Scope(places, (*outer.modules, module), (path or kind, kind))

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
        lines: tuple[FileLine, ...],
        module: tuple[str, str] | None,
        forward: KnownSite | None,
    ) -> KnownSite:
        # Without folders, which may be new in each launch.
        stack = [(os.path.basename(file), line) for file, line in lines]
        key = digest_of_text(repr((op, kind, module, forward and forward.key, stack)))
        places = [(_absolute(file), line) for file, line in lines[:2]]
        in_library = len(lines) > 1 and self._roles[lines[0][0]] == LIBRARY
        library = places.pop(0) if in_library else None
        if library and _is_console_script(places[0][0]):
            places, library = [library], None
        number = self._writer.add(
            "site",
            *(op, kind, key, places[0] if places else None, library),
            *(module, forward and forward.number),
        )
        return KnownSite(number, key, module, threading.get_ident())


def _absolute(file: str) -> str:
    return file if file.startswith("<") else os.path.abspath(file)


def _is_console_script(file: str) -> bool:
    """Such as `bin/vllm`: with no code of the user's own, the package's line says more."""
    return os.path.dirname(file) == os.path.dirname(sys.executable)
