"""Calibrate readings against a reference station."""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(7)
readings = rng.normal(20, 2, size=(32, 16))
gain = {"north": 1.0, "south": 1.0, "east": 1.0, "west": 1.02}
online = {"north", "south", "east", "west"}
reference = next(iter(online))
np.save(args.output / "calibrated.npy", readings * gain[reference])
