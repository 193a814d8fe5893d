"""Running a script under the probe, with no launcher between."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from twinrun.launching.controls import find_controls
from twinrun.launching.controls.injection import launch_environment
from twinrun.launching.controls.receipts import check_controls, read_receipts


@dataclass
class Probed:
    words: list[str]
    """What the script printed."""
    receipts: list
    statuses: dict

    def state(self, name):
        return self.statuses[name].state


def probed(folder, code, *names, command=(sys.executable,), env=None):
    controls = find_controls(names)
    script = folder / "job.py"
    script.write_text(code)
    probe_dir = Path(tempfile.mkdtemp(dir=folder))
    base = {**os.environ, **(env or {})}
    variables = {**base, **launch_environment(controls, base, probe_dir)}
    result = subprocess.run([*command, script], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "sitecustomize" not in result.stderr
    assert "twinrun's probe" not in result.stderr
    receipts = read_receipts(probe_dir)
    statuses = {each.control: each for each in check_controls(controls, receipts)}
    return Probed(result.stdout.split(), receipts, statuses)
