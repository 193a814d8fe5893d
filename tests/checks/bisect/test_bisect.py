import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import twinrun
from tests.launching.jobs import job, launched, paste
from tests.workloads.answers import bisect_workload, is_right, launch_count
from twinrun.render.text import render_text
from twinrun.render.wording.stages import shell_line

CLOCK = "save(time.time())"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "most", "advice"),
    [
        ("np_spectrum", 3, "Raise -n"),
        ("np_project", 10, "np_project.py:15"),
        ("np_forecast", 8, "the clock"),
    ],
)
def test_workloads_get_their_answers(name, most, advice):
    report = bisect_workload(name, "runs")
    assert is_right(name, report), render_text(report)
    assert launch_count(report) <= most
    assert advice in render_text(report)
    assert report.bisect.skipped["deterministic-algorithms"] == "no torch"


def test_the_pasted_lines_cure_a_job_with_two_causes():
    code = "import random; print(value := random.random() + hash('x') % 10**9); save(value)"
    report = twinrun.bisect(job(code))
    cure = report.bisect.cure
    assert (report.verdict, report.minimal_controls) == ("pass", ["seed", "hash-seed"])
    assert cure.fresh
    assert cure.luck <= 0.02
    assert not cure.movement.matches_uncured
    command = job("\n".join([*cure.python, code]))
    script = "\n".join([*cure.shell, f"TWINRUN_OUT=. {shlex.join(command[:2])} by_hand_r0"])
    confirmed = Path(report.stages[-1].runs[0].log).read_text()
    assert subprocess.check_output(["sh", "-c", script], text=True) == confirmed


def test_own_controls_join_the_search_and_one_that_crashes_is_set_aside():
    code = """
assert "BROKEN" not in os.environ, "no such kernel"
time.sleep(0.1 * ("--sync" in sys.argv))
save(1.0 if "--sync" in sys.argv or name == "no_controls_r0" else time.time())
"""
    report = twinrun.bisect(job(code), controls=["BROKEN=1", "--sync always"])
    cure, (aside,) = report.bisect.cure, report.bisect.set_aside
    assert (report.minimal_controls, aside.control) == (["--sync always"], "BROKEN=1")
    assert cure.command[-2:] == ["--sync", "always"]
    assert cure.seconds >= 0.1
    assert cure.slowdown == cure.seconds / cure.uncured_seconds
    for overlap, words in [(False, "4.00x"), (True, "none beyond the noise")]:
        cure.slowdown, cure.times_overlap = 4, overlap
        assert words in render_text(report)
    assert cure.movement.matches_uncured
    assert aside.reason == "a launch with it exited with code 1"
    assert "no such kernel" in render_text(report)


def test_a_control_that_the_script_undoes_never_counts_as_tried():
    report = twinrun.bisect(job(f"os.environ['OMP_NUM_THREADS'] = '4'; {CLOCK}"))
    text = render_text(report)
    assert (report.verdict, report.minimal_controls) == ("fail", None)
    assert "not tried: single-thread, because it did not apply: OMP_NUM_THREADS was '4'" in text
    assert "  tried: seed, hash-seed, entropy\n" in text
    assert "twinrun trace" not in text  # The job has no torch.


def test_a_command_that_is_not_python_gets_unconfirmed_variables():
    python = shlex.quote(sys.executable)
    Path("job.sh").write_text(f'exec {python} -I job.py "$1" "${{MKL_CBWR:+steady}}"')
    job("save(1.0 if sys.argv[2] else time.time())")
    report = twinrun.bisect(["sh", "job.sh", "{name}"])
    assert report.minimal_controls == ["mkl-reproducible"]
    assert report.stages[-1].unconfirmed == ["mkl-reproducible"]
    assert "unconfirmed" in report.warnings[0]
    assert report.bisect.skipped["seed"] == "no receipt"


@pytest.mark.parametrize(
    ("code", "complaint"),
    [("sys.exit('out of memory')", "| out of memory"), ("", "nothing"), ("save(nan, nan)", "NaN")],
)
def test_a_job_that_gives_no_result_is_not_repeatable(code, complaint):
    report = twinrun.bisect(job(code))
    assert (report.status, report.verdict, len(launched())) == ("launch_failed", "error", 1)
    assert complaint in render_text(report)


def test_an_outage_is_an_error_and_its_log_is_shown_once():
    report = twinrun.bisect(job(f"{CLOCK} if 'no_controls_r' in name else sys.exit('queue down')"))
    assert (report.status, report.bisect.set_aside) == ("launch_failed", [])
    assert render_text(report).count("| queue down") == 1


def job_with_outage(after, code):
    """Launches crash after so many, until the file `down` is removed."""
    Path("down").touch()
    down = f"Path('down').exists() and len(Path('launched.txt').read_text().split()) > {after}"
    return job(f"sys.exit('queue down') if {down} else {code}")


@pytest.mark.parametrize(("after", "parallel"), [(2, 1), (5, 1), (8, 1), (8, 2)])
def test_a_search_goes_on_after_an_outage(after, parallel):
    command = job_with_outage(after, "save(hash('x'))")
    stopped = twinrun.bisect(command, dir="runs", parallel=parallel)
    assert (stopped.status, stopped.bisect.set_aside) == ("launch_failed", [])
    Path("down").unlink()
    report = paste(stopped) if after == 5 else twinrun.bisect(command, dir="runs")
    assert (report.minimal_controls, report.bisect.set_aside) == (["hash-seed"], [])
    results = [run.name for s in stopped.stages for run in s.runs if run.result is not None]
    assert not {f"{name}_try2" for name in results}.intersection(launched())
    assert "a resume launched it again" in report.warnings[0]


def test_a_search_that_ends_on_a_controls_own_crash_keeps_its_answer():
    code = """
assert "-z" in sys.argv or "-y" not in sys.argv, "-y needs -z"
save(1 if {"-y", "-z"} <= set(sys.argv) else time.time())
"""
    asked = {"command": job(code), "dir": "runs", "controls": ["-x", "-y", "-z"]}
    first, replayed = twinrun.bisect(**asked), twinrun.bisect(**asked)
    assert first.minimal_controls == replayed.minimal_controls == ["-y", "-z"]
    assert first.stages[-1].name.startswith("no_controls_last")
    assert (first.warnings, len(launched())) == ([], launch_count(first))


def test_a_plan_that_ends_in_an_outage_says_so_and_a_resume_drops_the_rest():
    plan = {
        "command": job_with_outage(2, "save(1 if '-b' in sys.argv else time.time())"),
        "launches": 2,
        "controls": {"a": {"args": ["-a"]}, "b": {"args": ["-b"]}},
        "stage": [{"name": "B", "controls": ["a", "b"]}],
    }
    Path("plan.json").write_text(json.dumps(plan))
    (warning,) = twinrun.bisect(plan="plan.json", dir="runs").warnings
    assert warning.startswith("the answer blames controls for only_b_r0, only_a_r0, but")
    Path("down").unlink()
    assert twinrun.bisect(plan="plan.json", dir="runs").minimal_controls == ["b"]


def test_a_spent_budget_resumes_and_repeats_no_launch():
    command = job("save(hash('x'))")
    stopped = twinrun.bisect(command, dir="runs", max_launches=8)
    assert (stopped.status, stopped.verdict) == ("budget_exhausted", "inconclusive")
    assert (len(launched()), stopped.minimal_controls) == (8, None)
    assert "the best so far, not confirmed: hash-seed" in render_text(stopped)
    report = paste(stopped)
    assert report.minimal_controls == ["hash-seed"]
    assert len(set(launched())) == len(launched()) == launch_count(report)


def test_a_result_that_comes_back_raises_the_proof_asked_for():
    code = "save(0 if 'FIX' in os.environ else index % 2)"
    report = twinrun.bisect(job(code), controls="FIX=1", max_launches=20, parallel=2)
    assert report.status == "budget_exhausted"
    assert "the best so far, not confirmed: FIX=1" in render_text(report)


def test_a_plan_without_stages_searches_the_catalogue_and_keeps_its_settings_for_the_trace():
    command = job(f"sys.modules['torch'] = os; {CLOCK}")
    plan = {"command": command, "timeout": "1m", "controls": {"mine": {"env": {"A": "b c"}}}}
    Path("plan.json").write_text(json.dumps(plan))
    report = twinrun.bisect(plan="plan.json")
    assert report.status == "no_repeatable_stage"
    assert "--env 'A=b c' --timeout 60 -- " in render_text(report)


@pytest.mark.parametrize("stages", [[], [{"name": "B", "controls": ["skip"]}]])
def test_a_control_under_which_the_differing_output_is_not_written_is_no_cure(stages):
    command = job("save(1.0, path=out / 'steady.npy'); '--skip' in sys.argv or " + CLOCK)
    plan = {"command": command, "controls": {"skip": {"args": ["--skip"]}}, "stage": stages}
    Path("plan.json").write_text(json.dumps(plan))
    report = twinrun.bisect(plan="plan.json", launches=2)
    assert (report.status, report.minimal_controls) == ("no_repeatable_stage", None)
    assert "the results lack x, which differed between launches" in render_text(report)
    assert len(launched()) == launch_count(report)


def test_a_plan_may_give_its_stage_a_name_that_twinrun_would_use():
    plan = {
        "command": job("save(1.0 if '--fix' in sys.argv else time.time())"),
        "launches": 2,
        "controls": {"fix": {"args": ["--fix"]}},
        "stage": [{"name": "no_controls", "controls": ["fix"]}],
    }
    Path("plan.json").write_text(json.dumps(plan))
    report = twinrun.bisect(plan="plan.json")
    assert [stage.name for stage in report.stages] == ["no_controls", "no_controls_"]
    assert report.minimal_controls == ["fix"]


def test_without_torch_the_next_command_tries_the_last_controls_and_is_the_last():
    first = twinrun.bisect(job("save(*os.urandom(8))"))
    before = launched()
    assert paste(first).minimal_controls == ["urandom"]
    assert len(set(launched())) == len(launched()) > len(before)
    assert paste(twinrun.bisect(job(CLOCK))).bisect.next_command is None


def test_after_a_plans_stages_the_next_command_searches_the_catalogue():
    plan = {
        "command": job("save(hash(sys.argv[2]) if os.environ['A'] else 0)", "{word}"),
        "vars": {"word": ""},
        "controls": {"mine": {"env": {"A": "b c"}, "vars": {"word": "x"}}},
        "stage": [{"name": "B", "controls": ["mine"]}],
    }
    Path("plan.json").write_text(json.dumps(plan))
    assert paste(twinrun.bisect(plan="plan.json")).minimal_controls == ["hash-seed"]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("list(futures.as_completed([]))", "Loop over the futures"),
        ("list(pool.ThreadPool(1).imap_unordered(abs, []))", "Use imap"),
    ],
)
def test_a_line_that_takes_results_as_they_finish_is_named(call, advice):
    command = job(
        f"from concurrent import futures\nfrom multiprocessing import pool\n{CLOCK}\n{call}"
    )
    report = twinrun.bisect(command)
    (lead,) = report.bisect.leads
    assert f"job.py:{len(Path('job.py').read_text().splitlines())}: " in lead
    assert (advice in lead, launch_count(report)) == (True, 4)


def test_a_judge_decides_which_launches_agree():
    code = """
shift = time.time() % 1 * 1e-6  # No change to a judge of logits.
save(*(value + shift for value in (hash(letter) % 20 for letter in "abcdefgh")))
"""
    assert twinrun.bisect(job(code), judge="logits").minimal_controls == ["hash-seed"]


def test_a_printed_command_survives_the_shell():
    words = ["printf", "%s|", "a b", "it's\n\\n é\t$HOME", "{out}"]
    assert shell_line(words).isprintable()
    printed = subprocess.check_output(["bash", "-c", shell_line(words)])
    assert printed.decode() == "a b|it's\n\\n é\t$HOME|{out}|"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to launch"),
        ({"command": ["true"], "plan": "plan.toml"}, "both given"),
        ({"command": ["true"], "launches": 1}, "two launches"),
        ({"command": ["true"], "max_launches": 0}, "too few"),
        ({"command": ["true"], "controls": "urandon"}, "Did you mean 'urandom'"),
        ({"command": ["true"], "controls": "--flag 'open"}, "cannot split"),
    ],
)
def test_bad_usage_launches_nothing(arguments, message):
    with pytest.raises(twinrun.TwinrunError, match=message):
        twinrun.bisect(**arguments)
    assert not Path("twinrun-runs").exists()
