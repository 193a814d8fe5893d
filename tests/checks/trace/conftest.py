import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import twinrun
from twinrun.checks.trace.blame import differing_outputs
from twinrun.checks.trace.findings import analyse
from twinrun.comparison.compare import compare_collections
from twinrun.contract import Criteria
from twinrun.sources import collect

# Real races are a matter of chance. This op gives the same inputs another result in each launch.
PRELUDE = """\
import numpy as np
torch.manual_seed(0)
library = torch.library.Library("planted", "FRAGMENT")
library.define("race(Tensor x) -> Tensor")
library.impl("race", lambda x: x + 0.25 * (1 + LAUNCH), "CPU")
race = torch.ops.planted.race
"""


@pytest.fixture(scope="session")
def fork_server():
    """Name another interpreter in $TRACED_PYTHON to try the tracer on its torch."""
    python = os.environ.get("TRACED_PYTHON", sys.executable)
    with subprocess.Popen(
        [python, Path(__file__).with_name("fork_server.py")],
        env={**os.environ, "PYTHONPATH": str(Path(twinrun.__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        yield server


class Script:
    """Source that sees `torch`, `np`, `race`, `save`, `OUT` and `LAUNCH`, which is 0 or 1."""

    def __init__(self, server, folder, source):
        self._server = server
        self.folder = folder
        self.path = folder / "script.py"
        self.path.write_text(PRELUDE + textwrap.dedent(source))

    def line(self, comment):
        lines = enumerate(self.path.read_text().splitlines(), 1)
        return next(number for number, text in lines if f"# {comment}" in text)

    def launch(self, index, request, name=None):
        folder = self.folder / (name or f"r{index}")
        order = [str(self.path), str(folder), index, request]
        print(json.dumps(order), file=self._server.stdin, flush=True)
        assert self._server.stdout.readline() == "0\n"
        return folder

    def launch_twice(self):
        return self.launch(0, {}), self.launch(1, {})

    def analyse(self, folders=None, criteria=None):
        folders = folders or self.launch_twice()
        sides = [collect(folder / "out") for folder in folders]
        comparison = compare_collections(*sides, criteria or Criteria(equal_nan=True))
        return analyse(folders, differing_outputs(comparison, *sides))


@pytest.fixture
def script(fork_server, tmp_path):
    return lambda source: Script(fork_server, tmp_path, source)
