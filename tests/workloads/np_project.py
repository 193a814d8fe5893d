"""Project features down to eight dimensions."""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

np.random.seed(7)
features = np.random.rand(64, 128)
basis = np.random.default_rng().standard_normal((128, 8))
np.save(args.output / "features.npy", features)
np.save(args.output / "projected.npy", features @ basis)
