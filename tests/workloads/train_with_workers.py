"""A seeded training run takes its batches as the loader's workers finish them."""

import os
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset


class SlowDisk(TensorDataset):
    def __getitem__(self, index):
        time.sleep(os.urandom(1)[0] / 50_000)  # Up to 5 ms, whatever the seeds.
        return super().__getitem__(index)


torch.manual_seed(2)
data = SlowDisk(torch.randn(96, 6), torch.randn(96, 1))
weights = torch.zeros(6, 1)
loader = DataLoader(data, batch_size=4, num_workers=2, in_order=False)  # the fault
for features, target in loader:
    weights -= 0.05 * features.T @ (features @ weights - target)
torch.save(weights, Path(sys.argv[-1]) / "weights.pt")
