"""Numbers that stand in for entropy: the same in every launch, and different in every process."""

from __future__ import annotations

import itertools
import os
import sys
from typing import Any

from .imports import when_imported
from .process import rank_and_world_size

_LINEAGE = "TWINRUN_LINEAGE"


class Streams:
    """A process is known by how it was started, since its pid changes from launch to launch."""

    def __init__(self, probe_dir: str) -> None:
        self._claims = os.path.join(probe_dir, "streams")
        self._become(os.environ.get(_LINEAGE, ""))
        os.register_at_fork(before=self._count_fork, after_in_child=self._enter_fork)
        when_imported("subprocess", self._number_children)

    def take(self, purpose: str, size: int) -> bytes:
        from hashlib import shake_256

        identity = self._identity()
        if identity not in self._names:
            self._names[identity] = self._claim(identity)
        draw = next(self._draws.setdefault(purpose, itertools.count()))
        return shake_256(ascii((self._names[identity], purpose, draw)).encode()).digest(size)

    def bits(self, purpose: str, count: int) -> int:
        return int.from_bytes(self.take(purpose, (count + 7) // 8), "big") >> (-count % 8)

    def _become(self, lineage: str) -> None:
        self._lineage = lineage
        self._names: dict[str, str] = {}
        self._draws: dict[str, itertools.count[int]] = {}
        self._children: dict[str, int] = {}

    def _next_child(self, program: str) -> str:
        self._children[program] = self._children.get(program, 0) + 1
        return f"{self._lineage}/{program}.{self._children[program]}"

    def _count_fork(self) -> None:
        self._forked = self._next_child("fork")

    def _enter_fork(self) -> None:
        self._become(self._forked)

    def _number_children(self, subprocess: Any) -> None:
        original = subprocess.Popen._execute_child

        def _execute_child(popen: Any, args: Any, *rest: Any, **options: Any) -> Any:
            # Counted by program, so that a compiler run only on a cold cache shifts no worker.
            program = args[0] if isinstance(args, (list, tuple)) and args else "shell"
            lineage = self._next_child(os.path.basename(os.fsdecode(program)))
            before, (env, *after) = rest[:5], rest[5:]
            env = {**(os.environ if env is None else env), _LINEAGE: lineage}
            return original(popen, args, *before, env, *after, **options)

        if original.__code__.co_varnames[7:8] == ("env",):
            subprocess.Popen._execute_child = _execute_child

    def _identity(self) -> str:
        """Asked at each draw, since a spawned worker learns its name only as it starts up."""
        process = getattr(sys.modules.get("multiprocessing.process"), "_current_process", None)
        script = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
        worker = process.name if process else "MainProcess"
        return ascii((self._lineage, rank_and_world_size()[0], worker, script))

    def _claim(self, identity: str) -> str:
        """Twins that a shell started look alike, so they take numbers in order of arrival."""
        from hashlib import sha256

        digest = sha256(identity.encode()).hexdigest()[:16]
        twin = 0
        while True:
            try:
                os.makedirs(os.path.join(self._claims, f"{digest}-{twin}"))
            except FileExistsError:
                twin += 1
            else:
                return f"{digest}-{twin}"
