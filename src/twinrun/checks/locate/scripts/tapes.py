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

from twinrun import probe
from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned
from twinrun.checks.locate.modules.reading import TapeReader
from twinrun.launching.launch import Launch, log_tail
from twinrun.probe.layers.tape import BLOCKS_SUFFIX, TAPE_SUFFIX, VERSION, RawTensor, TapeFile
from twinrun.runners.guard import RefusalText
from twinrun.tensors.dtypes import Array

# The probe as it is today: a resumed launch may hold that of an earlier twinrun.
_SERVE = """
import pickle, sys, types
probe = sys.modules["_twinrun_probe"] = types.ModuleType("_twinrun_probe")
probe.__path__, sys.path[:], libraries = pickle.load(sys.stdin.buffer)
from _twinrun_probe.layers.replay import serve
serve(libraries)
"""


def tape_paths(launch: Launch) -> list[Path]:
    return sorted(launch.place.probe.glob(f"*{TAPE_SUFFIX}"), key=os.path.getmtime)


def _sent(data: memoryview) -> object:
    """What lies in a tape's file, as the weights do, is sent as its place there."""
    array = data.obj
    owner: object = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    if not (isinstance(owner, np.memmap) and isinstance(array, np.ndarray)):
        return pickle.PickleBuffer(data)
    return str(owner.filename), array.ctypes.data - owner.ctypes.data, array.nbytes


class StoredTape:
    """Values stay on disk, in a file that is mapped."""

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
        self.reader = TapeReader(self.file.tape, lambda block: self._mapped[block[0] :][: block[1]])

    @cached_property
    def _mapped(self) -> Array:
        return np.asarray(np.memmap(self._blocks, np.uint8, "r"))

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
        opening = list(probe.__path__), self.file.path, self.file.libraries
        pickle.dump(opening, process.stdin, protocol=5)
        return process

    def run(self, call: dict[str, Any], operands: Sequence[RawTensor]) -> list[RawTensor]:
        request = call, [(*raw[:-1], _sent(raw.data)) for raw in operands]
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
