"""Controls as lines that do the same without twinrun."""

import shlex
from collections.abc import Sequence

from twinrun.launching.controls import Control
from twinrun.launching.controls.receipts import Receipt, saw_the_job

_PACKAGES = ("random", "numpy", "torch")


def shell_lines(controls: Sequence[Control]) -> list[str]:
    lines: list[str] = []
    for control in controls:
        lines += [f"export {name}={shlex.quote(value)}" for name, value in control.env.items()]
        lines += [
            f'export {name}="${name} "{shlex.quote(word)}'
            for name, word in control.env_words.items()
        ]
    return lines


def python_lines(controls: Sequence[Control], receipts: Sequence[Receipt] = ()) -> list[str]:
    """With their imports. Receipts, if given, leave out libraries that the job does not use."""
    lines: list[str] = []
    for control in controls:
        lines += control.python
        lines += [f"{path} = {value!r}" for path, value in control.flags.items()]
    if saw_the_job(receipts):
        unused = {"numpy", "torch"}.difference(*(receipt.uses for receipt in receipts))
        lines = [line for line in lines if line.partition(".")[0] not in unused]
    used = {line.partition(".")[0] for line in lines}
    return [*(f"import {package}" for package in _PACKAGES if package in used), *lines]
