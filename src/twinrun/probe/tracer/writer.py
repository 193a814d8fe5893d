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

_BATCH_RECORDS = 512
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
        self._records: list[tuple[Any, ...]] = []
        self._most_records = 1

    def add(self, kind: str, *fields: Any) -> int:
        """Write a record, and give its number among those of its kind."""
        with self._lock:
            number = self._counts.get(kind, 0)
            self._counts[kind] = number + 1
            # Encoded with its batch: between ops, the encoder would be out of the cache.
            self._records.append((kind, *fields))
            if len(self._records) >= self._most_records:
                self.flush()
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
        if (kind, value) not in self._written_once:
            self._written_once.add((kind, value))
            self.add(kind, value)

    def close(self) -> None:
        """A fork that ran no operation leaves no file."""
        with self._lock:
            if self._file is not None or not self._forked:
                numbered = (self._counts.get(kind, 0) for kind in ("site", "layout", "step"))
                self.add("end", sum(numbered))
                self.flush()
            self._closed = True

    def flush(self) -> None:
        with self._lock:
            records, self._records = self._records, []
            if self._closed or not records:
                return
            try:
                self._write(list(map(_encode, records)))
            except OSError as error:
                # The script goes on. A file with no end record is reported as cut.
                self._closed = True
                sys.stderr.write(f"twinrun: tracing stopped: {self.path}: {error.strerror}\n")

    def _write(self, lines: list[str]) -> None:
        if self._file is None:
            self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            header = self._header()
            lines.insert(0, _encode(header))
            # Workers are often killed, not asked to end, so they hold nothing back.
            self._most_records = 1 if header["worker"] else _BATCH_RECORDS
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
