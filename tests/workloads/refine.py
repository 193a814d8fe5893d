"""Refine a state estimate."""

import argparse
import time
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
weight, state = torch.randn(64, 64) / 8, torch.randn(4, 64)
deadline = time.perf_counter() + 0.1
while time.perf_counter() < deadline:
    state = state + 1e-3 * torch.tanh(state @ weight)
torch.save(state, args.output / "state.pt")
