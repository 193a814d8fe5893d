"""Runs one launch on the host that it landed on: `python -I -S supervisor.py FOLDER`.

It is a process of its own so that a launch never outlives whoever asked for it. Its stdin is a
pipe from that process, and the pipe closes however that process ends, SIGKILL included. It starts
once for every launch, so it imports the standard library only, and little of that.

An account is written only for a launch that ran to its own end or to its time limit.
"""

import fcntl
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

ORDER, STARTED, ACCOUNT = "order.json", "started.json", "account.json"
GRACE_SECONDS = 5.0


def fill(text: str, values: dict[str, str]) -> str:
    """Replace `{key}` for these keys only, in one pass."""
    return re.sub(r"\{([\w-]+)\}", lambda found: values.get(found[1], found[0]), text)


def supervise(folder: Path, *, tied: bool) -> None:
    """A launch that is not `tied` to stdin outlives whoever asked for it, as a Slurm job should."""
    wakeups = _listen_for_signals()
    ties = [sys.stdin.fileno()] if tied else []
    with (folder / ORDER).open("r+") as file:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)  # A resume waits for this before it goes on.
        if select.select(ties, [], [], 0)[0]:
            return
        if account := _run(json.load(file), folder, wakeups, ties):
            _write(folder / ACCOUNT, account)


def _listen_for_signals() -> int:
    """A descriptor that yields the number of each signal received."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def _run(
    order: dict[str, Any], folder: Path, wakeups: int, ties: list[int]
) -> dict[str, Any] | None:
    values = {"out": order["out"], "name": order["name"], "port": str(_free_port())}
    command = [fill(argument, values) for argument in order["command"]]
    filled = {key: fill(text, values) for key, text in order["templates"].items()}
    earlier = {path: _stamp(path) for source in order["collect"] for path in _files(Path(source))}
    account = {"command": command, "started": time.time(), **_hardware()}
    with open(order["log"], "ab") as log:
        try:
            process = subprocess.Popen(
                command,
                cwd=order["cwd"],
                env=os.environ | order["env"] | filled,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            failure = f"could not start {error.filename or command[0]}: {error.strerror}"
            return account | {"ended": time.time(), "failure": failure}
    ending = "stopped"
    try:
        account["pid"] = process.pid
        _write(folder / STARTED, {"pid": process.pid, "birth": birth(process.pid)})
        ending = _wait(process, wakeups, ties, order["timeout"])
        account["ended"] = time.time()
    finally:
        # After a normal exit, a daemon that the command started on purpose is left alone.
        end_processes(process.pid, descendants=ending != "exited")
    if ending == "stopped":
        return None
    account["returncode"] = process.wait()
    if ending == "timeout":
        account["timed_out_after"] = order["timeout"]
    elif process.returncode == 0:
        account |= _collect(order["collect"], Path(order["out"]), earlier)
    return account


def _wait(
    process: "subprocess.Popen[bytes]", wakeups: int, ties: list[int], timeout: float | None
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
    table = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, group = (path / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            if state != b"Z":
                table[int(path.name)] = int(parent), int(group)
    return table


def birth(pid: int) -> str | None:
    """What tells this process from any other that has had its pid, on any host."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{socket.gethostname()} {boot} {ticks.decode()}"
    return None


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])


def _hardware() -> dict[str, str | None]:
    def models(path: Path, label: str) -> list[str]:
        with suppress(OSError):
            return re.findall(rf"^{label}\s*:\s*(.+)$", path.read_text(), re.MULTILINE)
        return []

    cards = Path("/proc/driver/nvidia/gpus").glob("*/information")
    gpus = sorted({model for card in cards for model in models(card, "Model")})
    cpu = next(iter(models(Path("/proc/cpuinfo"), "model name")), os.uname().machine)
    return {"host": socket.gethostname(), "cpu": cpu, "gpu": ", ".join(gpus) or None}


def _files(source: Path) -> list[Path]:
    found = source.rglob("*") if source.is_dir() else [source]
    return [path for path in found if path.is_file()]


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size, status.st_ino


def _collect(sources: list[str], out: Path, earlier: dict[Path, Any]) -> dict[str, Any]:
    """Copy the fixed paths into `out`, and name the copies that this launch did not write."""
    stale = []
    for source in map(Path, sources):
        import shutil

        if not (files := _files(source)):
            return {"failure": f"wrote nothing to {source}, which was to be collected"}
        for path in files:
            copy = out / path.relative_to(source.parent)
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                with path.open("rb") as reader, copy.open("xb") as writer:
                    shutil.copyfileobj(reader, writer)
            except OSError as error:
                return {"failure": f"left {path}, which could not be collected: {error.strerror}"}
            if earlier.get(path) == _stamp(path):
                stale.append(str(copy.relative_to(out)))
    return {"stale": stale}


def _write(path: Path, content: dict[str, Any]) -> None:
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(content))
    draft.replace(path)


if __name__ == "__main__":
    # Ray kills the direct children of a worker that exits, so the work is left to a grandchild.
    if os.fork():
        os.wait()
    else:
        supervise(Path(sys.argv[1]), tied=True)
