"""Controls as lines that do the same without twinrun.

Receipts, if given, leave out the libraries that the job does not use.
"""

import re
import shlex
from collections.abc import Sequence

from twinrun.launching.controls import Control
from twinrun.launching.controls.receipts import Receipt, saw_the_job

_STANDARD = ("multiprocessing", "os", "random", "zlib")
_LIBRARIES = ("numpy", "torch", "onnxruntime")


def shell_lines(controls: Sequence[Control], receipts: Sequence[Receipt] = ()) -> list[str]:
    seen, blind = _libraries(receipts), not saw_the_job(receipts)
    lines: list[str] = []
    for control in controls:
        used = [env for name, env in control.library_env.items() if name in seen or blind]
        for env in (control.env, *used):
            lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        lines += [
            f'export {name}="${name} "{shlex.quote(word)}'
            for name, word in control.env_words.items()
        ]
    return lines


def python_lines(controls: Sequence[Control], receipts: Sequence[Receipt] = ()) -> list[str]:
    """With their imports. Unless the job is known to be one process, in the form for many."""
    rank = next((each.rank_variable for each in receipts if each.rank_variable), "RANK")
    parallel = not saw_the_job(receipts) or any(map(_is_one_of_many, receipts))
    lines: list[str] = []
    for control in controls:
        if parallel and control.python_in_parallel:
            lines += [line.replace("{rank}", rank) for line in control.python_in_parallel]
        else:
            lines += control.python
        lines += [f"{path} = {value!r}" for path, value in control.flags.items()]
    # A hook acts only where there is a receipt, so these know every library that it reached.
    unused = set(_LIBRARIES) - _libraries(receipts) if receipts else set()
    lines = [line for line in lines if line.partition(".")[0] not in unused]
    code = "\n".join(line for line in lines if not line.startswith("#"))
    needed = [name for name in _STANDARD + _LIBRARIES if re.search(rf"(?<![\w.]){name}\.", code)]
    return [*(f"import {package}" for package in needed), *lines]


def _libraries(receipts: Sequence[Receipt]) -> set[str]:
    return {name for receipt in receipts for name in (*receipt.uses, *(receipt.imported or ()))}


def _is_one_of_many(receipt: Receipt) -> bool:
    return receipt.worker or (receipt.world_size or 1) > 1
