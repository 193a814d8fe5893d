"""The gate on a real thread race: unordered float additions in torch's index_put_."""

import subprocess
import sys
from pathlib import Path

WORKLOAD = Path(__file__).parents[1] / "workloads" / "voxel_grid.py"

# One interpreter for all launches, as importing torch costs more than they do.
LAUNCHES = """
import sys
import torch

torch.set_num_threads(4)
source = open(sys.argv[1]).read()
changed = source.replace("encoder(points + i)", "encoder((points + i) * 1.001)")
assert changed != source
for name in ("r0", "r1", "r2", "r3", "rerun", "changed"):
    sys.argv[1:] = ["--output", name]
    exec(changed if name == "changed" else source, {"__name__": "__main__"})
"""


def test_a_rerun_is_within_noise_and_a_small_change_of_input_is_caught(cli, tmp_path):
    subprocess.run([sys.executable, "-c", LAUNCHES, WORKLOAD], cwd=tmp_path, check=True)
    assert cli("compare", "r0", "rerun").returncode == 1, "the race did not happen"
    assert cli("calibrate", "r0", "r1", "r2", "r3", "-o", "contract.toml").returncode == 0
    assert cli("snapshot", "r0", "-o", "golden.snapshot.json").returncode == 0
    for gate in (
        ["r0", "--noise", "r1", "--noise", "r2", "--noise", "r3"],
        ["golden.snapshot.json", "--contract", "contract.toml"],
    ):
        for candidate, code in (("rerun", 0), ("changed", 1)):
            result = cli("compare", *gate, candidate)
            assert result.returncode == code, result.stdout
