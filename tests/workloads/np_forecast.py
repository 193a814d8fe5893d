"""Tide forecast for the next day."""

import argparse
import time
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

hours = time.time() / 3600 + np.arange(24)
height = 1.8 * np.sin(2 * np.pi * hours / 12.42) + 0.6 * np.sin(2 * np.pi * hours / 12.0)
np.save(args.output / "height.npy", height)
