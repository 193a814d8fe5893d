"""This process's rank, and actions to run when it exits."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
# A worker runs the script's imports before it knows its parent, and may be ended with no last word.
_SPAWNED = "--multiprocessing-fork" in getattr(sys, "argv", ())
_exit_actions: list[Callable[[], object]] = []
_last_group: list[tuple[int, int]] = []


def rank_and_world_size() -> tuple[int | None, int | None]:
    if _last_group:
        return _last_group[-1]
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank(), distributed.get_world_size()
    for names in _RANK_VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal():
            return int(rank), int(size) if size.isdecimal() else None
    return None, None


def rank_variable() -> str | None:
    return next((rank for rank, _ in _RANK_VARIABLES if rank in os.environ), None)


def is_spawned_worker() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return _SPAWNED or bool(process and getattr(process, "_parent_process", None))


def remember_groups(c10d: Any, on_join: Callable[[], object]) -> None:
    """A rank that was spawned, and has destroyed its group, has nothing else to tell its rank."""

    def update(group: Any) -> None:
        original(group)
        if hasattr(group, "rank"):
            _last_group.append((group.rank(), group.size()))
            on_join()

    if hasattr(c10d, "_update_default_pg"):
        original, c10d._update_default_pg = c10d._update_default_pg, update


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
