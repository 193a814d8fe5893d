"""What else changed between two launches."""

import platform
import shutil
from pathlib import Path

import pytest

import twinrun
from tests.launching.jobs import job
from twinrun.launching.controls import catalogue
from twinrun.launching.controls.injection import control_variables
from twinrun.launching.settings import setting_changes, write_settings
from twinrun.probe.variables import numeric_variables
from twinrun.render.text import render_text

SAMPLE = Path(__file__).parents[1] / "samples/launch-settings-v1.json"


def changes(baseline, candidate):
    return {c.name: (c.baseline, c.candidate) for c in setting_changes(baseline, candidate)}


@pytest.mark.parametrize("flags", [[], ["-I"]], ids=["with receipts", "without"])
def test_a_failing_comparison_of_launches_lists_what_else_changed(flags):
    python, *rest = job("save(int(os.environ['OMP_NUM_THREADS']))")
    for count in ("1", "2"):
        env = {"OMP_NUM_THREADS": count, "KMP_BLOCKTIME": count, "UNRELATED": count}
        twinrun.repeat([python, *flags, *rest], launches=2, dir=count, env=env)
    for part in ("r0", "r0/out", "r0/out/x.npy"):
        found = changes(f"1/repeat/{part}", f"2/repeat/{part}")
        assert found == {"OMP_NUM_THREADS": ("1", "2"), "KMP_BLOCKTIME": ("1", "2")}
    text = render_text(twinrun.compare("1/repeat/r0", "2/repeat/r1"))
    assert "OMP_NUM_THREADS  1 -> 2" in text
    assert changes("1/repeat/r0", ".") == {}


def test_a_launch_records_its_versions_and_device():
    twinrun.repeat(job("import numpy; save(1)"), launches=2, dir="runs")
    write_settings(Path("blank"), {})
    recorded = changes("blank", "runs/repeat/r0")
    assert recorded["python"] == (None, platform.python_version())
    assert {"numpy", "cpu"} <= recorded.keys()


def test_only_numeric_variables_are_recorded():
    names = ["NCCL_ALGO", "HF_TOKEN", "VLLM_API_KEY", "MKL_LICENSE_KEY", "TORCHINDUCTOR_CACHE_DIR"]
    assert numeric_variables(dict.fromkeys(names, "x")) == {"NCCL_ALGO": "x"}


def test_every_variable_that_a_control_sets_is_numeric():
    known = control_variables(list(catalogue().values()), {})
    assert numeric_variables(known) == known


def test_the_stored_settings_open_and_newer_ones_are_refused():
    write_settings(Path("blank"), {})
    stored = Path(shutil.copytree("blank", "old"), ".twinrun/settings.json")
    stored.write_text(SAMPLE.read_text())
    assert changes("old", "blank")["OMP_NUM_THREADS"] == ("2", None)
    stored.write_text(SAMPLE.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(twinrun.TwinrunError, match="Upgrade twinrun"):
        changes("old", "blank")
