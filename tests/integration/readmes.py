"""Runs a page's commands as a reader would, and holds each to the verdict that the page shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from twinrun.report.verdict import EXIT_CODES

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each command, with the verdict that the page shows for it. With none, it must succeed."""
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    found = re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", text, re.MULTILINE)
    return [(command, verdict_in(shown)) for command, shown in found]


def verdict_in(output):
    verdict = re.search(r"^(PASS|FAIL|ERROR|INCONCLUSIVE)  ", output, re.MULTILINE)
    return verdict and verdict[1].lower()


def run_as_shown(command, verdict, folder):
    result = subprocess.run(
        ["bash", "-c", command], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
    )
    seen = f"{command}\n{result.stdout}{result.stderr}"
    assert result.returncode == EXIT_CODES[verdict or "pass"], seen
    assert verdict in (None, verdict_in(result.stdout)), seen
    return result.stdout


def follow(example, folder):
    """The output of each command of examples/EXAMPLE/README.md, run in a copy under `folder`."""
    copy = folder / example
    shutil.copytree(ROOT / "examples" / example, copy, ignore=shutil.ignore_patterns("build"))
    return [run_as_shown(*shown, copy) for shown in commands(copy / "README.md")]
