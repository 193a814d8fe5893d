"""Getting a stage's launches to their end: replayed, adopted, started or tried again."""

import math
import shutil
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from statistics import fmean
from time import monotonic

from msgspec.structs import replace

from twinrun.base.errors import TwinrunError
from twinrun.contract import Criteria
from twinrun.launching.arguments import as_arguments
from twinrun.launching.backends import Ending, Job, Launcher
from twinrun.launching.backends.supervised import (
    LaunchResult,
    has_started,
    read_result,
    write_request,
)
from twinrun.launching.backends.supervisor import LOG as SUPERVISOR_LOG
from twinrun.launching.controls import catalogue
from twinrun.launching.journal import JOURNAL_NAME, Attempt, Journal
from twinrun.launching.launch import Launch, log_tail, record_settings
from twinrun.launching.options import LaunchOptions, LaunchProgress
from twinrun.launching.spec import LaunchPlace, StageSpec, make_request

_MOST_LOSSES = 5
_FULL_DISK_BYTES = 1 << 16
_FULL_DISK_WORDS = ("No space left on device", "Disk quota exceeded")
_RESUME = "then run the same command with the same --dir to resume"


class Scheduler:
    def __init__(self, root: Path, journal: Journal, options: LaunchOptions) -> None:
        self._root = root
        self._journal = journal
        self._options = options
        self._opened = ExitStack()
        self._active: dict[Job, Attempt] = {}
        self._running_since: dict[Job, float] = {}
        self._losses: Counter[tuple[str, int]] = Counter()
        self._launches: dict[tuple[str, int], Launch] = {}
        self._adopted: set[Job] = set()
        self.ended: list[Launch] = []
        """The launches that this controller saw to their end, and did not replay."""
        self.superseded: dict[str, Launch] = {}
        """By name, the crashes and timeouts whose later tries were handed out in their place."""
        # Recorded now: what succeeds after a resume shows only that the outage is over.
        for crash in _final_crashes(journal.attempts.values()):
            journal.record(replace(crash, abandoned=True))

    def launches(self, spec: StageSpec, count: int) -> Generator[Launch, None, None]:
        """The first `count` launches, by index. Closing the generator cancels those under way.

        The order does not depend on which launch ends first, so a caller that stops early stops
        at the same launch after a resume.
        """
        self._journal.define(spec.name, spec.digest)
        try:
            over = self._adopt(spec)
            for index in range(count):
                while (launch := self._finished(spec, index)) is None:
                    self._start_more(spec, range(index, count))
                    self._show_progress(spec, count)
                    for ending in [over.pop(0)] if over else self._launcher.wait(1.0):
                        self._show_progress(spec, count, self._record_ending(spec, ending))
                if attempt := self._journal.superseded.get((spec.name, index)):
                    earlier = self._launch(spec, attempt)
                    self.superseded[earlier.place.name] = earlier
                yield launch
        finally:
            self._cancel()
            self._show_progress(spec, count)

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _launcher(self) -> Launcher:
        """Opened late, so that replaying finished launches needs no cluster."""
        return self._opened.enter_context(closing(_open_launcher(self._options, self._root)))

    def _place(self, spec: StageSpec, attempt: Attempt) -> LaunchPlace:
        return LaunchPlace.of(self._root, spec, attempt.index, attempt.number)

    def _job(self, spec: StageSpec, attempt: Attempt) -> Job:
        place = self._place(spec, attempt)
        return Job(place.private, f"twinrun-{self._journal.id}-{place.name}")

    def _counts(self, attempt: Attempt) -> bool:
        """A launch that timed out gets another chance under a longer limit."""
        if attempt.result is None or attempt.abandoned:
            return False
        return (attempt.result.timed_out_after or math.inf) >= (self._options.timeout or math.inf)

    def _finished(self, spec: StageSpec, index: int) -> Launch | None:
        key = spec.name, index
        attempt = self._journal.attempts.get(key)
        if key not in self._launches and attempt and self._counts(attempt):
            self._launches[key] = self._launch(spec, attempt)
        return self._launches.get(key)

    def _launch(self, spec: StageSpec, attempt: Attempt) -> Launch:
        assert attempt.result is not None
        wrapped = bool(self._options.wrapper)
        return Launch(attempt.index, self._place(spec, attempt), attempt.result, wrapped)

    def _adopt(self, spec: StageSpec) -> list[Ending]:
        """Take over the stage's open launches. Returns those that are over."""
        over = []
        for attempt in list(self._journal.attempts.values()):
            if attempt.stage == spec.name and attempt.result is None and not attempt.abandoned:
                self._active[job := self._job(spec, attempt)] = attempt
                self._adopted.add(job)
                if not self._launcher.adopt(job):
                    over.append(Ending(job))
        return over

    def _start_more(self, spec: StageSpec, indices: range) -> None:
        under_way = {attempt.index for attempt in self._active.values()}
        for index in indices:
            if len(self._active) >= self._options.parallel:
                return
            if index not in under_way and self._finished(spec, index) is None:
                self._start(spec, index)

    def _start(self, spec: StageSpec, index: int) -> None:
        launcher = self._launcher
        earlier = self._journal.attempts.get((spec.name, index))
        attempt = Attempt(spec.name, index, earlier.number + 1 if earlier else 1)
        self._journal.record(attempt)
        place, job = self._place(spec, attempt), self._job(spec, attempt)
        self._active[job] = attempt
        try:
            place.out.mkdir(parents=True)
            place.probe.mkdir(parents=True)
        except OSError as error:
            raise TwinrunError(
                f"cannot make {error.filename}: {error.strerror}. Fix that, {_RESUME}."
            ) from None
        write_request(job.folder, make_request(spec, index, place, self._options))
        launcher.start(job)

    def _record_ending(self, spec: StageSpec, ending: Ending) -> str:
        """Record how a job ended, and say so in a line."""
        if self._journal.is_deleted:  # Or the launch would count as lost, and be tried again.
            raise FileNotFoundError(self._root / JOURNAL_NAME)
        attempt = self._active.pop(ending.job)
        self._running_since.pop(ending.job, None)
        place = self._place(spec, attempt)
        result = None if ending.lost else read_result(place.private)
        if ending.failure:
            command = spec.full_command(self._options.wrapper)
            result = result or LaunchResult(command=command, started=0, ended=0)
            result = replace(result, failure=ending.failure)
        if _met_full_disk(place, result):
            self._journal.record(replace(attempt, abandoned=True))
            line = f"{place.name} ran out of disk space. Make room, {_RESUME}."
            raise TwinrunError("\n".join([line, *log_tail(place.log)[-1:]]))
        if result is None:
            return self._record_loss(attempt, place, ending.lost or "did not reach its end")
        launch = self._launch(spec, finished := replace(attempt, result=result))
        built_in = [each.name for each in spec.controls if each.name in catalogue()]
        flags = as_arguments((), Criteria(), self._options, built_in)
        record_settings(launch, spec, self._options, flags)
        # No later stage is known to have outlived a crash that an earlier controller left open.
        abandoned = finished.crashed and ending.job in self._adopted
        self._journal.record(replace(finished, abandoned=abandoned))
        self.ended.append(launch)
        return f"{place.name} {launch.failure or f'ended in {launch.seconds:,.1f} s'}"

    def _record_loss(self, attempt: Attempt, place: LaunchPlace, reason: str) -> str:
        self._journal.record(replace(attempt, abandoned=True))
        self._losses[key := (attempt.stage, attempt.index)] += 1
        if self._losses[key] >= _MOST_LOSSES:
            advice = f"Find out why, {_RESUME}."
            lines = [f"{place.name} {reason}, the last of {_MOST_LOSSES} lost tries. {advice}"]
            raise TwinrunError("\n".join(lines + log_tail(place.private / SUPERVISOR_LOG)))
        return f"{place.name} {reason}; it does not count, and is launched again"

    def _cancel(self) -> None:
        active, self._active = self._active, {}
        self._running_since.clear()
        if not active:
            return
        # One that has just finished stays open in the journal, to be adopted when it is wanted.
        unfinished = [attempt for job, attempt in active.items() if not read_result(job.folder)]
        self._launcher.cancel(list(active))
        for attempt in unfinished:
            self._journal.record(replace(attempt, abandoned=True))

    def _show_progress(self, spec: StageSpec, count: int, news: str | None = None) -> None:
        if self._options.progress is None:
            return
        for job in self._active.keys() - self._running_since.keys():
            if self._options.launcher == "local" or has_started(job.folder):
                self._running_since[job] = monotonic()
        done = sum(self._finished(spec, index) is not None for index in range(count))
        running = len(self._running_since)
        queued = len(self._active) - running
        left = self._seconds_left(count - done)
        self._options.progress(LaunchProgress(spec.name, done, count, running, queued, left, news))

    def _seconds_left(self, remaining: int) -> float | None:
        timed = [launch.seconds for launch in self._launches.values() if not launch.failure]
        if not timed or not remaining:
            return None
        each = fmean(timed[-self._options.parallel - 2 :])
        spent = sum(min(monotonic() - since, each) for since in self._running_since.values())
        return max(0.0, each * remaining - spent) / min(self._options.parallel, remaining)


def _final_crashes(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Those that no later stage outlived. They may tell of an outage, and not of the command."""
    crashes: list[Attempt] = []
    for attempt in attempts:
        if attempt.result is None or attempt.abandoned:
            continue
        if attempt.crashed:
            crashes.append(attempt)
        elif attempt.result.timed_out_after is None:
            crashes = [crash for crash in crashes if crash.stage == attempt.stage]
    return crashes


def _met_full_disk(place: LaunchPlace, result: LaunchResult | None) -> bool:
    """Then a failure says nothing about the command, and must not be replayed as its result."""
    if result and result.returncode == 0 and not result.failure:
        return False
    said = [*log_tail(place.log), *log_tail(place.private / SUPERVISOR_LOG)]
    said.append(result.failure or "" if result else "")
    free = shutil.disk_usage(place.folder.parents[1]).free
    return free < _FULL_DISK_BYTES or any(w in line for w in _FULL_DISK_WORDS for line in said)


def _open_launcher(options: LaunchOptions, root: Path) -> Launcher:
    match options.launcher:
        case "ray":
            from twinrun.launching.backends.ray import RayLauncher

            return RayLauncher(options, root / JOURNAL_NAME)
        case "slurm":
            from twinrun.launching.backends.slurm import SlurmLauncher

            return SlurmLauncher(options)
        case _:
            from twinrun.launching.backends.local import LocalLauncher

            return LocalLauncher()
