"""Load one epoch of augmented clips."""

import argparse
from pathlib import Path

import numpy as np
import torch


class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, i):
        return torch.linspace(0, i, 64).sin() * np.random.uniform(0.5, 1.5) + torch.rand(1)


parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
loader = torch.utils.data.DataLoader(Clips(), batch_size=4, shuffle=True, num_workers=2)
torch.save(torch.cat(list(loader)), args.output / "batches.pt")
