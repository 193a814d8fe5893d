"""One process's trace file."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from ..process import rank_and_world_size
from .hashing import ALGORITHM

FORMAT = "twinrun-trace"
VERSION = 1
SUFFIX = ".trace"
OPERANDS_SUFFIX = ".operands"

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Writer:
    """Appends a line of JSON a record, unbuffered: workers are often killed, not asked to end."""

    def __init__(self, folder: str, *, forked: bool) -> None:
        self.path = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}{SUFFIX}")
        self._forked = forked
        self._file: int | None = None
        self._closed = False
        self._lock = threading.RLock()
        self._counts: dict[str, int] = {}
        self._said: set[tuple[str, Any]] = set()

    def add(self, kind: str, *fields: Any) -> int:
        """Write a record, and give its number among those of its kind."""
        line = _encode((kind, *fields))
        with self._lock:
            number = self._counts.get(kind, 0)
            self._counts[kind] = number + 1
            self._write(line)
        return number

    def step(
        self,
        site: int,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        arguments: dict[str, str] | None = None,
        detail: dict[str, Any] | None = None,
    ) -> int:
        return self.add("step", site, inputs, outputs, arguments or {}, detail)

    def once(self, kind: str, value: Any) -> None:
        if (kind, value) not in self._said:
            self._said.add((kind, value))
            self.add(kind, value)

    def close(self) -> None:
        """A fork that ran no operation leaves no file."""
        with self._lock:
            if self._file is not None or not self._forked:
                self.add("end")
            self._closed = True

    def _write(self, line: str) -> None:
        if self._closed:
            return
        try:
            if self._file is None:
                self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                line = f"{_encode(self._header())}\n{line}"
            data = (line + "\n").encode()
            while data:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            # The script goes on. A file with no end record is reported as cut.
            self._closed = True
            sys.stderr.write(f"twinrun: tracing stopped: {self.path}: {error.strerror}\n")

    def _header(self) -> dict[str, Any]:
        processes = sys.modules.get("multiprocessing")
        return {
            "format": FORMAT,
            "version": VERSION,
            "digest": ALGORITHM,
            "started": time.time(),
            "rank": rank_and_world_size()[0],
            "worker": self._forked or bool(processes and processes.parent_process()),
        }
