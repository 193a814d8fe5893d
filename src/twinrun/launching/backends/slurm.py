"""Launches as Slurm jobs, submitted through submitit.

Jobs outlive a killed controller, and are found again by name. Their state comes from `squeue`,
which works without an accounting database.
"""

import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.launching.backends import Ending, Job, supervisor
from twinrun.launching.backends.supervised import has_started, read_result
from twinrun.launching.options import LaunchOptions

_MARGIN_MINUTES = 2  # So that our own time limit, which leaves a result, comes first.
_GLANCE_SECONDS = 0.1
_LONGEST_PAUSE = 30.0
_OUTAGE_SECONDS = 120.0
_CANCEL_SECONDS = 15.0
_CHECK_SECONDS = 20.0
_LOSSES = {
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "REVOKED": "was revoked",
}
_FAILURES = {
    "TIMEOUT": "reached Slurm's time limit. Give a longer --timeout, and the same --dir",
    "DEADLINE": "missed Slurm's deadline",
    "OUT_OF_MEMORY": "ran out of memory. Raise $SBATCH_MEM_PER_NODE, and give the same --dir",
}
_FINAL = {"COMPLETED", "FAILED", *_LOSSES, *_FAILURES}
_ALWAYS_OURS = (
    *("SBATCH_JOB_NAME", "SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_OPEN_MODE", "SBATCH_SIGNAL"),
    *("SBATCH_REQUEUE", "SBATCH_ARRAY_INX", "SBATCH_WAIT"),
)
"""With these, a job could not be found by its name, or would run twice in one folder."""
_SHARE = (
    "--dir, the working directory and twinrun's Python must be on a file system that the "
    "nodes share."
)


class SlurmLauncher:
    def __init__(self, options: LaunchOptions) -> None:
        self._submitit = import_extra("submitit", "slurm", "--launcher slurm")
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if not shutil.which(program):
                raise TwinrunError(
                    f"--launcher slurm needs {program}, which is not on PATH. "
                    "Run twinrun on a login node of the cluster."
                )
        self._options = options
        self._jobs: set[Job] = set()
        self._reported: set[Job] = set()
        self._adopted: set[Job] = set()
        self._checked = False
        self._changed = self._asked = self._answered = time.monotonic()

    def start(self, job: Job) -> None:
        if "%" in str(job.folder) or "\\" in str(job.folder):
            raise TwinrunError(
                f"Slurm would misread % or \\ in {job.folder}. Choose another --dir."
            )
        if not self._checked:
            self._checked = True
            self._check_file_system(job)
        wanted = self._options
        limit = wanted.timeout and math.ceil(wanted.timeout / 60) + _MARGIN_MINUTES
        executor = self._submitit.SlurmExecutor(job.folder / "slurm")
        executor.update_parameters(
            job_name=job.name,
            time=limit,
            partition=wanted.partition,
            nodelist=wanted.host,
            cpus_per_task=wanted.cpus,
            gpus_per_node=wanted.gpus or None,
            stderr_to_stdout=True,
            wckey=None,
            signal_delay_s=0,
            use_srun=False,  # So that the command may use srun itself.
            additional_parameters={"no-requeue": True},  # Slurm would reuse the folder.
        )
        # The job may wait in the queue through an upgrade, so it runs a copy and imports nothing.
        script = str(shutil.copy(supervisor.__file__, job.folder))
        python = sys.executable
        self._watch(job)
        try:
            with _without_variables(wanted):
                executor.submit(os.execv, python, [python, "-I", "-S", script, str(job.folder)])
        except RuntimeError as error:
            raise TwinrunError(
                f"Slurm refused the job: {str(error).strip()}\n"
                "Check --partition, --gpus, --cpus, --host and --timeout."
            ) from None

    def adopt(self, job: Job) -> bool:
        self._adopted.add(job)
        self._watch(job)
        return True

    def wait(self, seconds: float) -> list[Ending]:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self._is_time_to_ask() and (endings := self._endings()):
                self._jobs -= {ending.job for ending in endings}
                return endings
            time.sleep(_GLANCE_SECONDS)
        return []

    def cancel(self, jobs: Collection[Job]) -> None:
        jobs = self._jobs.intersection(jobs)
        self._jobs -= jobs
        for job in jobs:
            result = _slurm("scancel", f"--user={os.getuid()}", f"--name={job.name}")
            if result.returncode:
                raise TwinrunError(
                    f"cannot cancel the Slurm job {job.name}: {result.stderr.strip()}\n"
                    "Find twinrun's jobs with squeue --me, and end them with scancel."
                )
        if jobs:
            self._await_ends(jobs, _CANCEL_SECONDS)

    def close(self) -> None:
        self.cancel(self._jobs)

    def _check_file_system(self, first: Job) -> None:
        """A job of one CPU and one minute gets a node long before a launch does, as a rule.

        If Slurm refuses it or keeps it waiting, the first launch has to show the same fault.
        """
        paths = [str(first.folder), os.getcwd(), sys.executable]
        script = " && ".join(f"test -e {shlex.quote(path)}" for path in paths)
        check = Job(first.folder, f"{first.name}-check")
        place = {"partition": self._options.partition, "nodelist": self._options.host}
        options = [f"--{key}={value}" for key, value in place.items() if value]
        options += [f"--job-name={check.name}", "--time=1", "--chdir=/", "--output=/dev/null"]
        self._watch(check)
        with _without_variables(self._options):
            refused = _slurm("sbatch", *options, f"--wrap={script}").returncode
        states = None if refused else self._await_ends([check], _CHECK_SECONDS)
        if states is None and not refused:
            self.cancel([check])
        self._jobs.discard(check)
        if states and states.get(check.name) == "FAILED":
            raise TwinrunError(
                f"a Slurm node does not see all of these: {', '.join(paths)}. {_SHARE}"
            )

    def _await_ends(self, jobs: Collection[Job], seconds: float) -> dict[str, str] | None:
        """The jobs' last states. None if one has not ended by then."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if (states := self._states(jobs)) is not None and set(states.values()) <= _FINAL:
                return states
            time.sleep(5 * _GLANCE_SECONDS)
        return None

    def _watch(self, job: Job) -> None:
        self._jobs.add(job)
        self._changed = self._answered = time.monotonic()

    def _is_time_to_ask(self) -> bool:
        """Slurm's controller is shared: ask when a result appears, and then ever more rarely."""
        now = time.monotonic()
        if reported := {job for job in self._jobs - self._reported if read_result(job.folder)}:
            self._reported |= reported
            self._changed = now
        return now - self._asked >= min(_LONGEST_PAUSE, (now - self._changed) / 2)

    def _endings(self) -> list[Ending]:
        states = self._states(self._jobs)
        if states is None:
            return []
        # Slurm forgets a job some minutes after its end. Then its result alone speaks for it.
        ended = {job: states.get(job.name, "COMPLETED") for job in self._jobs}
        return [self._ending(job, state) for job, state in ended.items() if state in _FINAL]

    def _ending(self, job: Job, state: str) -> Ending:
        with suppress(OSError):
            os.listdir(job.folder)  # Or NFS may go on saying that the result is not there.
        if state == "FAILED" and job not in self._adopted and not has_started(job.folder):
            self._jobs.discard(job)
            logs = sorted((job.folder / "slurm").glob("*_log.out"))
            raise TwinrunError(
                f"the Slurm job {job.name} failed before it could start the command. "
                + (f"Its log is {logs[0]}. " if logs else f"It could not write to {job.folder}. ")
                + _SHARE
            )
        return Ending(job, _LOSSES.get(state), _FAILURES.get(state))

    def _states(self, jobs: Collection[Job]) -> dict[str, str] | None:
        """By name, in one request. None while Slurm does not answer, which is no news of a job."""
        names = ",".join(job.name for job in jobs)
        options = "--noheader", "--all", "--states=all", "--format=%T %j", f"--name={names}"
        result = _slurm("squeue", f"--user={os.getuid()}", *options)
        self._asked = time.monotonic()
        if result.returncode == 0:
            self._answered = self._asked
            return {name: state for state, name in map(str.split, result.stdout.splitlines())}
        if self._asked - self._answered > _OUTAGE_SECONDS:
            raise TwinrunError(
                f"Slurm does not answer: {result.stderr.strip()}\n"
                "When it is back, run the same command with the same --dir to resume."
            )
        return None


@contextmanager
def _without_variables(options: LaunchOptions) -> Iterator[None]:
    """sbatch lets its variables beat the lines of a script, which is how submitit gives options.

    Variables for what twinrun leaves open, such as the account, stay.
    """
    ours = {
        "SBATCH_PARTITION": options.partition,
        "SBATCH_TIMELIMIT": options.timeout,
        "SBATCH_GPUS_PER_NODE": options.gpus,
        "SBATCH_GPUS": options.gpus,
        "SBATCH_GRES": options.gpus and "gpu" in os.environ.get("SBATCH_GRES", ""),
        "SBATCH_CPUS_PER_GPU": options.cpus,
    }
    hidden = [*_ALWAYS_OURS, *(name for name, given in ours.items() if given)]
    saved = {name: os.environ.pop(name) for name in hidden if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(saved)


def _slurm(*command: str) -> "subprocess.CompletedProcess[str]":
    # A user's own defaults, such as SQUEUE_PARTITION, would make a running job look gone.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)
