"""A seeded split follows the order of os.listdir, which is another on the next file system."""

import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

random.seed(4)
rng = np.random.default_rng(4)

with tempfile.TemporaryDirectory() as folder:
    for number in range(12):
        np.save(Path(folder) / f"shard_{number:02}.npy", rng.normal(number, 1, (5, 3)))

    names = os.listdir(folder)  # the fault: not sorted
    random.shuffle(names)
    shards = [np.load(Path(folder) / name) for name in names]

out = Path(sys.argv[-1])
np.save(out / "train.npy", np.concatenate(shards[:9]))
np.save(out / "validation.npy", np.concatenate(shards[9:]))
