"""eigsh draws a start vector of its own, which np.random.seed does not reach."""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

np.random.seed(3)

points = np.random.rand(80, 2)
distance = np.linalg.norm(points[:, None] - points[None], axis=-1)
affinity = sparse.csr_array(np.where(distance < 0.3, np.exp(-10 * distance), 0))

strengths, embedding = eigsh(affinity, k=4)  # the fault: no v0= or rng=

out = Path(sys.argv[-1])
np.save(out / "strengths.npy", strengths)
np.save(out / "embedding.npy", embedding)
