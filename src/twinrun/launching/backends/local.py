"""Launches on this machine."""

import select
from collections.abc import Collection
from contextlib import ExitStack

from twinrun.launching.backends import Ending, Job
from twinrun.launching.backends.supervised import Supervisor, wait_until_over


class LocalLauncher:
    def __init__(self) -> None:
        self._running: dict[Job, Supervisor] = {}
        self._idle: list[Supervisor] = []
        self._kept = ExitStack()

    def start(self, job: Job) -> None:
        if not self._idle:
            self._idle.append(self._kept.enter_context(Supervisor(job.folder)))
        self._running[job] = self._idle.pop()
        self._running[job].begin(job.folder)

    def adopt(self, job: Job) -> bool:
        wait_until_over(job.folder)
        return False

    def wait(self, seconds: float) -> list[Ending]:
        ready = select.select(self._running.values(), [], [], seconds)[0]
        ended = [job for job, supervisor in self._running.items() if supervisor in ready]
        for job in ended:
            wait_until_over(job.folder)
            if (supervisor := self._running.pop(job)).can_take_another():
                self._idle.append(supervisor)
        return [Ending(job) for job in ended]

    def cancel(self, jobs: Collection[Job]) -> None:
        with ExitStack() as waiting:  # All are told to stop before any is waited for.
            for job in self._running.keys() & jobs:
                waiting.callback(wait_until_over, job.folder)
                waiting.enter_context(self._running.pop(job)).stdin.close()

    def close(self) -> None:
        with self._kept:
            self.cancel(list(self._running))
