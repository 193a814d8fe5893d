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

_BATCH_LINES = 512
_quoted = json.encoder.encode_basestring_ascii
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Writer:
    """Appends a line of JSON a record."""

    def __init__(self, folder: str, *, forked: bool) -> None:
        self.path = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}{SUFFIX}")
        self._forked = forked
        self._file: int | None = None
        self._closed = False
        self._lock = threading.RLock()
        self._counts: dict[str, int] = {}
        self._written_once: set[tuple[str, Any]] = set()
        self._lines: list[Any] = []
        self._most_lines = 1

    def add(self, kind: str, *fields: Any) -> int:
        """Write a record, and give its number among those of its kind."""
        return self._append(kind, _encode((kind, *fields)))

    def step(
        self,
        site: int,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        arguments: dict[str, str] | None = None,
        detail: dict[str, Any] | None = None,
    ) -> int:
        """Formatted when its batch is written: between ops, that code would be out of the cache."""
        return self._append("step", (site, inputs, outputs, arguments, detail))

    def once(self, kind: str, value: Any) -> None:
        if (kind, value) not in self._written_once:
            self._written_once.add((kind, value))
            self.add(kind, value)

    def close(self) -> None:
        """A fork that ran no operation leaves no file."""
        with self._lock:
            if self._file is not None or not self._forked:
                self.add("end")
                self.flush()
            self._closed = True

    def flush(self) -> None:
        with self._lock:
            lines, self._lines = self._lines, []
            if self._closed or not lines:
                return
            try:
                self._write([line if type(line) is str else _step(*line) for line in lines])
            except OSError as error:
                # The script goes on. A file with no end record is reported as cut.
                self._closed = True
                sys.stderr.write(f"twinrun: tracing stopped: {self.path}: {error.strerror}\n")

    def _append(self, kind: str, line: Any) -> int:
        with self._lock:
            number = self._counts.get(kind, 0)
            self._counts[kind] = number + 1
            self._lines.append(line)
            if len(self._lines) >= self._most_lines:
                self.flush()
        return number

    def _write(self, lines: list[str]) -> None:
        if self._file is None:
            self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            header = self._header()
            lines.insert(0, _encode(header))
            # Workers are often killed, not asked to end, so they hold nothing back.
            self._most_lines = 1 if header["worker"] else _BATCH_LINES
        data = ("\n".join(lines) + "\n").encode()
        while data:
            data = data[os.write(self._file, data) :]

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


def _step(site: int, inputs: Any, outputs: Any, arguments: Any, detail: Any) -> str:
    """By hand, which takes a fraction of the general encoder's time."""
    named = [f'"{name}":{_quoted(text)}' for name, text in (arguments or {}).items()]
    operands = f"[{_operands(inputs)}],[{_operands(outputs)}]"
    rest = f"{{{','.join(named)}}},{_encode(detail) if detail else 'null'}"
    return f'["step",{site},{operands},{rest}]'


def _operands(operands: Sequence[Any]) -> str:
    items = [f"[{a},{b},{c},{d},{e}]" for a, b, c, d, e in operands]
    return ",".join(items).replace("None", "null")
