"""Keeping the engines' outputs for a later `twinrun compare`."""

import io
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.prompting import ANSWER
from twinrun.checks.engine.slots import Arrays
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.generations import log_line, unpack
from twinrun.sources.formats.safetensors import safetensors_bytes
from twinrun.tensors.tensor import Tensor


class OutputSaver:
    """One file a sample: .npz, or .safetensors when a dtype such as bfloat16 needs it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.sides: list[str] = []
        """Those with something saved."""

    def add(self, side: str, sample: str, outputs: Arrays) -> None:
        if self.folder is None:
            return
        if any(array.dtype.isbuiltin == 2 for array in outputs.values()):
            self._write(side, f"{sample}.safetensors", _as_safetensors(outputs))
        else:
            self._write(side, f"{sample}.npz", _as_npz(outputs))

    def finish(self) -> None:
        """Each file is written as its sample passes."""

    def _write(self, side: str, name: str, content: bytes) -> None:
        if self.folder:
            write_atomically(self.folder / side / name, content)
            self.sides += [] if side in self.sides else [side]


class AnswerSaver(OutputSaver):
    """One log a side, in the layout of OpenAI's batch output."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder)
        self._lines: dict[str, list[bytes]] = defaultdict(list)

    def add(self, side: str, sample: str, outputs: Arrays) -> None:
        self._lines[side].append(log_line(sample, unpack(outputs[ANSWER])))

    def finish(self) -> None:
        for side, lines in self._lines.items():
            self._write(side, "answers.jsonl", b"".join(lines))


def _as_npz(outputs: Arrays) -> bytes:
    # Not np.savez, whose own keywords an output's name could collide with.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def _as_safetensors(outputs: Arrays) -> bytes:
    try:
        return safetensors_bytes({name: Tensor.from_array(a) for name, a in outputs.items()})
    except Refusal as refusal:
        raise TwinrunError(f"cannot save the outputs: {refusal}. Drop --save.") from None
