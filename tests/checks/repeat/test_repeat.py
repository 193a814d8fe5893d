"""What counts as repeatable, and what never does."""

import json
import os
import sys
from pathlib import Path

import pytest

import twinrun
from tests.launching.jobs import is_alive, job, launched
from twinrun.render.text import render_text
from twinrun.report.document import read_report


def repeat(code, launches=2, **options):
    return twinrun.repeat(job(code), launches=launches, dir="runs", **options)


def results(report):
    return [run.result for run in report.stages[0].runs]


def test_agreement_says_what_it_proves():
    report = repeat("save(1, 2)", launches=6)
    assert report.passed
    assert report.stages[0].identical
    # 0.41^6 + 0.59^6 = 0.047, and at 0.40 it is 0.051.
    assert "at 95% confidence, that under 41% of launches" in render_text(report)
    assert "would also pass, 25% of the time" in render_text(repeat("save(1, 2)", launches=3))


def test_different_results_are_counted_and_the_first_difference_is_shown():
    report = repeat("save([1, 1, 2, 1, 3, 2][index])", launches=6)
    (stage,) = report.stages
    assert (report.verdict, stage.distinct, results(report)) == ("fail", 3, [0, 0, 1, 0, 2, 1])
    assert stage.compared == ["repeat_r0", "repeat_r2"]
    stored = read_report(Path(stage.comparison))
    assert (stored.command, stored.verdict, stored.rows[0].max_abs) == ("compare", "fail", 1)
    assert stored.rows[0].candidate_sha256
    text = render_text(report)
    assert text.startswith("FAIL  6 launches gave 3 different results\n")
    assert "result 2  2 launches  r2, r5" in text


def test_under_limits_every_two_launches_must_agree():
    report = repeat("save([0, 0.8, -0.8, -0.9][index])", launches=4, atol=1)
    assert (report.verdict, results(report)) == ("fail", [0, 0, 1, 1])
    assert report.stages[0].compared == ["repeat_r1", "repeat_r2"]


def test_under_limits_the_pair_furthest_apart_is_shown():
    report = repeat("save([5, 5.1, 4.5][index])", launches=3, atol=1)
    assert render_text(report).startswith("PASS  3 launches agree within the contract")
    assert report.rows[0].max_abs == pytest.approx(0.6)


def test_signed_zeros_and_nans_in_the_same_places_agree():
    report = repeat("save(nan, [0.0, -0.0][index], 1)")
    assert report.passed
    assert "NaNs in the same places" in report.warnings[0]


def test_a_tensor_that_one_launch_lacks_is_a_difference():
    assert repeat("save(1)\nif index: save(1, path=out / 'y.npy')").verdict == "fail"


def test_a_pass_names_the_files_that_were_not_compared():
    report = repeat("save(1); (out / 'text.txt').write_text(name)")
    assert "not compared, no tensors inside: text.txt\n" in render_text(report)


def test_excluded_tensors_do_not_count():
    code = "save(1); save(index, path=out / 'clock.npy'); save(nan, nan, path=out / 'mask.npy')"
    assert repeat(code, exclude=["clock", "mask"]).stages[0].identical


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("save(1); sys.exit(3)", "exited with code 3"),
        ("save(1); os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("", "wrote nothing to"),
        ("(out / 'notes.txt').write_text('done')", "wrote no tensors, only files such as notes"),
        ("save()", "wrote only empty tensors"),
        ("save(nan)", "gave only NaN in x"),
        ("save(nan, nan); save(1, path=out / 'ids.npy')", "gave only NaN in x"),
        ("save(1, 2); os.truncate(out / 'x.npy', 70)", "left an unreadable output"),
        ("save(1); os.utime(out / 'x.npy', (0, 0))", "left only stale files"),
        ("save(1, path='x.npy'); (out / 'x.npy').symlink_to(Path.cwd() / 'x.npy')", "as a link"),
    ],
)
def test_these_are_never_repeatable(code, problem):
    report = repeat(f"print('last words', flush=True)\n{code}")
    (stage,) = report.stages
    assert (report.verdict, stage.repeatable, stage.distinct) == ("error", None, 0)
    assert problem in stage.problem
    assert "| last words" in render_text(report)
    assert read_report(Path(stage.comparison)).verdict == "error"
    assert launched() == ["repeat_r0"]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("save(index, path='x.npy'); os.link('x.npy', out / 'x.npy')", "as a hard link"),
        ("out.rmdir(); out.symlink_to(Path.cwd() / 'fixed'); save(index)", "as a link"),
    ],
)
def test_a_file_that_launches_share_is_not_compared_with_itself(code, problem):
    Path("fixed").mkdir()
    report = repeat(code)
    assert report.verdict == "error"
    assert problem in report.stages[0].problem


def test_a_hard_link_within_one_launch_is_an_output():
    assert repeat("save(1); os.link(out / 'x.npy', out / 'latest.npy')").passed


@pytest.mark.parametrize(
    ("selection", "verdict"),
    [
        ({"exclude": "*0"}, "error"),
        ({"exclude": "ckpt_*"}, "pass"),
        ({"include": ["x", "*:w"]}, "error"),
        ({"include": "x"}, "pass"),
    ],
)
def test_an_unreadable_file_is_excused_only_as_compare_excuses_it(selection, verdict):
    # In a late launch, whose digest is known, no comparison would notice the file.
    code = "import numpy; save(1); numpy.savez(out / 'ckpt_10', w=[1.0])"
    if selection == {"exclude": "*0"}:
        code = "save(1)"
    code += "\nif index == 2: (out / 'ckpt_10.npz').write_bytes(b'PK\\3\\4 cut short')"
    assert repeat(code, launches=3, **selection).verdict == verdict


def test_a_late_crash_undoes_agreement_but_not_a_difference():
    report = repeat("save(1); sys.exit(index == 2)", launches=4)
    assert (report.verdict, results(report)) == ("error", [0, 0, None])
    assert read_report(Path(report.stages[0].comparison)).verdict == "error"
    differing = twinrun.repeat(job("save(index); sys.exit(index == 2)"))
    assert differing.verdict == "fail"
    assert "then repeat_r2 exited with code 1" in render_text(differing)


@pytest.mark.parametrize(
    ("rule", "verdict", "problem"),
    [
        ({"gate": False}, "inconclusive", "nothing was judged"),
        ({"finite": True}, "error", "both break the contract"),
        ({"match": "latent"}, "error", "fits no row"),
    ],
)
def test_equal_launches_do_not_pass_a_contract_that_cannot(rule, verdict, problem):
    report = repeat("save(1, float('inf'))", contract={"rule": [rule]})
    assert report.verdict == verdict
    assert problem in report.stages[0].problem


def test_a_missing_program_is_named():
    problem = twinrun.repeat(["./no-such-program"]).stages[0].problem
    assert "could not start ./no-such-program: No such file or directory" in problem


def test_a_control_that_did_not_apply_is_an_error():
    python, *rest = job("save(1)")
    report = twinrun.repeat([python, "-I", *rest], controls="seed")
    assert report.verdict == "error"
    assert "ran without the control seed" in report.stages[0].problem


def test_a_command_that_is_not_python_gets_variables_unconfirmed():
    twinrun.repeat(job("save(1, path='model.npy')"))
    script = 'test "$PYTHONHASHSEED" = 0 && cp model.npy "$TWINRUN_OUT"'
    report = twinrun.repeat(["sh", "-c", script], controls=["hash-seed"])
    assert report.passed
    assert "controls: hash-seed (unconfirmed)" in render_text(report)


def test_collect_copies_files_and_folders_and_leaves_the_originals():
    code = "os.makedirs('d/e', exist_ok=True); save(1, path='d/e/y.npy'); save(index, path='z.npy')"
    report = repeat(code, collect=["d", "z.npy"])
    assert {row.name: row.status for row in report.rows} == {"d/e/y": "identical", "z": "differs"}
    assert Path("z.npy").exists()


def test_collect_follows_links_to_folders_but_not_in_circles():
    Path("d").mkdir()
    Path("scratch").mkdir()
    Path("d/big").symlink_to("../scratch")
    Path("scratch/back").symlink_to("../d")
    Path("d/up").symlink_to("..")
    report = repeat("save(1, path='d/a.npy'); save(index, path='d/big/b.npy')", collect="d")
    assert {r.name: r.status for r in report.rows} == {"d/a": "identical", "d/big/b": "differs"}


def test_a_collected_file_left_by_the_launch_before_is_stale():
    code = "os.makedirs('d', exist_ok=True); save(1, path='d/a.npy')\n"
    report = repeat(code + "if not index: save(1, path='d/b.npy')", collect="d")
    assert report.verdict == "error"
    assert "repeat_r1 did not write b.npy, which is stale" in report.stages[0].problem


def test_a_path_to_collect_must_be_written():
    assert "which was to be collected" in repeat("save(1)", collect="y.npy").stages[0].problem


def test_the_wrapper_comes_first_and_only_the_outputs_are_compared():
    code = "os.mkdir(out / 'y'); save(index); save(len(os.environ['NOTE']), path=out / 'y/z.npy')"
    report = repeat(code, wrapper="env 'NOTE={name} x'", outputs="y")
    assert [row.name for row in report.rows] == ["z"]
    assert report.passed
    assert report.stages[0].runs[1].command[:3] == ["env", "NOTE=repeat_r1 x", sys.executable]


def test_caches_are_shared_only_on_request(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", "mine")
    command = job("save(os.environ['TRITON_CACHE_DIR'] == 'mine')")
    for warm in (False, True):
        report = twinrun.repeat(command, launches=2, warm_caches=warm)
        assert twinrun.load(report.stages[0].runs[0].output)["x"] == [warm]
    assert len(list(Path("twinrun-runs").iterdir())) == 2


def test_a_child_left_in_the_background_cannot_touch_later_launches():
    code = "import subprocess; save(subprocess.Popen(['sleep', '600']).pid)"
    run = repeat(code).stages[0].runs[0]
    assert not is_alive(int(twinrun.load(run.output)["x"][0]))


def test_odd_paths_and_arguments_arrive_as_typed(cli):
    argument = os.fsdecode(b"caf\xe9 {out")
    command = job(f"assert sys.argv[2] == {argument!a}; save(1)", argument)
    for _ in range(2):
        result = cli("repeat", "--dir", "my {name} é", "--control", "seed", "--json", "-", *command)
        assert json.loads(result.stdout)["verdict"] == "pass"
    assert len(launched()) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"launches": 1}, "takes two launches"),
        ({"controls": "sead"}, "Did you mean 'seed'"),
        ({"timeout": "soon"}, "not a time limit"),
        ({"timeout": 0}, "not a time limit"),
        ({"parallel": 0}, "--parallel is 0"),
        ({"parallel": 2, "collect": "x"}, "overwrite each other"),
        ({"collect": "."}, "overlap"),
        ({"collect": ["a/x", "b/x"]}, "same name"),
        ({"outputs": "../r0/out"}, "relative path inside"),
        ({"gpus": 1}, "add --launcher ray or slurm"),
        ({"launcher": "slurn"}, "Did you mean 'slurm'"),
        ({"wrapper": "gpu 'run"}, "cannot split the wrapper"),
        ({"env": {"": "1"}}, "KEY=VALUE"),
        ({"dir": "job.py"}, "cannot keep launches in"),
    ],
)
def test_bad_options_are_refused_before_any_launch(options, message):
    with pytest.raises(twinrun.TwinrunError, match=message):
        twinrun.repeat(job("save(1)"), **options)
    assert not launched()


def test_a_command_in_one_string_is_refused():
    with pytest.raises(twinrun.TwinrunError, match="Give a list"):
        twinrun.repeat("python job.py")
