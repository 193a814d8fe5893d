"""Merge the enabled adapters into a base weight."""

import argparse
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
names = ["style", "motion", "detail", "lighting", "camera", "colour"]
deltas = {name: torch.randn(128, 128) * 0.1 for name in names}
layer = torch.nn.Linear(128, 128)
with torch.no_grad():
    for name in set(names) - {"camera"}:
        layer.weight += deltas[name]
    torch.save(layer(torch.randn(8, 128)), args.output / "out.pt")
