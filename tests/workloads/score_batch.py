"""Score a batch with a small MLP."""

import argparse
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 10)
).eval()
with torch.inference_mode():
    for i in range(3):
        torch.save(model(torch.randn(64, 256)), args.output / f"logits_{i:02d}.pt")
