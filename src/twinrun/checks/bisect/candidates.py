"""Which controls are worth a launch."""

import dataclasses
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

from twinrun.checks.bisect.question import Question
from twinrun.launching.controls import Control, catalogue
from twinrun.launching.controls.receipts import NEEDS, Receipt, why_idle
from twinrun.launching.journal import EDITION


def choose_candidates(
    own: Sequence[Control],
    receipts: Sequence[Receipt],
    edition: int = EDITION,
    *,
    shuffled: bool = False,
) -> tuple[list[Control], dict[str, str]]:
    """The user's controls and then the catalogue's, and why each of the rest cannot matter."""
    offered = {control.name: control for control in own}
    for name, control in catalogue().items():
        wanted = not control.opt_in or (shuffled and name == "listing-order")
        if wanted and control.edition <= edition:
            offered.setdefault(name, control)
    skipped = {}
    for name, control in offered.items():
        unreachable = "no receipt" if control.needs_probe and not receipts else None
        if reason := unreachable or why_idle(control, receipts):
            skipped[name] = reason
    return [control for name, control in offered.items() if name not in skipped], skipped


def with_candidates(question: Question, controls: Sequence[Control]) -> Question:
    return dataclasses.replace(
        question,
        candidates=tuple(control.name for control in controls),
        own=tuple(each.name for each in controls if catalogue().get(each.name) != each),
        clashes=frozenset(
            frozenset((first.name, second.name))
            for first, second in combinations(controls, 2)
            if first.clash_with(second)
        ),
        stand_ins={each.name: each.instead_of for each in controls if each.instead_of},
    )


def why_not_here(control: Control) -> str | None:
    """What this machine or this Python lacks for the control to matter. Nothing is imported."""
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
    torch = _installed("torch")
    present = {
        "torch": torch,
        "inductor": torch,
        "mkl": torch or _installed("mkl"),
        "cuda": gpus > 0,
        "ranks": gpus > 1,
        "xla": _installed("jaxlib", "tensorflow", "torch_xla"),
        **{package: _installed(package) for package in ("vllm", "triton", "transformers")},
    }
    return next((NEEDS[need] for need in control.needs if not present[need]), None)


def _installed(*packages: str) -> bool:
    return any(map(find_spec, packages))
