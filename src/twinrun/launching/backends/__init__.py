"""Where launches run. A launcher knows nothing of tensors, stages or the search.

Every launcher does the same thing: it gets `supervisor.py` run on some host, on a folder that
holds a request. The supervisor leaves its result of the launch in that folder.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Job:
    folder: Path
    """Absolute. Holds the supervisor's request, and later its result."""
    name: str
    """Unique on the cluster, and the same after a resume."""


@dataclass(frozen=True)
class Ending:
    job: Job
    lost: str | None = None
    """Why the job's result, if it left one, must not be trusted: preemption, say."""
    failure: str | None = None
    """Why the cluster ended the job, where another try would end the same way."""


class Launcher(Protocol):
    def start(self, job: Job) -> None:
        """Start or queue the job."""

    def adopt(self, job: Job) -> bool:
        """Take over an earlier controller's job. False if it is over; else see `wait`."""

    def wait(self, seconds: float) -> list[Ending]:
        """The jobs that have ended, each once. Returns early when there is one."""

    def cancel(self, jobs: Collection[Job]) -> None:
        """End these jobs, queued or running. `wait` does not mention them again."""

    def close(self) -> None:
        """Let go of the cluster."""
