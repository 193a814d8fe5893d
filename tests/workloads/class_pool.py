"""Pool point features by class."""

import argparse
from pathlib import Path

import torch


class VoxelPool(torch.nn.Module):
    def forward(self, feats, cell):
        grid = feats.new_zeros(64, feats.shape[1])
        return grid.index_put_((cell,), feats, accumulate=True)


parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, required=True)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
labels = ["car", "bus", "tree", "road", "sign", "wall", "sky", "bike"]
class_id = {name: i for i, name in enumerate(set(labels))}
cell = torch.tensor([class_id[name] for name in labels]).repeat(25_000)
feats = torch.randn(200_000, 16)
for i in range(3):
    torch.save(VoxelPool()(feats + i, cell), args.output / f"grid_{i:02d}.pt")
