"""Small jobs to launch, and ways to watch them."""

import json
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from twinrun.render.text import render_text
from twinrun.report.document import read_report

# Without NumPy, a launch starts in a few milliseconds.
_PRELUDE = """
import json, os, struct, sys, time
from pathlib import Path

out, name = Path(os.environ["TWINRUN_OUT"]), sys.argv[1]
index = int(name.rpartition("_r")[2].partition("_")[0])
nan = float("nan")

def save(*values, path=None):
    header = str({"descr": "<f8", "fortran_order": False, "shape": (len(values),)}).encode()
    head = b"\\x93NUMPY\\x01\\x00" + struct.pack("<H", len(header) + 1) + header + b"\\n"
    Path(path or out / "x.npy").write_bytes(head + struct.pack(f"<{len(values)}d", *values))

def hold(gate="go"):
    \"\"\"Leave our pid, and wait until the test makes a file.\"\"\"
    Path(f"{name}.tmp").write_text(f"{os.getpid()}")
    os.rename(f"{name}.tmp", f"{name}.held")
    while not os.path.exists(gate):
        time.sleep(0.02)

with open("launched.txt", "a") as file:
    print(name, file=file)
"""


def job(code, *arguments):
    """A command that runs `code` with `out`, `name`, `index`, `save` and `hold` at hand."""
    Path("job.py").write_text(_PRELUDE + code)
    return [sys.executable, "job.py", "{name}", *arguments]


def launched():
    """The names of the launches that have really started, in order."""
    path = Path("launched.txt")
    return path.read_text().split() if path.exists() else []


def paste(report):
    """Give the last line of the report to a shell, and return the report of that command."""
    program, command, rest = render_text(report).splitlines()[-1].split(maxsplit=2)
    assert program == "twinrun"
    start = shlex.join([sys.executable, "-m", program, command, "--json", "pasted.json"])
    subprocess.run(["bash", "-c", f"{start} {rest}"], capture_output=True)
    return read_report(Path("pasted.json"))


def held(name):
    """Wait until this launch calls `hold`, and return its pid."""
    wait_for(Path(f"{name}.held").exists)
    return int(Path(f"{name}.held").read_text())


def release():
    Path("go").touch()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_alive(pid):
    try:
        return _status(pid)[0] != "Z"
    except OSError:
        return False


def ancestor(pid, generations):
    for _ in range(generations):
        pid = int(_status(pid)[1])
    return pid


class Controller(subprocess.Popen):
    """twinrun in a process of its own, for tests that interrupt it. It works in `runs`."""

    def __init__(self, command, *arguments):
        program = [sys.executable, "-m", "twinrun", command, "--dir", "runs", "--json", "-"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell's background jobs ignore Ctrl-C, and their children inherit that.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        super().__init__([*program, *map(str, arguments)], preexec_fn=heed, **pipes)

    def report(self):
        text, self.messages = self.communicate(timeout=300)
        assert text, self.messages
        return json.loads(text)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
