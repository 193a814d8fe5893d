"""Many small files, against the first release:  python -m benchmarks.files"""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import TWINRUN, interleaved_costs, print_table

RELEASE = "a7e20cc"


def small_file(suffix, values):
    file = io.BytesIO()
    if suffix == ".pt":
        torch.save(torch.from_numpy(values), file)
    else:
        np.save(file, values)
    return file.getvalue()


def write_runs(folder, suffix, pairs):
    """Every pair differs, and fifty shapes keep the files from all sharing one header."""
    generator = np.random.default_rng(0)
    for side in "ab":
        (folder / side).mkdir()
        files = [small_file(suffix, generator.random(200 + more, "f4")) for more in range(50)]
        for index in range(pairs):
            (folder / side / f"x_{index}{suffix}").write_bytes(files[index % 50])


def build_release(folder):
    """With its kernel, so that both programs have one."""
    archive = subprocess.check_output(["git", "archive", RELEASE])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(build, cwd=folder, check=True)


def row(suffix, pairs, release):
    command = (*TWINRUN, "compare", "a", "b", "--atol", "2")
    commands = {"now": command, "then": ("env", f"PYTHONPATH={release}/src", *command)}
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(Path(scratch), suffix, pairs)
        now, then = interleaved_costs(commands, runs=5, cwd=scratch).values()
    seconds = (f"{now.wall:.1f}", f"{then.wall:.1f}", f"{then.wall / now.wall:.2f}x")
    return f"{pairs:,} {suffix}", *seconds, f"{now.peak_mib:.0f}", f"{then.peak_mib:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100_000)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as release:
        build_release(release)
        rows = [row(suffix, pairs, release) for suffix in (".npy", ".pt")]
    header = ("Pairs of files", "Seconds", "Released", "Faster (target: 2x)")
    print_table((*header, "Peak MiB", "Released"), rows)


if __name__ == "__main__":
    main()
