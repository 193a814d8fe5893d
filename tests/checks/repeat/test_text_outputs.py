"""What a launch prints, and its tables and text, as outputs."""

import pytest

import twinrun
from tests.launching.jobs import job
from twinrun.render.text import render_text

LOSS = "print('step 1'); print(f'step 2 loss {0.5 + (index == 2) * 1e-6}')"


def test_printed_numbers_are_held_to_the_limits():
    exact = twinrun.repeat(job(LOSS), stdout=True)
    assert (exact.verdict, [row.name for row in exact.rows]) == ("fail", ["stdout"])
    assert "line 2" in render_text(exact)
    assert twinrun.repeat(job(LOSS), stdout=True, atol=1e-5).passed
    assert "--stdout" in twinrun.repeat(job(LOSS)).stages[0].problem


def test_a_launchs_own_folder_name_and_port_and_its_stderr_do_not_count():
    code = """
print(f"{name}: saved {out}/x.npy, served on localhost:{sys.argv[2]}.")
print(time.time(), file=sys.stderr)
save(1)
"""
    report = twinrun.repeat(job(code, "{port}"), stdout=True, launches=2)
    assert (report.verdict, {row.name for row in report.rows}) == ("pass", {"stdout", "x"})
    assert report.caveats == ["stderr differs but was not judged"]


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("print(1, file=sys.stderr)", "error"),
        ("print()", "error"),
        ("save(1); index and print('late')", "fail"),
        ("save(1); os.write(1, bytes([0, 255, index]))", "fail"),
        ("print(1); save(index, path=out / 'stdout.npy')", "fail"),
    ],
)
def test_nothing_that_is_printed_or_missing_is_overlooked(code, verdict):
    assert twinrun.repeat(job(code), stdout=True, launches=2).verdict == verdict


def test_a_printed_nan_is_in_the_first_line():
    report = twinrun.repeat(job("print('loss', nan)"), stdout=True, launches=2)
    assert report.caveats == ["the job printed NaN"]


@pytest.mark.parametrize(
    ("file", "text", "verdict"),
    [
        ("m.csv", "step,loss\n1,nan\n2,nan", "error"),
        ("m.csv", "step,loss\n1,nan\n2,0.5", "pass"),
        ("m.json", '{"step": 3, "loss": NaN}', "error"),
        ("m.json", '{"loss": 0.5, "unused": NaN}', "pass"),
    ],
)
def test_a_column_of_nans_is_no_evidence(file, text, verdict):
    command = job(f"(out / '{file}').write_text({text!r})")
    assert twinrun.repeat(command, all_files=True, launches=2).verdict == verdict


def test_a_resume_must_keep_the_option():
    command = job("save(1)")
    twinrun.repeat(command, launches=2, dir="runs")
    with pytest.raises(twinrun.TwinrunError, match="--stdout changed"):
        twinrun.repeat(command, launches=2, dir="runs", stdout=True)


@pytest.mark.parametrize("file", ["answers.jsonl", "unknown.xyz"])
def test_all_files_count_in_every_launch(file):
    command = job(f"save(1); (out / '{file}').write_text(str(index // 2))")
    assert twinrun.repeat(command, all_files=True).verdict == "fail"


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("print('loss', hash('x') / 7)", {"stdout": True}),
        ("save(1); (out / 'loss.json').write_text(str(hash('x') / 7))", {"all_files": True}),
    ],
)
def test_a_search_cures_text(code, options):
    assert twinrun.bisect(job(code), **options).minimal_controls == ["hash-seed"]


def test_a_cure_names_a_file_that_still_differs():
    code = "save(hash('x')); (out / 'answers.txt').write_text(str(time.time()))"
    report = twinrun.bisect(job(code))
    assert report.passed
    assert "answers.txt" in render_text(report).partition("\n")[0]


def test_strings_and_archives_are_outputs():
    code = """
import numpy, shutil
os.mkdir(name), numpy.save(f"{name}/words.npy", ["a", "bc"[index // 2]])
shutil.make_archive(str(out / "run"), "zip", name)
"""
    assert [run.result for run in twinrun.repeat(job(code)).stages[0].runs] == [0, 0, 1]


def test_a_search_that_the_probe_cannot_reach_advises_nothing_that_needs_it():
    report = twinrun.bisect(["sh", "-c", "echo $$"], stdout=True)
    assert (report.bisect.trace_command, report.bisect.next_command) == (None, None)
    assert len(report.warnings) <= len(report.stages)
    assert all("is unconfirmed" in warning for warning in report.warnings)
