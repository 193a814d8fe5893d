"""Ordinary slips at the command line must not leave a PASS behind, or end in a crash."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import twinrun
from twinrun.cli.rendering import render

COMPARE = f"{sys.executable} -m twinrun compare a.npy b.npy"


@pytest.fixture(autouse=True)
def _an_earlier_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.zeros(3)), np.save("b.npy", np.ones(3))
    for form in ("json", "junit", "html"):
        (tmp_path / f"old.{form}").write_text(render(twinrun.compare([1.0], [1.0]), form))


def verdict():
    with open("old.json") as file:
        return json.load(file)["verdict"]


@pytest.mark.parametrize("slip", [["--atl", "1"], ["--atol", "x"], ["--html", "."]])
def test_a_slip_voids_the_earlier_reports(cli, tmp_path, slip):
    reports = ["--json=old.json", "--junit", "old.junit"]
    assert cli("compare", "a.npy", "b.npy", *slip, *reports).returncode == 2
    assert verdict() == "error"
    assert "<error" in (tmp_path / "old.junit").read_text()


@pytest.mark.parametrize(
    "words",
    [
        "compare a.npy b.npy --contrct ./old.json --json old.json",
        "compare a.npy b.npy --atl 1 --json notes.json",
        "compare --help --json old.json",
        "repeat --bad -- job --json old.json",
        "show --json old.json",
    ],
)
def test_nothing_else_is_replaced(cli, tmp_path, words):
    (tmp_path / "notes.json").write_text("{}")
    cli(*words.split())
    assert (verdict(), (tmp_path / "notes.json").read_text()) == ("pass", "{}")


def test_a_signal_while_starting_voids_the_earlier_report():
    script = (
        "import os, sys, twinrun.__main__ as entry\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'click'"
        " and os.kill(os.getpid(), 15))\n"
        "entry.main()"
    )
    words = ["compare", "a.npy", "a.npy", "--json", "old.json"]
    assert subprocess.run([sys.executable, "-c", script, *words]).returncode == -signal.SIGTERM
    assert verdict() == "error"


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_change_no_verdict(closed):
    command = f"{COMPARE} --exclude z --json old.json {closed}"
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 1
    assert verdict() == "fail"


def test_a_deleted_working_folder_is_named(tmp_path):
    os.mkdir("gone")
    command = f"cd gone && rmdir ../gone && {sys.executable} -m twinrun repeat -- true {{out}}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert result.returncode == 2
    assert "working folder" in result.stderr


def test_an_overridden_limit_is_named_in_the_first_line(cli):
    result = cli("compare", "a.npy", "b.npy", "--atol", "0.001", "--atol", "5")
    assert result.returncode == 0
    assert "--atol 0.001 is overridden by 5" in result.stdout.partition("\n")[0]
