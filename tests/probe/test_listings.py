from pathlib import Path

import pytest

import twinrun
from tests.launching.jobs import job
from twinrun.render.text import render_text

LISTERS = [
    "os.listdir('data')",
    "[entry.name for entry in os.scandir('data')]",
    "[path[5:] for path in glob.glob('data/*')]",
    "[path.name for path in Path('data').iterdir()]",
    "[path.name for path in Path('data').rglob('*')]",
    "next(os.walk('data'))[2]",
]


@pytest.fixture(autouse=True)
def _two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name in "12":
        Path("data", name).touch()


def test_every_way_to_list_is_shuffled_and_then_sorted():
    saves = (f"save(*map(int, {each}), path=out / '{n}.npy')" for n, each in enumerate(LISTERS))
    command = job("\n".join(["import glob", *saves]))
    report = twinrun.repeat(command, launches=2, shuffle_listings=True)
    assert [row.status for row in report.rows] == ["differs"] * len(LISTERS)
    assert len(report.stages[0].listings) == len(LISTERS)
    assert report.stages[0].listings[0] in render_text(report)
    assert "twinrun trace" not in render_text(report)
    assert twinrun.repeat(command, launches=2, shuffle_listings=True, controls="listing-order")


def test_sorted_listings_and_housekeeping_are_not_blamed():
    code = """
import shutil
shutil.copytree("data", name), shutil.rmtree(name)
sorted(os.listdir("data"))
save(*map(int, os.listdir("data")))
"""
    (site,) = twinrun.repeat(job(code), launches=2, shuffle_listings=True).stages[0].listings
    assert site.endswith(f"job.py:{len(Path('job.py').read_text().splitlines())}")


def test_a_job_that_the_probe_does_not_reach_is_not_said_to_be_shuffled():
    python, *rest = job("save(1)")
    report = twinrun.repeat([python, "-I", *rest], launches=2, shuffle_listings=True)
    assert report.caveats == ["listings may not have been shuffled"]
