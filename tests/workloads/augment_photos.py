"""A library's sampler seeds itself from the system, so the global seeds do not reach it."""

import random
import sys
from pathlib import Path

import numpy as np
from scipy.stats import qmc

random.seed(7)
np.random.seed(7)

photos = np.random.rand(6, 24, 24, 3).astype("float32")
sampler = qmc.LatinHypercube(d=3)  # the fault: no rng=

augmented = []
for photo, (top, left, light) in zip(photos, sampler.random(len(photos)), strict=True):
    y, x = int(top * 8), int(left * 8)
    crop = photo[y : y + 16, x : x + 16]
    augmented.append(np.clip(crop * (0.7 + 0.6 * light), 0, 1))

np.save(Path(sys.argv[-1]) / "augmented.npy", np.stack(augmented))
