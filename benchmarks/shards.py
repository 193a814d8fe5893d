"""A 4 GB checkpoint in eight shards against its whole, beside two whole ones."""

import argparse
import shutil
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.measuring import TWINRUN, interleaved_costs, print_table

RANKS = 8
SHAPE = (4096, 11008)  # A 7B model's largest matrices. No block holds a whole number of rows.
MAP = '[[map]]\nfrom = "rank{{r}}:{{key}}"\nto = "model:{{key}}"\njoin = {axis}\ncount = {count}\n'


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    matrix = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(ml_dtypes.bfloat16)
    keys = range(round(parser.parse_args().gigabytes * 1e9 / matrix.nbytes))

    def save(path, values):
        path.parent.mkdir(exist_ok=True)
        save_file({f"layers.{key}.weight": values for key in keys}, path)

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        save(root / "whole/model.safetensors", matrix)
        shutil.copytree(root / "whole", root / "copy")
        compare = (*TWINRUN, "compare", root / "whole")
        commands = {"two whole checkpoints": (*compare, root / "copy")}
        for axis in (0, 1):
            for rank, shard in enumerate(np.split(matrix, RANKS, axis)):
                save(root / f"axis{axis}/rank{rank}.safetensors", shard.copy())
            contract = root / f"axis{axis}.toml"
            contract.write_text(MAP.format(axis=axis, count=RANKS))
            command = (*compare, root / f"axis{axis}", "--contract", contract)
            commands[f"{RANKS} shards along axis {axis}"] = command
        costs = interleaved_costs(commands, runs=7)
    whole = costs["two whole checkpoints"]
    print_table(
        [
            "Work",
            "Seconds",
            "Against whole (target: 1.5x)",
            "In CPU time",
            "Peak MiB (target: 150)",
        ],
        [
            [
                name,
                f"{cost.wall:.2f}",
                f"{cost.wall / whole.wall:.2f}x",
                f"{cost.cpu / whole.cpu:.2f}x",
                f"{cost.peak_mib:.0f}",
            ]
            for name, cost in costs.items()
        ],
    )


if __name__ == "__main__":
    main()
