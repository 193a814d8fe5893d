"""Blend the active tracks into one mix."""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(7)
names = ["drums", "bass", "piano", "guitar", "violin", "flute", "choir", "synth", "click"]
tracks = {name: rng.standard_normal(4096).astype(np.float32) for name in names}
mix = np.zeros(4096, dtype=np.float32)
for name in set(names) - {"click"}:
    mix += tracks[name]
np.save(args.output / "mix.npy", mix)
