"""Watching a job that runs without controls, for signs of why its launches may differ.

Nothing here changes what the job computes. A wrong or missed clue costs launches, never the answer.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial, wraps
from os import listdir  # Bound before listings are reordered, which would note this line.
from typing import Any

from .callers import Caller, find_caller
from .imports import when_imported
from .survey import attempt

UNORDERED = {
    "DataLoader": "batches come in the order in which workers finish them. Pass in_order=True",
    "as_completed": "results come in the order in which they finish. Loop over the futures instead",
    "imap_unordered": "results come in the order in which they finish. Use imap",
}
"""Calls that no control can put in order, and what to say of a line that makes one."""


def _torch_state(torch: Any) -> bytes:
    state = bytes(torch.default_generator.get_state().tolist())
    if torch.cuda.is_initialized() and any(g.get_offset() for g in torch.cuda.default_generators):
        return state + b"drawn from on a GPU"
    return state


_STATES: dict[str, Callable[[Any], bytes]] = {
    "random": lambda random: ascii(random.getstate()).encode(),
    "numpy.random": lambda random: random.get_state()[1].tobytes() + b"%d" % random.get_state()[2],
    "torch": _torch_state,
}


class Clues:
    def __init__(self) -> None:
        self.callers: dict[str, Caller] = {}
        """For each clue that was seen, the first line to give it."""
        self._first_states: dict[str, bytes | None] = {}
        self._threads_before = sys.maxsize
        for module in _STATES:
            when_imported(module, partial(self._note_state, module))
        when_imported("torch", self._count_threads)
        self._watch("numpy.random.bit_generator", "randbits", "entropy", _is_the_jobs_own)
        self._watch("random", "Random.seed", "entropy", _seeds_itself)
        self._watch("triton.runtime.autotuner", "Autotuner._bench", "triton-tuning")
        self._watch("joblib._parallel_backends", "ThreadingBackend._get_pool", "joblib-threads")
        self._watch("torch.utils.data", "DataLoader.__init__", "DataLoader", _is_out_of_order)
        self._watch("concurrent.futures", "as_completed", "as_completed", _is_called_directly)
        self._watch(
            "multiprocessing.pool", "Pool.imap_unordered", "imap_unordered", _is_called_directly
        )

    def generators(self) -> dict[str, str]:
        """A digest of each global generator that was drawn from or seeded.

        If it differs between two launches, the job has not seeded that generator.
        """
        from zlib import crc32

        last = {name: _state(name) for name in self._first_states}
        return {k: f"{crc32(v):08x}" for k, v in last.items() if v and v != self._first_states[k]}

    def seen(self) -> list[str]:
        # torch starts its pool at the first op that is large enough to share out.
        grew = _native_threads() > self._threads_before
        return sorted([*self.callers, "torch-threads"] if grew else self.callers)

    def _note_state(self, name: str, _: Any) -> None:
        self._first_states[name] = _state(name)

    def _count_threads(self, _: Any) -> None:
        self._threads_before = _native_threads()

    def _watch(self, module: str, path: str, clue: str, counts: Any = None) -> None:
        """Note the clue when a function is called, if `counts` accepts the arguments."""

        def wrap(imported: Any) -> None:
            owner_name, _, name = path.rpartition(".")
            owner = getattr(imported, owner_name) if owner_name else imported
            original = getattr(owner, name)

            @wraps(original)
            def watched(*args: Any, **options: Any) -> Any:
                if clue not in self.callers and (counts is None or counts(*args, **options)):
                    self.callers[clue] = find_caller()
                return original(*args, **options)

            setattr(owner, name, watched)

        when_imported(module, lambda imported: attempt(partial(wrap, imported)))


def _state(name: str) -> Any:
    return attempt(lambda: _STATES[name](sys.modules[name]))


def _is_the_jobs_own(*_: Any, **__: Any) -> bool:
    caller = find_caller("numpy")
    return not caller.is_import and "tempfile" not in caller.modules


def _seeds_itself(generator: Any, a: Any = None, *_: Any, **__: Any) -> bool:
    return a is None and _is_the_jobs_own()


def _is_out_of_order(*_: Any, in_order: bool = True, **__: Any) -> bool:
    return not in_order


def _is_called_directly(*_: Any, **__: Any) -> bool:
    """Libraries that wait in this way, as for downloads, put the results back in order."""
    return not find_caller().modules


def _native_threads() -> int:
    threading = sys.modules.get("threading")
    tasks = attempt(lambda: listdir("/proc/self/task")) or ()
    return len(tasks) - int(threading.active_count() if threading else 1)
