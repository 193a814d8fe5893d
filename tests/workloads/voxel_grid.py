"""Pool point features into a voxel grid."""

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
encoder, pool, head = torch.nn.Linear(3, 16), VoxelPool(), torch.nn.Linear(16, 4)
points, cell = torch.randn(200_000, 3), torch.randint(64, (200_000,))
with torch.no_grad():
    for i in range(3):
        torch.save(head(pool(encoder(points + i), cell)), args.output / f"grid_{i:02d}.pt")
