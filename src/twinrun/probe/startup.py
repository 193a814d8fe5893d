"""Applies a launch's request in this process, and leaves the process's receipt."""

from __future__ import annotations

import json
import os
import sys
import time
from functools import cache, partial
from importlib import import_module
from typing import Any

from . import survey
from .clues import Clues
from .hooks import HOOKS
from .imports import when_imported
from .listings import shuffle_listings
from .process import at_exit, is_spawned_worker, rank_and_world_size, rank_variable, remember_groups
from .streams import Streams
from .switches import Switch
from .variables import numeric_variables

REQUEST = "request.json"
RECEIPTS = "receipts"
RECEIPT_VERSION = 1
SHUFFLE = "shuffle-listings"
"""The name under which a receipt has the lines whose listings were shuffled."""

_started: list[str] = []


def start(probe_dir: str) -> None:
    if _started:  # A launch inside a launch has two probes on its path. The inner one counts.
        return
    _started.append(probe_dir)
    with open(os.path.join(probe_dir, REQUEST), encoding="utf-8") as file:
        request = json.load(file)
    streams = cache(partial(Streams, probe_dir))
    switches = []
    for control in request["controls"]:
        switches.append(Switch(control, streams))
        if control["hook"]:
            HOOKS[control["hook"]](switches[-1])
    clues = None if switches or request["tracer"] is not None else Clues()
    if request["shuffle"]:
        switches.append(Switch({"name": SHUFFLE, "env": {}, "env_words": {}, "flags": {}}, streams))
        shuffle_listings(switches[-1], *request["shuffle"])
    receipt = _Receipt(probe_dir, switches, clues)
    update = partial(receipt.write, finished=False)
    at_exit(partial(receipt.write, finished=True))
    os.register_at_fork(after_in_child=receipt.begin_fork)
    for modules in survey.USED_IF_IMPORTED.values():
        for module in modules:
            when_imported(module, lambda _: update())
    when_imported("torch.distributed.distributed_c10d", partial(remember_groups, on_join=update))
    if request["tracer"] is not None:
        when_imported("torch", lambda _: _install_tracer(request["tracer"], probe_dir))
    update()


def _install_tracer(request: dict[str, Any], probe_dir: str) -> None:
    module = ".layers" if "layers" in request else ".tracer"
    import_module(module, __package__).install(request, probe_dir)


class _Receipt:
    """Written early, in case the process is killed, and again at exit with the readings."""

    def __init__(self, probe_dir: str, switches: list[Switch], clues: Clues | None) -> None:
        self._folder = os.path.join(probe_dir, RECEIPTS)
        self._switches = switches
        self._clues = clues
        self._started = time.time()
        self._forked = False

    def begin_fork(self) -> None:
        self._started = time.time()
        self._forked = True
        self.write(finished=False)

    def write(self, finished: bool) -> None:
        content = {**self._identity(), "finished": finished}
        content.update(self._readings() if finished else {"uses": survey.uses_by_import()})
        name = f"{content['host']}-{content['pid']}-{self._started:.6f}"
        path = os.path.join(self._folder, name)
        try:
            with open(f"{path}.tmp", "w", encoding="utf-8", errors="replace") as file:
                json.dump(content, file, indent=1, ensure_ascii=False)
            os.replace(f"{path}.tmp", f"{path}.json")
        except OSError as error:
            print(f"twinrun's probe could not leave its receipt: {error}", file=sys.stderr)

    def _identity(self) -> dict[str, Any]:
        rank, world_size = rank_and_world_size()
        return {
            "version": RECEIPT_VERSION,
            "host": os.uname().nodename,
            "pid": os.getpid(),
            "started": self._started,
            "forked": self._forked,
            "script": (getattr(sys, "argv", None) or [""])[0],
            "rank": rank,
            "world_size": world_size,
            "worker": self._forked or is_spawned_worker(),
            "rank_variable": rank_variable(),
            "imported": survey.imported(),
        }

    def _readings(self) -> dict[str, Any]:
        callers = {switch.name: switch.callers for switch in self._switches if switch.callers}
        if self._clues:
            callers.update({clue: [caller] for clue, caller in self._clues.callers.items()})
        every = [caller for each in callers.values() for caller in each]
        return {
            "uses": survey.uses(),
            "ran_other_programs": survey.ran_other_programs(),
            "problems": {switch.name: switch.problems() for switch in self._switches},
            "sites": {name: [caller.line for caller in each] for name, each in callers.items()},
            "library_sites": {c.line: c.library_line for c in every if c.library_line},
            "generators": self._clues.generators() if self._clues else {},
            "clues": self._clues.seen() if self._clues else [],
            "versions": survey.versions(),
            "devices": survey.devices(),
            "threads": survey.threads(),
            "torch_seed": survey.torch_seed(),
            "flags": survey.torch_flags(),
            "environment": numeric_variables(os.environ),
        }
