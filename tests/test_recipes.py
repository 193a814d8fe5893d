"""The recipes of docs/architecture.md, followed on a copy of the package."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    package = shutil.copytree(ROOT / "src/twinrun", tmp_path_factory.mktemp("src") / "twinrun")
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        with open(package / name, "a") as file:
            file.write(code)
    for line, table, name in re.findall(r"Add `(.*?)` to `(\w+)` in `(.*?)`", PAGE):
        before = "from .linear import LinearRunner\n" if "Runner" in line else ""
        text = (package / name).read_text()
        opening = re.search(rf"^{table}\b.*\n", text, re.MULTILINE)[0]
        (package / name).write_text(text.replace(opening, f"{before}{opening}{line}\n"))
    return package.parent


@pytest.fixture
def run(cli, extended):
    return partial(cli, env=os.environ | {"PYTHONPATH": str(extended)})


def test_a_format_and_a_judge(run, tmp_path):
    for name, values in {"old": [1.0, -2], "scaled": [3.0, -9], "flipped": [1.0, 2]}.items():
        scipy.io.mmwrite(tmp_path / f"{name}.mtx", np.array([values]))
    assert run("compare", "old.mtx", "scaled.mtx").returncode == 1
    assert run("compare", "old.mtx", "scaled.mtx", "--judge", "signs").returncode == 0
    flipped = run("compare", "old.mtx", "flipped.mtx", "--judge", "signs", "--html", "page.html")
    assert (flipped.returncode, "flips 1 > 0" in flipped.stdout) == (1, True)


def test_a_runner(run, tmp_path):
    (tmp_path / "samples").mkdir()
    for index in range(4):
        np.save(tmp_path / f"samples/{index}.npy", np.array([[1, index / 4]]))
    np.savetxt(tmp_path / "old.linear", np.eye(2))
    np.savetxt(tmp_path / "new.linear", 2 * np.eye(2))
    check = ["engine", "new.linear", "--baseline", "old.linear", "--inputs", "samples"]
    assert [run(*check, "--max-abs", limit).returncode for limit in (0.5, 1)] == [1, 0]


def test_a_control(run):
    assert "tensorflow-deterministic" in run("controls").stdout
