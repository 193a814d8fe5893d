"""What a released commit stored, written afresh by its own code, and then opened or resumed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.report.test_document import contains
from twinrun.report.document import read_report, strict_json

RELEASES = ["a7e20cc"]
JOB = """
import random, sys, numpy
numpy.save(sys.argv[1] + "/x.npy", numpy.linspace(1, 2, 4096) * (1 + 1e-6 * random.random()))
print(sys.argv[1], file=open("launched.log", "a"))
"""
COMMAND = ("--", sys.executable, "job.py", "{out}")


@pytest.fixture(scope="module", params=RELEASES)
def released_source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = ["git", "archive", request.param, "src"]
    tar = subprocess.check_output(archive, cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x"], input=tar, cwd=folder, check=True)
    return folder / "src"


@pytest.fixture
def released(released_source, cli, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    environment = os.environ | {"PYTHONPATH": str(released_source)}
    assert "NumPy" in cli("--version", env=environment).stdout  # It has no kernel; ours does.
    return lambda *arguments: cli(*arguments, env=environment)


def launched(folder):
    return (folder / "launched.log").read_text().splitlines()


def test_launches_resume_and_their_gate_still_works(released, cli, tmp_path):
    repeat = ("repeat", "--dir", "runs", "--relative-l2", "1e-5")
    assert released(*repeat, "-n", 4, "--json", "old.json", *COMMAND).returncode == 0
    runs = launched(tmp_path)
    assert released("calibrate", *runs, "--margin", 1000, "-o", "contract.toml").returncode == 0
    assert released("snapshot", runs[0], "-o", "golden.snapshot.json").returncode == 0

    assert cli(*repeat, "-n", 5, *COMMAND).returncode == 0
    *earlier, newest = launched(tmp_path)
    assert earlier == runs
    stored = tmp_path / "old.json"
    assert contains(json.loads(strict_json(read_report(stored))), json.loads(stored.read_text()))

    gate = ("compare", "golden.snapshot.json", newest, "--contract", "contract.toml", "--json", "-")
    old, new = (json.loads(program(*gate).stdout) for program in (released, cli))
    assert (new["verdict"], new["contract_sha256"]) == ("pass", old["contract_sha256"])
    assert new["rows"][0]["relative_l2"] == pytest.approx(old["rows"][0]["relative_l2"])
    assert cli("compare", "golden.snapshot.json", newest).returncode == 1


@pytest.mark.parametrize(("budget", "finished"), [(8, False), (100, True)])
def test_a_search_resumes_with_no_launch_repeated(released, cli, tmp_path, budget, finished):
    first = released("bisect", "--dir", "runs", "--max-launches", budget, *COMMAND)
    assert first.returncode == (0 if finished else 3)
    before = launched(tmp_path)
    report = json.loads(cli("bisect", "--dir", "runs", "--json", "-", *COMMAND).stdout)
    assert report["minimal_controls"] == ["seed"]
    after = launched(tmp_path)
    assert len(set(after)) == len(after)
    assert (after == before) == finished
