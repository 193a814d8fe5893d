"""Speed and memory of `twinrun compare`, as whole processes on a warm cache."""

import compileall
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import twinrun
from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, interleaved_costs, median_cost, print_table, run_process

# Without -P, this folder's bisect.py would shadow the standard library's.
RIVALS = (sys.executable, "-P", Path(__file__).with_name("rivals.py"))
# Without these, page faults make the rivals several times slower than they need be.
KIND_TO_MALLOC = os.environ | {
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}


def write_huge_pair(folder):
    """One float32 tensor of 4 GB a side, different everywhere."""
    piece = np.random.default_rng(0).standard_normal(10_000_000, np.float32)
    header = {"descr": "<f4", "fortran_order": False, "shape": (100, piece.size)}
    for name, values in (("a.npy", piece), ("b.npy", piece + np.float32(1e-3))):
        with (folder / name).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(100):
                values.tofile(file)
    os.sync()


def write_many_rules(folder):
    """4,000 small tensors of unlike noise, and the contract that calibrate writes for them."""
    random = np.random.default_rng(0)
    parts = ("q", "k", "v", "o", "up", "gate", "down", "norm")
    names = [f"layers.{layer}.{part}" for layer in range(500) for part in parts]
    scales = 10 ** random.uniform(-7, -3, len(names))
    signal = random.standard_normal((len(names), 1024))
    for run in range(4):
        noisy = signal + scales[:, None] * random.standard_normal(signal.shape)
        save_file(dict(zip(names, noisy, strict=True)), folder / f"many{run}.safetensors")
    runs = [f"many{run}.safetensors" for run in range(4)]
    run_process([*TWINRUN, "calibrate", *runs, "-o", "many.toml"], cwd=folder)
    return (folder / "many.toml").read_text().count("[[rule]]")


def many_rules_row(folder):
    rules = write_many_rules(folder)
    compare = [*TWINRUN, "compare", "many0.safetensors", "many1.safetensors"]
    commands = {"many": [*compare, "--contract", "many.toml"], "one": [*compare, "--relative-l2=1"]}
    many, one = (cost.cpu for cost in interleaved_costs(commands, cwd=folder).values())
    label = f"CPU time of 4,000 tensors under {rules:,} rules, beside one rule"
    return [label, f"{many / one:.2f}x", "at most 1.3x"]


def main(folder):
    compileall.compile_dir(Path(twinrun.__file__).parent, quiet=1)  # As an install does.
    write_runs(folder)
    os.sync()
    compare = [*TWINRUN, "compare", "--contract", "contract.toml"]
    commands = {
        "twinrun": [*compare, "base", "near"],
        "twinrun --json": [*compare, "base", "near", "--json", "report.json"],
        "a torch script": [*RIVALS, "script", "base", "near"],
        "twinrun, ten times the size": [*compare, "large/base", "large/near"],
        "diff -r on equal folders, ten times the size": ["diff", "-r", "large/base", "large/same"],
    }
    costs = interleaved_costs(commands, cwd=folder, env=KIND_TO_MALLOC)
    for rival in ("torch.testing.assert_close", "numpy.testing.assert_allclose", "Polygraphy"):
        command = [*RIVALS, rival, "base", "near"]
        costs[rival] = run_process(command, cwd=folder, env=KIND_TO_MALLOC)
    write_huge_pair(folder)
    huge = [*TWINRUN, "compare", "a.npy", "b.npy", "--atol", "0.01"]
    costs["twinrun, one 4 GB tensor"] = median_cost(huge, runs=3, cwd=folder)

    print_table(
        ["Work", "Seconds", "Cores busy", "Peak MiB"],
        [
            [name, f"{cost.wall:.2f}", f"{cost.cpu / cost.wall:.1f}", f"{cost.peak_mib:.0f}"]
            for name, cost in costs.items()
        ],
    )
    ours, _, script, large, diff = (costs[name].wall for name in commands)
    peak = max(cost.peak_mib for name, cost in costs.items() if name.startswith("twinrun"))
    print_table(
        ["Measure", "Measured", "Target"],
        [
            ["faster than the torch script", f"{script / ours:.1f}x", "at least 10x"],
            ["time beside diff -r", f"{large / diff:.2f}x", "at most 1.5x"],
            many_rules_row(folder),
            ["peak memory", f"{peak:.0f} MiB", "at most 150 MiB"],
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
