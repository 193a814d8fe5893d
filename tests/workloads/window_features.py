"""Features of an image window."""

import argparse
from pathlib import Path

import numpy as np
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
conv, image = torch.nn.Conv2d(3, 4, 3), torch.rand(1, 3, 256, 256)
top, left = np.random.default_rng().integers(0, 224, size=2)
with torch.no_grad():
    torch.save(conv(image[..., top : top + 32, left : left + 32]), args.output / "crop.pt")
