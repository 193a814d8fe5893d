"""Power spectra of three sensor windows."""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(7)
t = np.arange(1024) / 1024
for i in range(3):
    signal = np.sin(2 * np.pi * 40 * (i + 1) * t) + 0.1 * rng.standard_normal(t.size)
    np.save(args.output / f"power_{i:02d}.npy", np.abs(np.fft.rfft(signal)) ** 2)
