import os
import signal
from pathlib import Path

from tests.launching.backends.suite import FAMILY, LauncherSuite
from tests.launching.jobs import ancestor, held, is_alive, job, launched, release, wait_for


class TestLocal(LauncherSuite):
    launcher = "local"

    def test_a_second_controller_is_refused(self, cli):
        command = job("hold(); save(1)")
        with self.repeat("--", *command) as first:
            held("repeat_r0")
            second = cli("repeat", "--dir", "runs", "--", *command)
            release()
            assert first.report()["verdict"] == "pass"
        assert second.returncode == 2
        assert "another twinrun is at work in" in second.stderr
        assert len(launched()) == 3

    def test_a_resume_ends_a_launch_whose_supervisor_was_killed_too(self):
        command = job("if name == 'repeat_r0': hold()\nsave(1, path='fixed.npy')")
        with self.repeat("--collect", "fixed.npy", "--", *command) as first:
            pid = held("repeat_r0")
            first.send_signal(signal.SIGSTOP)
            os.kill(ancestor(pid, 1), signal.SIGKILL)
        assert is_alive(pid)
        with self.repeat("--collect", "fixed.npy", "--", *command) as second:
            assert second.report()["verdict"] == "pass"
        assert not is_alive(pid)

    def test_a_supervisor_serves_launch_after_launch_and_a_killed_one_is_replaced(self):
        with self.repeat("--", *job("hold(name + '.go'); save(1)")) as run:
            supervisors = []
            for index in range(3):
                supervisors.append(ancestor(held(f"repeat_r{index}"), 2))
                if index == 1:
                    os.kill(supervisors[-1], signal.SIGKILL)
                    wait_for(lambda: not is_alive(supervisors[-1]))
                Path(f"repeat_r{index}.go").touch()
            assert run.report()["verdict"] == "pass"
        assert supervisors[0] == supervisors[1] != supervisors[2]
        assert not is_alive(supervisors[2])

    def test_a_process_that_ignores_sigterm_is_killed(self):
        with self.repeat("--", *job(FAMILY, "stubborn")) as run:
            worker = held("repeat_r0_worker")
            run.send_signal(signal.SIGINT)
            run.wait()
        assert not is_alive(worker)
