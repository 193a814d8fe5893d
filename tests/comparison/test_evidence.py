"""A pass says no more than was judged."""

import json
import os
import pickle
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import twinrun
from twinrun.checks.calibrate.contract import contract_text
from twinrun.checks.calibrate.limits import calibrate
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.run import take_snapshot
from twinrun.comparison.compare import compare_collections
from twinrun.comparison.metrics.measure import measure_all
from twinrun.contract import Criteria
from twinrun.render.text import render_text
from twinrun.sources import collect


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for run in "ab":
        Path(run).mkdir()
        np.save(f"{run}/mean.npy", np.ones(3))


def write(name, old, new):
    for run, content in (("a", old), ("b", new)):
        if content is not None:
            Path(run, name).write_bytes(content.encode() if isinstance(content, str) else content)


def first_line(report):
    return render_text(report).partition("\n")[0]


def skipped(report):
    return {item.name: item.differs for item in report.skipped}


def test_files_that_gave_no_row_are_compared_as_bytes_and_named():
    write("field.grib", b"GRIB\0\1", b"GRIB\0\2")
    write("config.yaml", "same", "same")
    write("extra.dat", None, "new")
    report = twinrun.compare("a", "b")
    assert skipped(report) == {"config.yaml": False, "extra.dat": True, "field.grib": True}
    assert first_line(report) == (
        "PASS  1 tensor identical; extra.dat, field.grib differ but were not judged"
    )
    assert "--all-files" in render_text(report)
    assert report.warnings == []


def test_the_first_line_names_a_few_files_and_logs_last():
    for name in ("0.log", "1.log", "2.log", "3.log", "answers.dat"):
        write(name, "old", "new")
    assert "answers.dat, 0.log, 1.log and 2 more differ" in first_line(twinrun.compare("a", "b"))


@pytest.mark.parametrize("option", [{"all_files": True}, {"contract": {"all_files": True}}])
def test_all_files_holds_other_files_to_their_bytes(option):
    write("field.grib", b"GRIB\0\1", b"GRIB\0\2")
    write("config.yaml", "same", "same")
    report = twinrun.compare("a", "b", **option)
    statuses = {row.name: row.status for row in report.rows}
    assert statuses == {"config.yaml": "identical", "field.grib": "differs", "mean": "identical"}
    assert (report.skipped, report.not_compared) == ([], [])
    assert "first at byte 5" in render_text(report)


def test_no_limit_forgives_a_byte():
    write("field.grib", b"GRIB\0\1", b"GRIB\0\2")
    assert twinrun.compare("a", "b", all_files=True, atol=10).verdict == "fail"


@pytest.mark.parametrize("all_files", [False, True])
@pytest.mark.parametrize("glob", ["run.log", "run", "*.log"])
def test_an_excluded_file_is_neither_judged_nor_in_the_first_line(glob, all_files):
    write("run.log", "took 3 s", "took 4 s")
    report = twinrun.compare("a", "b", exclude=glob, all_files=all_files)
    assert (first_line(report), report.warnings) == ("PASS  1 tensor identical", [])


def test_a_run_of_other_files_alone_names_the_option():
    for run in "ab":
        os.remove(f"{run}/mean.npy")
    write("config.yaml", "same", "same")
    with pytest.raises(twinrun.TwinrunError, match="--all-files"):
        twinrun.compare("a", "b")
    assert twinrun.compare("a", "b", all_files=True).passed


def test_string_tensors_are_exact_under_any_limit_and_shown():
    old, new = np.array(["bird", "cat"]), np.array(["bird", "dog"])
    report = twinrun.compare({"labels": old}, {"labels": new}, atol=1)
    assert report.verdict == "fail"
    assert "at [1]: baseline 'cat', candidate 'dog'" in render_text(report)
    assert twinrun.compare({"labels": old}, {"labels": old.astype("U20")}).passed
    numbers = twinrun.compare({"labels": old}, {"labels": np.ones(2)}, allow_dtype_change=True)
    assert numbers.verdict == "fail"


@pytest.mark.parametrize("new", [{"tag": "b"}, {}])
def test_a_python_string_is_named_and_does_not_fail(new):
    x = {"x": np.ones(2)}
    write("out.pkl", pickle.dumps(x | {"tag": "a"}), pickle.dumps(x | new))
    report = twinrun.compare("a", "b", all_files=True)
    assert report.passed
    assert "out:tag differs" in first_line(report)
    assert twinrun.compare(snapshot_of("b"), "a", exclude="out:x").caveats == [
        "out:tag was not compared"
    ]


def snapshot_of(run, **options):
    Path("s.snapshot.json").write_text(snapshot_text(take_snapshot(collect(run), **options)))
    return "s.snapshot.json"


def test_a_snapshot_holds_strings_and_on_request_every_file():
    for run in "ab":
        np.save(f"{run}/labels.npy", np.array(["bird", "cat"]))
    write("field.grib", b"GRIB\0\1", b"GRIB\0\1")
    path = snapshot_of("a", all_files=True)
    assert json.loads(Path(path).read_text())["edition"] == 2
    assert first_line(twinrun.compare(path, "b")) == "PASS  3 tensors identical"
    np.save("b/labels.npy", np.array(["bird", "dog"]))
    write("field.grib", None, b"GRIB\0\2")
    rows = twinrun.compare(path, "b", relative_l2=0.9).rows
    assert [row.name for row in rows if row.status == "differs"] == ["field.grib", "labels"]


@pytest.mark.parametrize("all_files", [False, True])
def test_what_a_snapshot_could_not_hold_is_named_and_does_not_fail(all_files):
    path = snapshot_of("a")
    assert "edition" not in json.loads(Path(path).read_text())
    np.save("b/labels.npy", np.array(["bird", "dog"]))
    write("field.grib", None, b"GRIB\0\2")
    report = twinrun.compare(path, "b", all_files=all_files)
    assert (report.verdict, skipped(report)) == ("pass", {"labels": None, "field.grib": None})
    assert "were not compared" in first_line(report)


def test_calibrate_writes_all_files_only_when_asked_and_refuses_text_that_moves():
    write("answer.dat", "Paris", "Paris")
    launches = [collect("a"), collect("b")]
    assert "all_files" not in contract_text(calibrate(launches, 3))
    assert "\nall_files = true\n" in contract_text(calibrate(launches, 3, all_files=True))
    write("answer.dat", None, "Lyon!")
    launches = [collect("a"), collect("b")]
    assert "answer.dat differs" in calibrate(launches, 3).caveats[0]
    refused = [row.name for row in calibrate(launches, 3, all_files=True).rows if row.refusal]
    assert refused == ["answer.dat"]


def test_first_means_first_saved():
    layers = {name: np.ones(4) for name in ("embed", "self_attn", "mlp", "final_norm")}
    moved = {name: values + (name != "embed") for name, values in layers.items()}
    write("layers.pkl", pickle.dumps(layers), pickle.dumps(moved))
    report = twinrun.compare("a", "b")
    assert first_line(report).endswith("first at layers:self_attn")
    assert [row.name for row in report.rows][:2] == ["layers:embed", "layers:final_norm"]


def test_a_side_or_a_part_of_it_compared_with_itself():
    assert "a is compared with itself" in first_line(twinrun.compare("a", "./b/../a"))
    Path("a/latents").mkdir()
    np.save("a/latents/x.npy", np.ones(3))
    os.symlink("../a/latents", "b/latents")
    assert "latents/x is compared with itself" in first_line(twinrun.compare("a", "b"))
    assert "itself" in first_line(twinrun.compare("a", "b", include="latents/*"))
    assert "itself" not in first_line(twinrun.compare("a", "b", include="mean"))


def test_a_step_number_does_not_hide_that_every_tensor_is_empty():
    report = twinrun.compare(*({"out": np.zeros(0), "step": 3} for _ in "ab"))
    assert "every tensor is empty" in first_line(report)
    moved = twinrun.compare({"out": np.zeros(0), "step": 3}, {"out": np.zeros(0), "step": 4})
    assert "--exclude" not in render_text(moved)


@pytest.mark.parametrize("names", [["t[0]"], ["t[0]_1", "t[0]_2"], ["w*", "x?"]])
def test_a_suggested_exclude_leaves_out_the_numbers_and_nothing_else(names):
    def run(time):
        return dict.fromkeys(names, time) | {key: np.ones(2) for key in ("t0", "t0_1", "wa", "xa")}

    advice = render_text(twinrun.compare(run(1.0), run(2.0))).partition("leave them out: ")[2]
    report = twinrun.compare(run(1.0), run(2.0), exclude=shlex.split(advice)[1::2])
    assert (report.verdict, report.excluded) == ("pass", len(names))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"contract": {"rule": [{"atol": 0.1, "mismatch_fraction": 1}]}}, "mismatch_fraction = 1"),
        ({"contract": {"rule": [{"cosine_min": -1}]}}, "cosine_min = -1 can never fail"),
        ({"contract": {"contract": {"scope": "x"}, "rule": [{"atol": 1}]}}, "outside [contract]"),
        ({"read_as": "*.data=float32"}, "'*.data' fits no file"),
        ({"exclude": "typo"}, "'typo' fits no row"),
    ],
)
def test_a_slip_is_in_the_first_line(options, words):
    report = twinrun.compare("a", "b", **options)
    assert report.passed
    assert words in first_line(report)
    assert len(report.warnings) == 1


def test_a_file_rewritten_after_it_was_read_does_not_pass_under_its_new_hash():
    def measure_then_rewrite(tasks, progress):
        outcomes = list(measure_all(tasks, progress))
        np.save("b/mean.npy", np.zeros(300))
        yield from outcomes

    sides = collect("a"), collect("b")
    report = compare_collections(*sides, Criteria(), hash_files=True, measure=measure_then_rewrite)
    assert (report.verdict, report.rows[0].candidate_sha256) == ("error", None)


def write_run(folder, contents):
    """Every value in `contents` ends up in one file, which is named as its key begins."""
    folder.mkdir()
    np.save(folder / "plain.npy", contents["plain"])
    np.save(folder / "labels.npy", contents["labels"])
    np.savez(folder / "bundle.npz", ids=contents["bundle.ids"], names=contents["bundle.names"])
    with zipfile.ZipFile(folder / "bundle.npz", "a") as bundle:
        bundle.writestr("readme", contents["bundle.member"])
    nest = {key: value for key, value in contents.items() if key.startswith("nest.")}
    (folder / "nest.pkl").write_bytes(pickle.dumps(nest))
    (folder / "settings.pkl").write_bytes(pickle.dumps({"seed": contents["settings"]}))
    with zipfile.ZipFile(folder / "packed.zip", "w") as packed:
        packed.writestr("notes.txt", contents["packed.notes"])
        packed.writestr("inner.pkl", pickle.dumps({"y": contents["packed.inner"]}))
    (folder / "answers.jsonl").write_text(json.dumps({"text": contents["answers"]}))
    (folder / "table.csv").write_text(
        f"name,score\n{contents['table.name']},{contents['table.score']}"
    )
    (folder / "notes.txt").write_text(contents["notes"])
    (folder / "field.grib").write_bytes(b"GRIB" + contents["field"])


def changed(value, random):
    if isinstance(value, int | float):
        return value + 1
    if isinstance(value, np.ndarray):
        value, at = value.copy(), random.integers(value.size)
        value.flat[at] = changed(value.flat[at].item(), random)
        return value
    at = random.integers(len(value))
    return value[:at] + (b"#" if isinstance(value, bytes) else "#") + value[at + 1 :]


@pytest.mark.parametrize("all_files", [False, True])
def test_any_one_change_either_does_not_pass_or_is_named_in_the_first_line(all_files):
    random = np.random.default_rng(all_files)
    words = np.array(["bird", "cat", "dog"])
    contents = {
        "plain": random.standard_normal((3, 4)),
        "labels": words,
        "bundle.ids": np.arange(9),
        "bundle.names": words,
        "bundle.member": b"not an array",
        "nest.x": random.standard_normal(5).astype("f2"),
        "nest.step": 3,
        "nest.prompt": "a cat on a mat",
        "nest.long": "word " * 5000,
        "nest.key": b"short bytes",
        "nest.jpeg": b"long bytes" * 5000,
        "settings": 7,
        "packed.notes": "loss 0.25 at step 3",
        "packed.inner": random.standard_normal(4),
        "answers": "Paris",
        "table.name": "alpha",
        "table.score": 0.5,
        "notes": "loss 0.25 at step 3\n    done",
        "field": b"\0\1\2\3" * 100,
    }
    write_run(Path("old"), contents)
    write_run(Path("same"), contents)
    unchanged = twinrun.compare("old", "same", all_files=all_files)
    assert (unchanged.verdict, unchanged.caveats) == ("pass", [])
    for key, value in [*contents.items()] * 2:
        write_run(Path("new"), contents | {key: changed(value, random)})
        report = twinrun.compare("old", "new", all_files=all_files)
        assert not report.passed or key.partition(".")[0] in first_line(report), key
        shutil.rmtree("new")


def test_two_runs_of_text_alone_are_not_taken_for_one():
    for run in "ab":
        os.remove(f"{run}/mean.npy")
    write("answer.dat", "Paris", "Paris")
    assert twinrun.compare("a", "b", all_files=True).caveats == []


@pytest.mark.parametrize("new", [b"\0ok", b"\0ok, after a retry"])
def test_a_log_that_is_only_shown_may_have_any_length(new):
    write("run.trace", b"\0ok, done", new)
    contract = {"rule": [{"match": "run*", "gate": False}]}
    report = twinrun.compare("a", "b", all_files=True, contract=contract)
    assert [row.status for row in report.rows] == ["identical", "not_judged"]
    assert report.passed


def test_a_rescale_leaves_the_strings_among_its_rows_alone():
    run = {"labels": np.array(["bird", "cat"]), "x": np.arange(3, dtype="u1")}
    rule = {"rescale": {"from": [0, 255], "to": [-1, 1]}, "atol": 0.01}
    assert twinrun.compare(run, run, contract={"rule": [rule]}).passed


def test_rows_of_one_side_beside_changed_text_and_values():
    old, new = {"x": np.ones(2), "tag": "a"}, {"x": np.zeros(2), "tag": "b", "extra": np.ones(2)}
    write("out.pkl", pickle.dumps(old), pickle.dumps(new))
    _, extra, x = twinrun.compare("a", "b").rows
    assert (extra.status, x.status) == ("missing", "differs")
    assert x.notes == ("text beside it differs, and is not judged: tag",)
