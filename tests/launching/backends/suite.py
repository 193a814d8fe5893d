"""What every launcher must do. A subclass names the launcher, and sees that it is running."""

import json
import signal
import socket
from pathlib import Path

from tests.launching.jobs import Controller, held, is_alive, job, launched, release, wait_for

# Like torchrun, it starts its worker in a session of its own. The worker ignores SIGTERM.
FAMILY = """
import subprocess
if "worker" in sys.argv:
    import signal
    signal.signal(signal.SIGTERM, signal.SIG_IGN if "stubborn" in sys.argv else signal.SIG_DFL)
    name += "_worker"
else:
    subprocess.Popen([sys.executable, *sys.argv, "worker"], start_new_session=True)
print("waiting for data", flush=True)
hold()
"""


class LauncherSuite:
    launcher = None

    def repeat(self, *arguments):
        return Controller("repeat", "--launcher", self.launcher, *arguments)

    def test_a_launch_gets_its_own_place_and_the_controls(self, monkeypatch):
        monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")
        monkeypatch.setenv("SERVICE_PASSWORD", "open-sesame")
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        code = """
import random, socket
assert not list(out.iterdir()) and sys.argv[2:4] == [str(out), "{other} $HOME"]
assert os.environ["MASTER_PORT"] == sys.argv[4] and os.environ["MKL_CBWR"] == "COMPATIBLE"
assert "OMP_NUM_THREADS" not in os.environ
socket.create_server(("127.0.0.1", int(sys.argv[4]))).close()
cache = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
cache.mkdir(parents=True)
print("to stdout"); print("to stderr", file=sys.stderr)
save(random.random(), hash("text"))
"""
        command = job(code, "{out}", "{other} $HOME", "{port}")
        controls = "--control", "seed", "--control", "hash-seed"
        with self.repeat("-n", 2, *controls, "--env", "MASTER_PORT={port}", "--", *command) as run:
            report = run.report()
        (stage,) = report["stages"]
        assert (run.returncode, stage["repeatable"], stage["distinct"]) == (0, True, 1), stage
        assert (stage["controls"], stage["unconfirmed"]) == (["seed", "hash-seed"], [])
        for index, each in enumerate(stage["runs"]):
            assert each["command"][2:4] == [f"repeat_r{index}", each["output"]]
            assert each["host"] == socket.gethostname()
            assert each["device"]
            assert each["started"] < each["ended"]
            assert set(Path(each["log"]).read_text().splitlines()) == {"to stdout", "to stderr"}
        stored = (path.read_bytes() for path in Path("runs").rglob("*") if path.is_file())
        assert not any(b"open-sesame" in content for content in stored)

    def test_parallel_launches_overlap_up_to_the_limit(self):
        with self.repeat("--parallel", 2, "--", *job("hold(name + '.go'); save(index % 2)")) as run:
            held("repeat_r0")
            held("repeat_r1")
            assert len(launched()) == 2
            Path("repeat_r1.go").touch()
            held("repeat_r2")
            Path("repeat_r2.go").touch()
            Path("repeat_r0.go").touch()
            (stage,) = run.report()["stages"]
        assert run.returncode == 1
        assert [each["result"] for each in stage["runs"]] == [0, 1, 0]

    def test_a_crash_is_an_error_with_the_end_of_its_log(self):
        with self.repeat("--", *job("save(1); print('out of memory'); sys.exit(7)")) as run:
            (stage,) = run.report()["stages"]
        assert (run.returncode, stage["repeatable"]) == (2, None)
        assert stage["problem"] == "repeat_r0 exited with code 7"
        assert stage["log_tail"] == ["out of memory"]
        assert launched() == ["repeat_r0"]

    def test_a_timeout_ends_every_process_of_the_launch(self):
        with self.repeat("--timeout", "3s", "--", *job(FAMILY)) as run:
            (stage,) = run.report()["stages"]
        assert (run.returncode, stage["problem"]) == (2, "repeat_r0 timed out after 3 s")
        assert "waiting for data" in stage["log_tail"]
        assert not is_alive(held("repeat_r0"))
        assert not is_alive(held("repeat_r0_worker"))

    def test_ctrl_c_ends_every_launch_and_says_how_to_resume(self):
        with self.repeat("--parallel", 2, "--", *job(FAMILY)) as run:
            pids = [held(f"repeat_r{index}{part}") for index in (0, 1) for part in ("", "_worker")]
            run.send_signal(signal.SIGINT)
            _, messages = run.communicate(timeout=60)
        assert run.returncode == 130
        assert "to resume, run the same command with --dir runs" in messages
        wait_for(lambda: not any(map(is_alive, pids)), seconds=10)

    def test_a_killed_controller_resumes_and_repeats_no_finished_launch(self):
        command = job("save(0)\nif index == 1: hold()\nsave(1)")
        with self.repeat("--", *command) as first:
            pid = held("repeat_r1")
            first.kill()
        if self.launcher != "slurm":
            wait_for(lambda: not is_alive(pid))
        with self.repeat("--", *command) as second:
            assert "resuming in runs; finished launches: 1" in second.stderr.readline()
            release()
            assert second.report()["verdict"] == "pass"
        again = [] if self.launcher == "slurm" else ["repeat_r1_try2"]
        assert launched() == ["repeat_r0", "repeat_r1", *again, "repeat_r2"]


def bisect_finds_the_cure(launcher, disturb=None):
    """Search a job whose sum follows a set's order. `disturb` gets the pid of its second launch."""
    code = """
if len(Path("launched.txt").read_text().split()) == 2:
    save(-1)
    name = "second"
    hold()
save(*map(ord, {*"abcdefghijklmnop"}))
"""
    if disturb is None:
        release()
    with Controller("bisect", "--launcher", launcher, "--", *job(code)) as run:
        if disturb:
            disturb(held("second"))
        report = run.report()
    assert (report["status"], report["minimal_controls"]) == (
        "repeatable_stage_found",
        ["hash-seed"],
    ), json.dumps(report["stages"])
    counted = [each["name"] for stage in report["stages"] for each in stage["runs"]]
    assert set(launched()) - set(counted) == ({launched()[1]} if disturb else set())
    return run.messages
