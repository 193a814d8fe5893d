"""Installed outside the checkout, with no extras, the demo runs."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_DEPENDENCIES = [wanted.replace(">=", "==") for wanted in PROJECT["dependencies"]]
NEWEST_PYTHON = [line.split()[-1] for line in PROJECT["classifiers"] if "Python ::" in line][-1]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def find_python(version):
    """On PATH, else among pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for python in (
        *pyenv.glob(f"versions/{version}.*/bin/python"),
        shutil.which(f"python{version}"),
    ):
        if python:
            return python
    pytest.fail(f"Python {version} is needed: put python{version} on PATH")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's files, so that no build output can hide a missing one."""
    folder = tmp_path_factory.mktemp("source")
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "The working tree"]):
        run("git", *step, cwd=folder)
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", folder)
    return folder


@pytest.mark.parametrize(
    ("python", "package", "pins", "compiler"),
    [
        pytest.param(NEWEST_PYTHON, "*-abi3-*.whl", [], True, id="wheel, newest of everything"),
        pytest.param("3.11", "*.tar.gz", [], False, id="sdist, no compiler"),
        pytest.param("3.11", None, OLDEST_DEPENDENCIES, True, id="git, oldest of everything"),
    ],
)
def test_the_demo_runs(source, tmp_path, python, package, pins, compiler):
    run(find_python(python), "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    wanted = next((source / "dist").glob(package)) if package else f"git+{source.as_uri()}"
    environment = os.environ | ({} if compiler else {"CC": "no-such-compiler"})
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-cache-dir", wanted, *pins, env=environment)

    assert ("(C kernel" if compiler else "(NumPy reference") in run(
        programs / "twinrun", "--version"
    )
    story = run(programs / "twinrun", "demo", cwd=tmp_path)
    verdicts = [line[:4] for line in story.splitlines() if line.startswith(("PASS", "FAIL"))]
    assert verdicts == ["FAIL", "PASS", "FAIL", "PASS", "FAIL", "PASS", "FAIL"]
    assert "export PYTHONHASHSEED=0" in story
    assert len(list(tmp_path.glob("twinrun-runs/demo-*/*.html"))) == 5

    (tmp_path / "model.onnx").write_bytes(b"\x08\x07")
    frames = next(tmp_path.glob("twinrun-runs/demo-*/frames"))
    command = [programs / "twinrun", "engine", tmp_path / "model.onnx", "--inputs", frames]
    refusal = subprocess.run(command, capture_output=True, text=True)
    assert refusal.returncode == 2
    assert "pip install '.[onnx]'" in refusal.stdout + refusal.stderr
