"""What the command says when there is no op to name, and how it shows one."""

import shlex
import sys

import numpy as np
import pytest

import twinrun
from twinrun.checks.trace.blame import share_a_difference
from twinrun.contract import Criteria
from twinrun.render.text import render_text
from twinrun.report.document import new_report, read_report, strict_json
from twinrun.report.stages import Stage

SAVE = "import os, numpy; numpy.save(os.environ['TWINRUN_OUT'] + '/x.npy', [{}])"


def trace(folder, source, *flags):
    report = twinrun.trace([sys.executable, *flags, "-c", source], launches=2, dir=folder / "runs")
    assert report.first_divergence is None
    return report, render_text(report)


def test_launches_that_agree_pass_untraced(tmp_path):
    report, text = trace(tmp_path, SAVE.format(1))
    assert [stage.name for stage in report.stages] == ["untraced"]
    assert text.startswith("PASS  2 launches agree bit for bit, so no op is to blame")


def test_a_script_without_torch_fails_and_says_so(tmp_path):
    _, text = trace(tmp_path, SAVE.format("os.getpid()"))
    assert text.startswith("FAIL  the launches differ, but the script never ran a torch op")


@pytest.mark.parametrize("controls", [[], ["hash-seed"]])
def test_bisect_is_advised_only_to_a_user_who_has_not_come_from_it(tmp_path, controls):
    command = [sys.executable, "-c", SAVE.format("os.getpid()")]
    env = {"A": "b c", "HF_TOKEN": "x", "DB": "postgres://me:x@db/runs"}
    report = twinrun.trace(command, controls=controls, env=env, dir=tmp_path / "runs")
    start = "repeat --control hash-seed" if controls else "bisect"
    shown = "--env 'A=b c' --env HF_TOKEN=... --env DB=..."
    advised = f"twinrun {start} {shown} -- {shlex.join(command)}\n"
    assert render_text(report).endswith(advised)


def test_a_crash_is_an_error_with_the_log(tmp_path):
    report, text = trace(tmp_path, "raise SystemExit('no such checkpoint')")
    assert (report.verdict, "no such checkpoint" in text) == ("error", True)
    assert text.splitlines()[-1].split()[:2] == ["twinrun", "trace"]


def test_an_interpreter_that_the_tracer_cannot_reach_is_partial(tmp_path):
    report, text = trace(tmp_path, SAVE.format("os.getpid()"), "-E")
    assert (report.verdict, report.trace.outcome) == ("fail", "not_traced")
    assert "(partial result)" in text
    assert text.splitlines()[-1].split()[:2] == ["twinrun", "trace"]


def test_a_crash_under_tracing_alone_says_so(tmp_path):
    crash = "assert '/traced/' not in os.environ['TWINRUN_OUT'], 'out of memory'"
    report, text = trace(tmp_path, f"{SAVE.format('os.getpid()')}; {crash}", "-E")
    assert (report.verdict, report.trace.outcome) == ("fail", "not_traced")
    assert "a traced launch failed" in text
    assert "out of memory" in text


@pytest.mark.parametrize(("traced", "shared"), [("a", True), ("b", False)])
def test_a_difference_in_other_outputs_is_not_the_same_fault(traced, shared):
    equal = {"a": np.zeros(2), "b": np.zeros(2)}
    first, second = (twinrun.compare(equal, {**equal, name: np.ones(2)}) for name in ("a", traced))
    assert share_a_difference(first, second) is shared


def test_the_screen_is_rendered_from_the_json_alone(script, tmp_path):
    job = script("save(race(torch.ones(4)))  # guilty")
    analysis, line = job.analyse(), job.line("guilty")
    stage = Stage(name="untraced", controls=[], repeatable=False, distinct=2, runs=[])
    parts = {"first_divergence": analysis.divergence, "trace": analysis.findings}
    report = new_report("trace", Criteria(), stages=[stage], **parts)
    (tmp_path / "report.json").write_bytes(strict_json(report))
    job.path.unlink()
    text = render_text(read_report(tmp_path / "report.json"))
    assert text.startswith(f"FAIL  a race: planted.race at {job.path}:{line}\n")
    assert f"> {line} | save(race(torch.ones(4)))" in text
