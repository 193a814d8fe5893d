"""Launches on this machine."""

import select
import subprocess
from collections.abc import Collection
from contextlib import ExitStack

from twinrun.launchers import Ending, Job
from twinrun.launchers.supervised import spawn, wait_until_over


class LocalLauncher:
    def __init__(self) -> None:
        self._running: dict[Job, subprocess.Popen[bytes]] = {}
        self._ended: list[Job] = []

    def start(self, job: Job) -> None:
        self._running[job] = spawn(job.folder)

    def adopt(self, job: Job) -> None:
        wait_until_over(job.folder)
        self._ended.append(job)

    def wait(self, seconds: float) -> list[Ending]:
        if not self._ended:
            pipes = {
                process.stdout: job for job, process in self._running.items() if process.stdout
            }
            self._ended = [pipes[pipe] for pipe in select.select(pipes, [], [], seconds)[0]]
        ended = self._ended
        self.cancel(ended)
        return [Ending(job) for job in ended]

    def cancel(self, jobs: Collection[Job]) -> None:
        self._ended = [job for job in self._ended if job not in jobs]
        with ExitStack() as waiting:  # All are told to stop before any is waited for.
            for job in self._running.keys() & jobs:
                waiting.callback(wait_until_over, job.folder)
                process = waiting.enter_context(self._running.pop(job))
                assert process.stdin is not None
                process.stdin.close()

    def close(self) -> None:
        self.cancel(list(self._running))
