"""This process's rank, actions to run when it exits, and the line that called the probe."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from typing import NoReturn

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_exit_actions: list[Callable[[], object]] = []


def rank_and_world_size() -> tuple[int | None, int | None]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank(), distributed.get_world_size()
    for names in _RANK_VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal():
            return int(rank), int(size) if size.isdecimal() else None
    return None, None


def at_exit(action: Callable[[], object]) -> None:
    """As `atexit.register`, but also for `os._exit`, through which forked workers leave."""
    if not _exit_actions:
        atexit.register(_run_exit_actions)
        os._exit = _with_exit_actions(os._exit)  # type: ignore[assignment]
    _exit_actions.append(action)


def _run_exit_actions() -> None:
    while _exit_actions:
        action = _exit_actions.pop()
        try:
            action()
        except Exception as error:
            print(f"twinrun's probe failed at exit: {error!r}", file=sys.stderr)


def _with_exit_actions(leave: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
    def _exit(status: int) -> NoReturn:
        try:
            _run_exit_actions()
        finally:
            leave(status)

    return _exit


def calling_line(skipping: tuple[str, ...]) -> str:
    """`file:line` of the nearest caller outside the probe and the packages named."""
    frame = sys._getframe()
    while frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in (*skipping, __name__.partition(".")[0]):
            break
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
