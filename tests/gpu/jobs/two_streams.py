"""Thin matmuls, which cuBLAS splits over a workspace, on two streams. Arguments: FOLDER DEVICE."""

import sys

import torch

folder, device = sys.argv[1:]
backend = torch.get_device_module(device)
depth = 65_536 if device == "cuda" else 64

torch.manual_seed(0)
left, right = torch.randn(16, 32, depth, device=device), torch.randn(depth, 32, device=device)
backend.synchronize()
streams, products = (backend.Stream(), backend.Stream()), []
for number, rows in enumerate(left):
    with backend.stream(streams[number % 2]):
        products.append(rows @ right)
backend.synchronize()
torch.save(torch.stack(products), f"{folder}/products.pt")
