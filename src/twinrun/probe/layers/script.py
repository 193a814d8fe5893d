"""Recording a whole process to files."""

from __future__ import annotations

import json
import os
import sys
from functools import cached_property
from typing import BinaryIO

import torch

from ..imports import when_imported
from ..process import at_exit, rank_and_world_size
from .mode import TapeMode
from .regions import watch_compiler
from .storages import TapedStorages
from .tape import BLOCKS_SUFFIX, TAPE_SUFFIX, VERSION, Tape, TapeFile
from .taping import Taping

_ALIGNMENT = 64
_FORKED = "it is a fork, such as a data loader"


def record_script(folder: str, *, from_start: bool) -> None:
    """From the first call of a module, which leaves out the making and loading of weights."""
    tape = Tape()
    files = _Files(os.path.join(folder, f"{os.uname().nodename}-{os.getpid()}"))
    mode = TapeMode(
        Taping(tape, TapedStorages(tape, files.keep, None), None), waiting=not from_start
    )
    mode.start()
    mode.follow_threads()
    when_imported("torch._dynamo.output_graph", watch_compiler)

    def finish() -> None:
        if tape.stopped != _FORKED and (tape.ops or tape.stopped):
            files.write(tape)

    os.register_at_fork(after_in_child=lambda: setattr(tape, "stopped", _FORKED))
    at_exit(finish)


class _Files:
    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._rank: int | None = None

    @cached_property
    def _blocks(self) -> BinaryIO:
        self._rank, _ = rank_and_world_size()  # At exit, the process group is gone.
        return open(self._stem + BLOCKS_SUFFIX, "wb")

    def keep(self, data: memoryview) -> tuple[int, int]:
        start = self._blocks.tell()
        self._blocks.write(data)
        self._blocks.write(bytes(-len(data) % _ALIGNMENT))
        self._blocks.flush()  # Or a fork would write the buffer a second time.
        return start, len(data)

    def write(self, tape: Tape) -> None:
        self._blocks.close()
        libraries = sorted(torch.ops.loaded_libraries)
        path = [os.path.abspath(entry) for entry in sys.path]
        content = TapeFile(VERSION, tape, self._rank, sys.executable, path, libraries)
        with open(self._stem + ".tmp", "w", encoding="utf-8") as file:
            file.write(json.dumps(content, default=vars))
        os.replace(self._stem + ".tmp", self._stem + TAPE_SUFFIX)
