"""Runs launches on the host that they landed on, one at a time: `python -I -S supervisor.py`.

It is a process of its own so that a launch never outlives whoever asked for it. Its stdin is a
pipe from that process, and the pipe closes however that process ends, SIGKILL included. On Ray it
starts once for every launch, so it imports the standard library only, and little of that.

A result is written only for a launch that ran to its own end or to its time limit.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False  # Importing typing and pathlib would add a third to the start-up.
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

REQUEST, STARTED, RESULT, LOG = "order.json", "started.json", "account.json", "supervisor.log"
GRACE_SECONDS = 5.0
_EXIT_SECONDS = 0.3
_HELPERS = ("resource_tracker", "multiprocessing.forkserver", "compile_worker", "torch_shm_manager")
"""Processes that libraries start, and that exit by themselves soon after their parent."""


def fill(text: str, values: dict[str, str]) -> str:
    """Replace `{key}` for these keys only, in one pass."""
    return re.sub(r"\{([\w-]+)\}", lambda found: values.get(found[1], found[0]), text)


def _serve() -> None:
    """Each line of stdin names a request's folder, in JSON. A line on stdout says it is done."""
    for line in sys.stdin:
        # Ray kills the direct children of a worker that exits, so the work is left to a grandchild.
        if os.fork() == 0:
            folder = json.loads(line)
            with open(f"{folder}/{LOG}", "ab") as log:
                os.dup2(log.fileno(), sys.stderr.fileno())
            supervise(folder, tied=True)
            os._exit(0)
        os.wait()
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), b"\n")


def supervise(folder: str, *, tied: bool) -> None:
    """A launch that is not `tied` to stdin outlives whoever asked for it, as a Slurm job should."""
    wakeups = _listen_for_signals()
    ties = [sys.stdin.fileno()] if tied else []
    with open(f"{folder}/{REQUEST}", "r+") as file:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)  # A resume waits for this before it goes on.
        if select.select(ties, [], [], 0)[0]:
            return
        if result := _run(json.load(file), folder, wakeups, ties):
            _write(f"{folder}/{RESULT}", result)


def _listen_for_signals() -> int:
    """A descriptor that yields the number of each signal received."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def _run(
    request: dict[str, Any], folder: str, wakeups: int, ties: list[int]
) -> dict[str, Any] | None:
    values = {"out": request["out"], "name": request["name"]}
    if any("{port}" in text for text in (*request["command"], *request["templates"].values())):
        values["port"] = str(_free_port())
    command = [fill(argument, values) for argument in request["command"]]
    filled = {key: fill(text, values) for key, text in request["templates"].items()}
    result = {"command": command, "started": time.time(), **_hardware()}
    try:
        earlier = {path: _stamp(path) for source in request["collect"] for path in _files(source)}
    except OSError as error:
        failure = f"could not list {error.filename}, which was to be collected: {error.strerror}"
        return result | {"ended": time.time(), "failure": failure}
    with open(request["log"], "ab") as log, open(request.get("stdout") or log.name, "ab") as stdout:
        try:
            process = subprocess.Popen(
                command,
                cwd=request["cwd"],
                env=os.environ | request["env"] | filled,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            failure = f"could not start {error.filename or command[0]}: {error.strerror}"
            return result | {"ended": time.time(), "failure": failure}
    ending = "stopped"
    try:
        result["pid"] = process.pid
        _write(f"{folder}/{STARTED}", {"pid": process.pid, "birth": birth(process.pid)})
        ending = _wait(process, wakeups, ties, request["timeout"])
        result["ended"] = time.time()
        if ending == "exited":
            result["left_running"] = _left_running(process.pid)
    finally:
        # After a normal exit, a daemon that the command started on purpose is left alone.
        end_processes(process.pid, descendants=ending != "exited")
    if ending == "stopped":
        return None
    result["returncode"] = process.wait()
    if ending == "timeout":
        result["timed_out_after"] = request["timeout"]
    elif process.returncode == 0:
        try:
            if request.get("stdout"):
                _restore_placeholders(request["stdout"], values)
            result |= _collect(request["collect"], request["out"], earlier)
        except OSError as error:
            result["failure"] = f"left files that could not be collected: {error}"
    return result


def _wait(
    process: subprocess.Popen[bytes], wakeups: int, ties: list[int], timeout: float | None
) -> str:
    deadline = time.monotonic() + (timeout or float("inf"))
    while (left := deadline - time.monotonic()) > 0:
        ready = select.select([*ties, wakeups], [], [], min(left, 60))[0]
        if wakeups in ready and set(os.read(wakeups, 512)) - {signal.SIGCHLD}:
            return "stopped"
        if process.poll() is not None:
            return "exited"
        if set(ties) & set(ready):
            return "stopped"
    return "timeout"


def _left_running(group: int) -> list[str]:
    """The programs in this process group, once those that were on their way out have gone."""
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return []  # As a rule, which spares reading every process of a busy host.
    deadline = time.monotonic() + _EXIT_SECONDS
    while True:
        pids = [pid for pid, (_, its_group) in _living().items() if its_group == group]
        commands = [_read(f"/proc/{pid}/cmdline") for pid in pids]
        left = [each for each in commands if each and not any(name in each for name in _HELPERS)]
        if not left or time.monotonic() > deadline:
            # Only the program's name: its arguments may hold secrets.
            return sorted(os.path.basename(each.split("\0")[0].split(" ")[0]) for each in left)
        time.sleep(0.02)


def end_processes(leader: int, *, descendants: bool) -> None:
    """End a process group, politely at first. torchrun's ranks are descendants outside it."""
    groups = {leader}
    for number in (signal.SIGTERM, signal.SIGKILL):
        if descendants:
            groups |= _groups_below(groups)
        for group in list(groups):
            try:
                os.killpg(group, number)
            except (ProcessLookupError, PermissionError):
                groups.remove(group)
        deadline = time.monotonic() + GRACE_SECONDS
        while groups and time.monotonic() < deadline:
            time.sleep(0.02)
            groups &= {group for _, group in _living().values()}


def _groups_below(groups: set[int]) -> set[int]:
    living = _living()
    family = {pid for pid, (_, group) in living.items() if group in groups}
    while more := {pid for pid, (parent, _) in living.items() if parent in family} - family:
        family |= more
    return {living[pid][1] for pid in family}


def _living() -> dict[int, tuple[int, int]]:
    """Each process's parent and group. Zombies are left out: no signal moves them."""
    every = {int(pid): _status(int(pid)) for pid in _listing("/proc") if pid.isdigit()}
    return {pid: (int(s[1]), int(s[2])) for pid, s in every.items() if s and s[0] != "Z"}


def birth(pid: int) -> str | None:
    """What tells this process from any other that has had its pid, on any host."""
    boot, status = _read("/proc/sys/kernel/random/boot_id").strip(), _status(pid)
    return f"{os.uname().nodename} {boot} {status[19]}" if status else None


def _status(pid: int) -> list[str]:
    """The fields that follow the process's name; none once it is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _free_port() -> int:
    import socket

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])


def _hardware() -> dict[str, str | None]:
    def model(path: str, label: str) -> str:
        fields = (line.partition(":") for line in _read(path).splitlines())
        return next((value.strip() for key, _, value in fields if key.strip() == label), "")

    cards = "/proc/driver/nvidia/gpus"
    gpus = sorted({model(f"{cards}/{card}/information", "Model") for card in _listing(cards)})
    cpu = model("/proc/cpuinfo", "model name") or os.uname().machine
    return {"host": os.uname().nodename, "cpu": cpu, "gpu": ", ".join(gpus) or None}


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read(4096)
    return ""


def _listing(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _files(source: str) -> list[Path]:
    from pathlib import Path

    def below(path: Path, entered: list[Path]) -> list[Path]:
        """Links to folders are followed, unless they lead back to where we have been."""
        if not path.is_dir():
            return [path] if path.is_file() else []
        if any(each.is_relative_to(path.resolve()) for each in entered):
            return []
        return [file for part in path.iterdir() for file in below(part, [*entered, path.resolve()])]

    return below(Path(source), [])


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size, status.st_ino


def _collect(sources: list[str], out: str, earlier: dict[Path, Any]) -> dict[str, Any]:
    """Copy the fixed paths into `out`, and name the copies that this launch did not write."""
    import shutil

    stale = []
    for source in sources:
        if not (files := _files(source)):
            return {"failure": f"wrote nothing to {source}, which was to be collected"}
        for path in files:
            inner = path.relative_to(os.path.dirname(source))
            (out / inner).parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb") as reader, (out / inner).open("xb") as writer:
                shutil.copyfileobj(reader, writer)
            if earlier.get(path) == _stamp(path):
                stale.append(str(inner))
    return {"stale": stale}


def _restore_placeholders(path: str, values: dict[str, str]) -> None:
    """A job that prints where it saves, or its port, would otherwise differ in every launch."""
    keys = {os.fsencode(value): f"{{{key}}}".encode() for key, value in values.items()}
    whole_words = re.compile(rb"(?<![\w.])(?:%s)(?!\w|\.\d)" % b"|".join(map(re.escape, keys)))
    with open(path, "rb") as printed, open(f"{path}.tmp", "wb") as draft:
        draft.writelines(whole_words.sub(lambda found: keys[found[0]], line) for line in printed)
    os.replace(draft.name, path)


def _write(path: str, content: dict[str, Any]) -> None:
    with open(f"{path}.tmp", "w") as draft:
        json.dump(content, draft)
    os.replace(draft.name, path)


if __name__ == "__main__":
    if folders := sys.argv[1:]:
        supervise(folders[0], tied=False)
    else:
        _serve()
