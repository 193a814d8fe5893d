"""The tapes that a launch left, and a process of its interpreter that runs their ops again."""

import os
import pickle
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned
from twinrun.checks.locate.modules.reading import TapeReader
from twinrun.launching.launch import Launch, log_tail
from twinrun.probe.layers.tape import BLOCKS_SUFFIX, TAPE_SUFFIX, VERSION, RawTensor, TapeFile
from twinrun.runners.guard import RefusalText
from twinrun.tensors.dtypes import Array

_SERVE = (
    "import pickle, sys; sys.path[:], libraries = pickle.load(sys.stdin.buffer); "
    "from _twinrun_probe.layers.replay import serve; serve(libraries)"
)


def tape_paths(launch: Launch) -> list[Path]:
    return sorted(launch.place.probe.glob(f"*{TAPE_SUFFIX}"), key=os.path.getmtime)


class StoredTape:
    """Values stay on disk, and are read each time that they are needed."""

    def __init__(self, path: Path, env: Mapping[str, str]) -> None:
        self._path, self._env = path, env
        self._blocks = path.with_name(path.name.removesuffix(TAPE_SUFFIX) + BLOCKS_SUFFIX)
        try:
            self.file = decode_versioned(path.read_bytes(), TapeFile, path, VERSION)
            end = max((start + size for start, size in self.file.tape.blocks), default=0)
            if self._blocks.stat().st_size < end:
                raise ValueError(f"{self._blocks.name} is cut short")
        except (OSError, ValueError) as error:
            raise TwinrunError(
                f"cannot read the recording {path}: {error}. Run this again with a new --dir."
            ) from None
        self.reader = TapeReader(self.file.tape, self._read_block)

    def _read_block(self, block: Sequence[int]) -> Array:
        start, size = block
        if size < 1 << 20:
            return np.fromfile(self._blocks, np.uint8, size, offset=start)
        return np.memmap(self._blocks, np.uint8, "r", start, size)

    @cached_property
    def _process(self) -> "subprocess.Popen[bytes]":
        """The script's own Python and torch, since another version may compute an op otherwise."""
        with self._path.with_name("replay.log").open("ab") as log:
            process = subprocess.Popen(
                [self.file.python, "-c", _SERVE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **self._env},
            )
        assert process.stdin is not None
        probe = os.fspath(self._path.with_name("site"))
        pickle.dump(([probe, *self.file.path], self.file.libraries), process.stdin, protocol=5)
        return process

    def run(self, call: dict[str, Any], operands: Sequence[RawTensor]) -> list[RawTensor]:
        request = call, [(*raw[:-1], pickle.PickleBuffer(raw.data)) for raw in operands]
        try:
            questions, answers = self._process.stdin, self._process.stdout
            assert questions is not None
            assert answers is not None
            pickle.dump(request, questions, protocol=5)
            questions.flush()
            answer = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            last_words = log_tail(self._path.with_name("replay.log"))[-1:] or [str(error)]
            raise RefusalText(f"{self.file.python} does not answer: {last_words[0]}") from None
        if isinstance(answer, str):
            raise RefusalText(answer)
        return [RawTensor(*raw) for raw in answer]

    def close(self) -> None:
        if process := vars(self).pop("_process", None):
            with suppress(OSError), process:
                process.kill()
