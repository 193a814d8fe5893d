"""Stages, the journal and resuming."""

import dataclasses
import json
import resource
from pathlib import Path

import pytest
from msgspec.structs import replace

import twinrun
from tests.launching.jobs import held, is_alive, job, launched, release
from twinrun.contract import Criteria
from twinrun.launching.controls import Control
from twinrun.launching.journal import Journal
from twinrun.launching.launch import log_tail
from twinrun.launching.options import LaunchOptions, parse_duration
from twinrun.launching.session import open_session
from twinrun.launching.spec import StageSpec, planned_commands
from twinrun.launching.stage import StageBuilder

JOURNAL = Path("runs/journal.jsonl")
SAMPLES = Path(__file__).parents[1] / "samples"


def run_stage(spec, count, stop_early=False, **options):
    with open_session("test", [], Criteria(), LaunchOptions(Path("runs"), **options)) as session:
        return session.run_stage(spec, count, stop_early=stop_early)


def stage(code, name="s", **fields):
    return StageSpec(name, tuple(job(code)), **fields)


def test_a_count_can_be_raised_and_lowered():
    spec = stage("save(index == 2)")
    with open_session("test", [], Criteria(), LaunchOptions()) as session:
        outcomes = [session.run_stage(spec, count).stage.repeatable for count in (1, 2, 3, 2)]
    assert outcomes == [None, True, False, True]
    assert launched() == ["s_r0", "s_r1", "s_r2"]


def test_stopping_early_cancels_what_is_under_way():
    code = (
        "if index == 2: hold()\nif index == 1: hold('s_r2.held')\nif index == 0: hold('s_r2.held')"
    )
    result = run_stage(stage(code + "\nsave(index)"), 3, stop_early=True, parallel=3)
    assert [launch.index for launch in result.launches] == [0, 1]
    assert not is_alive(held("s_r2"))


def test_controls_change_the_arguments_and_any_text_names_a_stage():
    control = Control("fast", args=("--to", "{out}"), vars={"mode": "fast"})
    spec = StageSpec("../a b", ("run", "{mode}", "{size}", "{port}"), (control,), {"size": "2"})
    options = LaunchOptions(Path("runs"), wrapper=("queue", "{name}"))
    name = spec.folder_name
    assert name.startswith("___a_b_")
    assert name != dataclasses.replace(spec, name="../a+b").folder_name
    assert planned_commands(spec, 2, options)[1] == [
        *("queue", f"{name}_r1", "run", "fast", "2", "{port}", "--to", f"runs/{name}/r1/out")
    ]
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "status", "problem"),
    [
        ('{"status": "ok"}', "ok", None),
        ('{"status": "aborted"}', "aborted", "left status = 'aborted' in m.json, where 'ok' is"),
        ("[]", None, "left no status in m.json"),
        ("{", None, "not JSON"),
        (None, None, "left no manifest"),
    ],
)
def test_the_manifest_must_hold_the_required_field(text, status, problem):
    spec = stage(f"save(1)\nif {text!r}: (out / 'm.json').write_text({text!r})")
    result = run_stage(spec, 1, manifest={"path": "m.json", "status": "ok"}).stage
    assert result.runs[0].manifest_status == status
    assert problem in result.problem if problem else result.problem is None


def test_time_in_a_wrappers_queue_is_not_run_time():
    queue = "sh", "-c", 'sleep 0.5; exec "$@"', "sh"
    (launch,) = run_stage(stage("import numpy; save(1)"), 1, wrapper=queue).launches
    assert 0 < launch.seconds <= launch.result.ended - launch.result.started - 0.5


def test_progress_tells_the_stage_the_launch_and_the_time_left():
    seen = []
    run_stage(stage("save(1)"), 3, progress=seen.append)
    busy = [each for each in seen if each.running]
    assert {(each.stage, each.done, each.total) for each in busy} == {("s", n, 3) for n in range(3)}
    assert busy[0].seconds_left is None
    assert busy[-1].seconds_left >= 0


def test_disagreement_across_unlike_hardware_is_pointed_out():
    spec = stage("save(index)")
    first, second = run_stage(spec, 2).launches
    moved = dataclasses.replace(second, result=replace(second.result, host="b", cpu="Other CPU"))
    warnings = []
    for other in (second, moved):
        builder = StageBuilder(spec, Path("runs"), Criteria(), LaunchOptions())
        builder.add(first)
        builder.add(other)
        warnings.append(builder.result().warnings)
    assert warnings[0] == []
    assert "Other CPU on b" in warnings[1][0]
    assert f"--host {first.result.host}" in warnings[1][0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"command": ["true"]}, "the command"),
        ({"atol": 1}, "the contract"),
        ({"exclude": "y"}, "the choice of outputs"),
        ({"env": {"A": "1"}}, "--env"),
        ({"controls": "seed"}, "other controls"),
    ],
)
def test_a_changed_question_is_refused_on_resume(change, named):
    asked = {"command": job("save(1)"), "dir": "runs", "launches": 2}
    twinrun.repeat(**asked)
    with pytest.raises(twinrun.TwinrunError, match=named):
        twinrun.repeat(**asked | change)
    assert twinrun.repeat(**asked).passed
    assert len(launched()) == 2


def test_an_edited_script_or_a_new_thread_count_is_refused_on_resume(monkeypatch):
    twinrun.repeat(job("save(1)"), dir="runs", launches=2)
    with pytest.raises(twinrun.TwinrunError, match=r"job\.py changed"):
        twinrun.repeat(job("save(index)"), dir="runs")
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    with pytest.raises(twinrun.TwinrunError, match="OMP_NUM_THREADS changed"):
        twinrun.repeat(job("save(1)"), dir="runs")


def test_a_resume_that_launches_nothing_says_so():
    reports = [twinrun.repeat(job("save(1)"), dir="runs", launches=n) for n in (2, 2, 3)]
    assert [len(report.warnings) for report in reports] == [0, 1, 0]
    assert reports[1].warnings[0].startswith("nothing was launched")


def test_a_resume_tries_a_crash_again_and_says_so():
    command = job("assert name != 'repeat_r1'; save(1)")
    crashed, resumed = (twinrun.repeat(command, dir="runs") for _ in range(2))
    assert (crashed.verdict, resumed.verdict) == ("error", "pass")
    assert resumed.warnings == ["repeat_r1 exited with code 1, and a resume launched it again"]
    assert twinrun.repeat(command, dir="runs").warnings[0] == resumed.warnings[0]
    assert launched() == ["repeat_r0", "repeat_r1", "repeat_r1_try2", "repeat_r2"]


def test_a_resume_that_only_crashes_again_says_that_its_results_are_old():
    command = job("assert index == 0; save(1)")
    first, second = (twinrun.repeat(command, dir="runs") for _ in range(2))
    assert first.warnings == []
    assert second.warnings[-1].startswith("no new launch gave a result")


@pytest.mark.parametrize("ending", ["save(1)", "sys.exit(1)"])
def test_a_launch_left_open_in_the_journal_is_adopted_unless_it_crashed(ending):
    spec = stage(f"{ending} if name == 's_r1' else save(1)")
    run_stage(spec, 2)
    JOURNAL.write_bytes(JOURNAL.read_bytes()[:-20])
    assert run_stage(spec, 2).stage.repeatable
    assert launched() == ["s_r0", "s_r1"] + ["s_r1_try2"] * (ending != "save(1)")


def test_an_open_launch_that_is_not_wanted_does_not_hide_that_nothing_was_launched():
    command = job("save(1)")
    twinrun.repeat(command, dir="runs")
    JOURNAL.write_bytes(JOURNAL.read_bytes()[:-20])
    report = twinrun.repeat(command, dir="runs", launches=2)
    assert report.warnings[0].startswith("nothing was launched")


def test_a_crash_that_a_later_stage_outlived_is_a_result():
    command = tuple(job("assert 'broken' not in name; save(1)"))
    for _ in range(2):
        with open_session("test", command, Criteria(), LaunchOptions(Path("runs"))) as session:
            assert "code 1" in session.run_stage(StageSpec("broken", command), 1).stage.problem
            session.run_stage(StageSpec("s", command), 1)
    assert launched() == ["broken_r0", "s_r0"]


def test_a_stage_after_a_resume_does_not_vouch_for_the_crashes_before_it():
    crashing = stage("assert name != 'first_r0'; save(1)", "first")
    run_stage(crashing, 1)
    run_stage(StageSpec("second", crashing.command), 1)
    assert run_stage(crashing, 1).stage.problem is None
    assert launched() == ["first_r0", "second_r0", "first_r0_try2"]


def test_a_timeout_is_replayed_until_the_limit_is_raised():
    spec = stage("hold(); save(1)")
    for _ in range(2):
        assert "timed out" in run_stage(spec, 1, timeout=0.1).stage.problem
    release()
    assert run_stage(spec, 1).stage.runs[0].name == "s_r0_try2"


def test_a_launch_that_ended_while_its_entry_was_cut_short_is_not_repeated():
    spec = stage("save(1)")
    run_stage(spec, 2)
    JOURNAL.write_bytes(JOURNAL.read_bytes()[:-20])
    for _ in range(2):
        assert run_stage(spec, 3).stage.repeatable
    assert launched() == ["s_r0", "s_r1", "s_r2"]


def test_a_launch_that_meets_a_full_disk_is_not_a_result():
    spec = stage("if name == 's_r1': Path('/dev/full').write_text('x')\nsave(1)")
    with pytest.raises(twinrun.TwinrunError, match="s_r1 ran out of disk space"):
        run_stage(spec, 2)
    assert run_stage(spec, 2).stage.repeatable
    assert launched() == ["s_r0", "s_r1", "s_r1_try2"]


def test_a_journal_that_cannot_grow_stays_whole(cli):
    arguments = "repeat", "--dir", "runs", "-n"
    command = job("save(1)")
    cli(*arguments, 2, *command)
    before = JOURNAL.read_bytes()
    limit = len(before) + 20

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert "Make room" in cli(*arguments, 3, *command, preexec_fn=fill_disk).stderr
    assert JOURNAL.read_bytes() == before
    assert cli(*arguments, 3, *command).returncode == 0
    assert len(launched()) == 3


def test_a_folder_of_the_users_own_is_left_alone():
    Path("runs/s").mkdir(parents=True)
    with pytest.raises(twinrun.TwinrunError, match="no journal"):
        run_stage(stage("save(1)"), 1)
    assert [path.name for path in Path("runs").rglob("*")] == ["s"]


def test_a_torn_first_line_is_dropped_only_if_it_is_ours():
    JOURNAL.parent.mkdir()
    JOURNAL.write_text('{"mine": 1}')
    with pytest.raises(twinrun.TwinrunError, match="not a journal"):
        Journal(JOURNAL.parent, {})
    assert JOURNAL.read_text() == '{"mine": 1}'
    for length in (5, 30):
        JOURNAL.write_text((SAMPLES / "journal-v1.jsonl").read_text()[:length])
        Journal(JOURNAL.parent, {}).close()
        assert json.loads(JOURNAL.read_text())["fingerprint"] == {}


def test_the_stored_journal_opens_and_a_newer_or_damaged_one_is_refused():
    text = (SAMPLES / "journal-v1.jsonl").read_text()
    fingerprint = json.loads(text.splitlines()[0])["fingerprint"]
    JOURNAL.parent.mkdir()
    JOURNAL.write_text(text)
    journal = Journal(JOURNAL.parent, fingerprint)
    journal.close()
    attempt = journal.attempts["repeat", 1]
    assert (attempt.number, attempt.result.returncode) == (2, 0)
    for old, new, message in [('"version": 1', '"version": 2', "Upgrade"), ("event", "", "line 2")]:
        JOURNAL.write_text(text.replace(old, new, 1))
        with pytest.raises(twinrun.TwinrunError, match=message):
            Journal(JOURNAL.parent, fingerprint)


def test_the_end_of_a_log_is_short_and_shows_a_progress_bar_once():
    Path("log").write_bytes(b"early\n" * 9000 + b"10%\r50%\r90%\r\n\xff" + b"x" * 900 + b"\n\n")
    *_, bar, last = tail = log_tail(Path("log"))
    assert (len(tail), bar, len(last)) == (15, "90%", 300)


@pytest.mark.parametrize(
    ("text", "seconds"), [("14h", 50400), ("1h 30m", 5400), ("1.5S", 1.5), ("90", 90), (0.5, 0.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds
