"""Prints a sum that weighs each shard by its place in the folder's listing."""

import os
import tempfile
from pathlib import Path

import torch

with tempfile.TemporaryDirectory() as folder:
    for number in range(12):
        Path(folder, str(number)).touch()
    names = os.listdir(folder)  # lists
total = torch.tensor([float(name) for name in names]) @ torch.arange(12.0).exp()  # enters
print(f"total {total.item():.3f}")
