import os
import subprocess
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from twinrun import TwinrunError
from twinrun.pytest_plugin.fixture import Checker

VALUES = np.linspace(1, 2, 1000)
SUITE = """
import os
import numpy as np
import pytest

VALUES = np.linspace(1, 2, 1000) * float(os.environ["GAIN"])

@pytest.mark.parametrize("case", ["a/b", "a_b"])
def test_nest(twinrun, case):
    twinrun.check({"x": [VALUES, len(case)], case: VALUES}, relative_l2=1e-4)

class TestModel:
    def test_folder(self, twinrun, tmp_path):
        np.save(tmp_path / "out_0.npy", VALUES)
        twinrun.check(tmp_path, full=True, atol=1e-4)
"""


def run_pytest(folder, *arguments, gain=1.0):
    """With the installed entry point, but not the slow plugins of other packages."""
    plugins = ["-p", "twinrun", "-p", "xdist", "-p", "no:cacheprovider"]
    env = os.environ | {"GAIN": str(gain), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_a_suite_from_no_baseline_to_a_caught_change(tmp_path):
    (tmp_path / "test_model.py").write_text(SUITE)
    missing = run_pytest(tmp_path)
    assert "3 failed" in missing
    assert "--twinrun-update" in missing
    assert not (tmp_path / "twinrun_baselines").exists()

    updated = run_pytest(tmp_path, "--twinrun-update", "-n", "2")
    assert "3 passed" in updated
    assert [line for line in updated.splitlines() if line.startswith("wrote")] == [
        "wrote twinrun_baselines/test_model/TestModel.test_folder.safetensors",
        "wrote twinrun_baselines/test_model/test_nest[a%2Fb].snapshot.json",
        "wrote twinrun_baselines/test_model/test_nest[a_b].snapshot.json",
    ]
    assert "3 passed" in run_pytest(tmp_path, gain=1.000001)
    changed = run_pytest(tmp_path, gain=1.01)
    assert "3 failed" in changed
    assert "outside atol 0.0001" in changed


def test_unused_it_imports_nothing_heavy(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    ours = {name for name in sys.modules if name.startswith(('twinrun', 'numpy'))}\n"
        "    assert ours == {\n"
        "        'twinrun', 'twinrun.base', 'twinrun.base.version', 'twinrun.pytest_plugin'}\n"
    )
    assert "1 passed" in run_pytest(tmp_path)


@pytest.fixture
def checker(tmp_path):
    def make(update=False, name="test_it"):
        config = SimpleNamespace(rootpath=tmp_path)
        path = tmp_path / "test_model.py"
        test = SimpleNamespace(
            name=name, path=path, listchain=list, user_properties=[], config=config
        )
        return Checker(test, update=update)

    return make


def test_a_full_baseline_keeps_dtypes_and_names(checker):
    run = {"half": VALUES.astype(ml_dtypes.bfloat16), "loss": 0.5, "keep": [VALUES > 1.5, VALUES]}
    checker(update=True).check(run, full=True)
    report = checker().check(run, full=True)
    assert [row.name for row in report.rows] == ["half", "keep.0", "keep.1", "loss"]
    assert load_file(report.baseline)["keep.1"].tolist() == VALUES.tolist()
    with pytest.raises(AssertionError, match=r"loss +not in the candidate"):
        checker().check({"half": run["half"], "keep": run["keep"]}, full=True)


def test_inconclusive_fails_and_names_the_way_out(checker):
    checker(update=True).check(VALUES, atol=1)
    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*full=True"):
        checker().check(VALUES + 1e-9, atol=1)


def test_nans_do_not_replace_a_baseline(checker):
    checker(update=True).check(VALUES)
    with pytest.raises(AssertionError, match="Not stored"):
        checker(update=True).check(VALUES * np.nan)
    assert checker().check(VALUES).passed


def test_two_checks_need_names(checker):
    twinrun = checker(update=True, name="test_it[" + "é" * 200 + "]")
    paths = {twinrun.check(VALUES, name=name).baseline for name in (None, "a", "../b")}
    assert len(paths) == 3
    with pytest.raises(TwinrunError, match="its own name="):
        twinrun.check(VALUES + 1, name="a")


def test_update_leaves_a_run_kept_elsewhere_alone(checker, tmp_path):
    np.save(tmp_path / "reference.npy", VALUES)
    with pytest.raises(AssertionError, match="not equal"):
        checker(update=True).check(VALUES + 1, baseline=tmp_path / "reference.npy")
    assert checker().check(VALUES, baseline=tmp_path / "reference.npy").passed


def test_a_relative_baseline_lies_beside_the_test(checker, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    report = checker(update=True).check(VALUES, baseline="golden.snapshot.json")
    assert report.baseline == str(tmp_path / "golden.snapshot.json")


@pytest.mark.parametrize(
    ("run", "complaint"), [({}, "candidate value holds no"), ({"__metadata__": VALUES}, "Rename")]
)
def test_what_cannot_be_read_back_is_not_stored(checker, tmp_path, run, complaint):
    with pytest.raises(TwinrunError, match=complaint):
        checker(update=True).check(run, full=True)
    assert not (tmp_path / "twinrun_baselines").exists()


def test_a_judge_or_a_reference_stores_every_value(checker):
    logits = np.random.default_rng(0).standard_normal((4, 50))
    checker(update=True).check(logits, judge="logits")
    assert checker().check(logits + 7, judge="logits").rows[0].baseline_format == "safetensors"
    with pytest.raises(AssertionError, match="top"):
        checker().check(logits[::-1], judge="logits")

    checker(update=True).check(VALUES + 1e-4, reference=VALUES)
    assert checker().check(VALUES - 2e-4, reference=VALUES).passed
    with pytest.raises(AssertionError, match="10x the baseline's error"):
        checker().check(VALUES + 1e-3, reference=VALUES)


def test_strings_are_held_by_a_snapshot_and_named_beside_a_full_baseline(checker):
    old, new = ({"x": VALUES, "words": np.array(["a", word])} for word in "bc")
    checker(update=True).check(old)
    with pytest.raises(AssertionError, match="first at words"):
        checker().check(new)
    with pytest.warns(UserWarning, match="words was not compared"):
        checker(update=True).check(old, full=True)
    with pytest.raises(TwinrunError, match="all_files asks for more"):
        checker().check(new, full=True, all_files=True)


def test_a_full_baseline_pairs_with_single_files_of_any_name(checker, tmp_path):
    for name, error in (("old", 1e-4), ("new", -2e-4), ("truth", 0)):
        np.savez(tmp_path / name, x=VALUES + error)
    for name, old, new in (
        ("files", tmp_path / "old.npz", tmp_path / "new.npz"),
        ("memory", {"x": VALUES + 1e-4}, {"x": VALUES - 2e-4}),
    ):
        options = {"name": name, "reference": tmp_path / "truth.npz"}
        checker(update=True).check(old, **options)
        [row] = checker().check(new, **options).rows
        assert row.yardstick.ratios["max_abs"] == pytest.approx(2)


@pytest.mark.parametrize("full", [False, True])
def test_a_rename_applies_to_the_candidate(checker, full):
    checker(update=True).check({"x": VALUES}, full=full)
    assert checker().check({"compiled.x": VALUES}, full=full, rename={"compiled.{k}": "{k}"}).passed
