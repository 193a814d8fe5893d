"""Ordinary mistakes around a launch, which must not end in a silent pass or a bare error."""

import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twinrun
from tests.launching.jobs import job, launched, paste
from twinrun.render.text import render_text


def first_line(report):
    return render_text(report).partition("\n")[0]


@pytest.mark.parametrize(("ending", "warned"), [("", True), ("kill $!", False)])
def test_processes_left_running_are_in_the_first_line(ending, warned):
    script = f"sleep 60 & {shlex.join(job('save(1)'))}; {ending}"
    report = twinrun.repeat(["sh", "-c", script], launches=2)
    assert report.passed
    assert first_line(report).count("left processes running") == warned
    assert any("(sleep)" in warning for warning in report.warnings) == warned


def test_empty_tensors_beside_a_step_number_are_in_the_first_line():
    Path("e.pkl").write_bytes(pickle.dumps({"out": np.zeros(0), "step": 3}))
    assert "every tensor is empty" in first_line(twinrun.repeat(["cp", "e.pkl", "{out}"]))


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda out: shutil.copy("runs/repeat/r0/out/x.npy", out), "r1/out/x.npy was changed"),
        (lambda out: (out / "x.npy").unlink(), "r1/out/x.npy was deleted"),
        (lambda out: np.save(out / "y.npy", [1.0]), "r1/out/y.npy was added"),
        (lambda out: shutil.rmtree(out.parent), "r1 was deleted"),
    ],
)
def test_an_output_that_is_changed_later_stops_a_resume(slip, message):
    command = job("save(index)")
    assert twinrun.repeat(command, launches=2, dir="runs").verdict == "fail"
    slip(Path("runs/repeat/r1/out"))
    with pytest.raises(twinrun.TwinrunError, match=f"{message} after repeat_r1 ended"):
        twinrun.repeat(command, launches=2, dir="runs")


def test_a_copy_of_the_launches_with_a_note_in_it_resumes():
    command = job("save(1)")
    twinrun.repeat(command, launches=2, dir="runs")
    shutil.copytree("runs", "copy", copy_function=shutil.copy)
    Path("copy/repeat/r0/out/notes.txt").write_text("mine")
    assert twinrun.repeat(command, launches=2, dir="copy").passed
    assert len(launched()) == 2


def test_a_stored_record_of_outputs_opens():
    command = job("save(1)")
    twinrun.repeat(command, launches=2, dir="runs")
    record = Path("runs/repeat/r0/.twinrun/outputs.json")
    record.write_text('{"version": 1, "files": {"out/x.npy": {"changed_ns": 1, "xxh3": "00"}}}')
    with pytest.raises(twinrun.TwinrunError, match=r"x\.npy was changed"):
        twinrun.repeat(command, launches=2, dir="runs")


@pytest.mark.parametrize(
    ("doomed", "message"), [("../runs", "runs was deleted"), (".", "working folder .* was deleted")]
)
def test_a_folder_that_is_deleted_meanwhile_is_named(monkeypatch, doomed, message):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    code = f"save(1); __import__('shutil').rmtree(os.path.abspath({doomed!r}))"
    with pytest.raises(twinrun.TwinrunError, match=message):
        twinrun.repeat(job(code), dir="../runs")


def test_the_suggested_exclude_pastes_back():
    Path("results").mkdir()
    np.save("results/it's [old].npy", [1.0])
    command = job("save(1, path='results/x.npy')")
    problem = twinrun.repeat(command, collect="results").stages[0].problem
    quoted = problem.partition("--exclude ")[2]
    glob = subprocess.check_output(["sh", "-c", f"printf %s {quoted}"], text=True)
    assert twinrun.repeat(command, collect="results", exclude=glob, launches=2).passed


def test_an_unjudged_file_that_differs_only_in_a_late_launch_is_named():
    command = job("save(1); (out / 'answers.jsonl').write_text(str(index // 2))")
    report = twinrun.repeat(command)
    assert report.passed
    assert "answers.jsonl" in first_line(report)
    assert [(item.name, item.differs) for item in report.skipped] == [("answers.jsonl", True)]


@pytest.mark.parametrize("check", [twinrun.repeat, twinrun.bisect, twinrun.trace])
def test_a_map_is_refused(check):
    contract = {"map": [{"from": "x", "to": "y"}]}
    with pytest.raises(twinrun.TwinrunError, match="compares a job with itself"):
        check([sys.executable], contract=contract)


def test_the_next_command_keeps_the_limits_and_the_options():
    code = "save(time.time() % 1 * 1e-6, hash(os.environ['WORD']), path='fixed [1].npy')"
    options = {"env": {"WORD": "it's"}, "collect": "fixed [1].npy", "wrapper": "nice -n 1"}
    report = paste(twinrun.repeat(job(code), launches=4, atol=1e-3, **options))
    assert (report.command, report.minimal_controls) == ("bisect", ["hash-seed"])


@pytest.mark.parametrize("code", ["print(1)", "(out / 'loss.json').write_text('1')"])
def test_the_next_command_judges_what_a_job_without_tensors_gave(code):
    assert paste(twinrun.repeat(job(code), launches=2)).passed


def test_the_next_command_after_a_timeout_keeps_the_finished_launches():
    command = job("save(1); name == 'repeat_r1' and hold()")
    assert paste(twinrun.repeat(command, launches=2, timeout=2)).passed
    assert launched()[:3] == ["repeat_r0", "repeat_r1", "repeat_r1_try2"]
