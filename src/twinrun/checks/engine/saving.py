"""Keeping the engines' outputs for a later `twinrun compare`."""

from collections import defaultdict
from pathlib import Path

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.prompting import ANSWER
from twinrun.checks.engine.slots import Arrays
from twinrun.sources.entries import Refusal
from twinrun.sources.formats.generations import log_line, unpack
from twinrun.sources.formats.npy import npz_bytes
from twinrun.sources.formats.safetensors import safetensors_bytes
from twinrun.tensors.tensor import Tensor


class Saver:
    """One file a sample: .npz, or .safetensors when a dtype such as bfloat16 needs it.

    `answers` go to one log a side, in the layout of OpenAI's batch output.
    """

    def __init__(self, folder: Path | None, *, answers: bool) -> None:
        self._folder, self._answers = folder, answers
        self._logs: dict[Path, list[bytes]] = defaultdict(list)
        self.has_saved = False

    def add(self, side: str, sample: str, outputs: Arrays) -> None:
        if self._folder is None:
            return
        folder = self._folder / side
        if self._answers:
            self._logs[folder / "answers.jsonl"].append(log_line(sample, unpack(outputs[ANSWER])))
        elif any(array.dtype.isbuiltin == 2 for array in outputs.values()):
            write_atomically(folder / f"{sample}.safetensors", _as_safetensors(outputs))
        else:
            write_atomically(folder / f"{sample}.npz", npz_bytes(outputs))
        self.has_saved = True

    def finish(self) -> None:
        for path, lines in self._logs.items():
            write_atomically(path, b"".join(lines))


def _as_safetensors(outputs: Arrays) -> bytes:
    try:
        return safetensors_bytes({name: Tensor.from_array(a) for name, a in outputs.items()})
    except Refusal as refusal:
        raise TwinrunError(f"cannot save the outputs: {refusal}. Drop --save.") from None
