"""The launchers' shared suite on real clusters, and what can befall each cluster alone."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twinrun
from tests.integration.clusters import ray_cluster, ray_token, slurm_cluster
from tests.launching.backends.suite import LauncherSuite, bisect_finds_the_cure
from tests.launching.jobs import ancestor, held, is_alive, job, launched, release, wait_for


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def within(cluster):
    with cluster as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="class")
def _ray():
    yield from within(ray_cluster())


@pytest.fixture(scope="class")
def _slurm():
    yield from within(slurm_cluster())


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queue(*options):
    return output_of("squeue", "--noheader", *options).split()


def environment_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return dict(entry.partition("=")[::2] for entry in entries)


def test_bisect_finds_the_cure_locally():
    bisect_finds_the_cure("local")


@pytest.mark.usefixtures("_ray")
class TestRay(LauncherSuite):
    launcher = "ray"

    def test_bisect_finds_the_cure_though_a_worker_is_killed(self):
        def kill_worker(pid):
            worker = ancestor(pid, 3)
            assert Path(f"/proc/{worker}/cmdline").read_text().startswith("ray::")
            os.kill(worker, signal.SIGKILL)
            wait_for(lambda: not is_alive(pid))

        assert "lost its Ray worker" in bisect_finds_the_cure("ray", kill_worker)

    @pytest.mark.parametrize(("pinning", "nodes"), [(["--cpus", 2], 2), (["--host", "right"], 1)])
    def test_launches_spread_over_the_nodes_unless_pinned(self, pinning, nodes):
        with self.repeat("-n", 2, "--parallel", 2, *pinning, "--", *job("hold(); save(1)")) as run:
            raylets = {ancestor(held(f"repeat_r{index}"), 4) for index in (0, 1)}
            release()
            assert run.report()["verdict"] == "pass"
        assert len(raylets) == nodes

    @pytest.mark.parametrize(
        ("asked", "message"),
        [(["--gpus", 4], "the most are 2 and 0"), (["--host", "away"], "no node named 'away'")],
    )
    def test_what_no_node_offers_is_refused(self, cli, asked, message):
        result = cli("repeat", "--launcher", "ray", *asked, "true")
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr

    def test_a_comparison_equals_the_local_one(self, cli):
        random = np.random.default_rng(0)
        for side in ("old", "new"):
            Path(side).mkdir()
            np.savez_compressed(f"{side}/packed", a=random.random(999), b=np.arange(9))
            np.save(f"{side}/only_{side}", np.ones(1))
            for step in range(20):
                np.save(f"{side}/x_{step}", random.random(10**5, np.float32) * (step > 3))
        os.truncate("new/x_7.npy", 999)
        reports = [
            json.loads(cli("compare", "old", "new", "--atol", 0.9, "--json", "-", *where).stdout)
            for where in ([], ["--launcher", "ray"])
        ]
        local, remote = ({**report, "created": None} for report in reports)
        assert remote == local
        assert {"identical", "differs", "missing", "error"} <= {r["status"] for r in local["rows"]}

    def test_files_that_the_nodes_do_not_see_are_refused(self, cli):
        # /proc/self is another folder in each process, as /tmp is on each host of a cluster.
        np.save("x.npy", np.ones(10**5))
        with open("x.npy") as file:
            private = f"/proc/self/fd/{file.fileno()}"
            script = (
                "from twinrun.launching.backends.ray_cluster import *\n"
                f"with connected(None) as ray: check_nodes(ray, living_nodes(ray), [{private!r}])"
            )
            options = {"pass_fds": [file.fileno()], "capture_output": True, "text": True}
            result = subprocess.run([sys.executable, "-c", script], **options)
        assert f"does not see {private} as this machine does" in result.stderr


def test_a_closed_ray_port_is_an_error_at_once(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = cli("repeat", "--launcher", "ray", "--ray-address", address, "true", timeout=120)
    assert result.returncode == 2
    assert f"cannot use Ray at {address}" in result.stderr


def test_without_an_address_ray_starts_on_loopback_and_is_gone_afterwards(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for name, value in ray_token().items():
        monkeypatch.setenv(name, value)
    with TestRay().repeat("-n", 2, "--", *job("hold(); save(1)")) as run:
        held("repeat_r0")
        family = _descendants(run.pid)
        assert environment_of(ancestor(held("repeat_r0"), 4))["RAY_USAGE_STATS_ENABLED"] == "0"
        commands = " ".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in family)
        sockets = output_of("ss", "--no-header", "--tcp", "--udp", "--all", "-np").splitlines()
        release()
        assert run.report()["verdict"] == "pass"
    assert "gcs_server" in commands
    assert "dashboard.py" not in commands  # That one calls cloud metadata addresses.
    ours = [line.split()[4:6] for line in sockets if any(f"pid={p}," in line for p in family)]
    assert ours
    assert all("127.0.0.1" in near and ("127.0.0.1" in far or "*" in far) for near, far in ours)
    wait_for(lambda: not any(map(is_alive, family)))


def _descendants(pid):
    lists = (path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(each for children in lists for c in children for each in _descendants(int(c)))]


@pytest.mark.usefixtures("_slurm")
class TestSlurm(LauncherSuite):
    launcher = "slurm"

    def test_bisect_finds_the_cure_though_a_job_is_cancelled(self):
        def cancel(pid):
            output_of("scancel", environment_of(pid)["SLURM_JOB_ID"])

        assert "was cancelled; it does not count" in bisect_finds_the_cure("slurm", cancel)

    def test_a_preempted_job_that_exits_cleanly_is_not_a_result(self):
        code = """
import signal
signal.signal(signal.SIGTERM, lambda *_: (save(-1), os._exit(0)))
if name == "repeat_r0": hold()
save(1)
"""
        with self.repeat("-n", 2, "--cpus", 4, "--", *job(code)) as run:
            held("repeat_r0")
            output_of("sbatch", "--partition=urgent", "--wrap=true")
            assert run.report()["verdict"] == "pass"
        assert "repeat_r0 was preempted" in run.messages
        assert launched() == ["repeat_r0", "repeat_r0_try2", "repeat_r1"]

    def test_queued_jobs_are_found_again_and_their_wait_is_not_run_time(self):
        arguments = "-n", 2, "--parallel", 2, "--cpus", 4, "--", *job("hold(); save(1)")
        with self.repeat(*arguments) as first:
            held("repeat_r0")
            wait_for(lambda: list(Path("runs/repeat/r1").rglob("*_submitted.pkl")))
            first.kill()
        names = ",".join(queue("--format=%j"))
        with self.repeat(*arguments) as second:
            second.stderr.readline()
            release()
            early, late = second.report()["stages"][0]["runs"]
        assert queue("--states=all", f"--name={names}", "--format=%T") == ["COMPLETED"] * 2
        assert launched() == ["repeat_r0", "repeat_r1"]
        assert late["started"] > early["ended"]

    def test_resources_reach_slurm_and_ctrl_c_empties_the_queue(self):
        host = output_of("sinfo", "--noheader", "--format=%N").strip()
        asked = "--cpus", 3, "--partition", "urgent", "--timeout", "1h", "--host", host
        with self.repeat("--parallel", 3, *asked, "--", *job("hold()")) as run:
            held("repeat_r0")
            wait_for(lambda: len(queue("--states=pending", "--format=%i")) == 2)
            assert set(queue("--format=%C,%P,%l,%n")) == {f"3,urgent,1:02:00,{host}"}
            run.send_signal(signal.SIGINT)
            assert run.wait() == 130
        assert queue() == []

    def test_a_folder_that_the_nodes_do_not_see_is_refused_before_any_launch(self):
        # /proc/self is another folder in each process, as /tmp is on each host of a cluster.
        with pytest.raises(twinrun.TwinrunError, match="does not see all of these: /proc/self/"):
            twinrun.repeat(job("save(1)"), launcher="slurm", dir="/proc/self/cwd/runs")
        assert not list(Path("runs").rglob("*_submitted.pkl"))

    def test_a_job_that_cannot_start_twinrun_is_an_error_and_is_not_tried_again(self, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONHOME", str(Path("missing").absolute()))
            with pytest.raises(twinrun.TwinrunError, match=r"before it could start.*Its log is"):
                twinrun.repeat(job("save(1)"), launcher="slurm", dir="runs")
        assert [path.name for path in Path("runs/repeat").iterdir()] == ["r0"]

    @pytest.mark.parametrize(
        ("asked", "message"), [(["--partition", "away"], "partition"), (["--gpus", 1], "gres")]
    )
    def test_a_refusal_is_passed_on(self, cli, asked, message):
        result = cli("repeat", "--launcher", "slurm", *asked, "true")
        assert result.returncode == 2
        assert "Slurm refused the job: sbatch: error" in result.stderr
        assert message in result.stderr.partition("Check")[0]
