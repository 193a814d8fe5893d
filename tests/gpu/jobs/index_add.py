"""Combines the outputs of experts with atomic adds. Arguments: FOLDER DEVICE."""

import sys

import torch

folder, device = sys.argv[1:]
rows = 65_536 if device == "cuda" else 256

torch.manual_seed(0)
outputs = torch.randn(rows, 256, device=device)
token = torch.randint(rows // 64, (rows,), device=device)
combined = torch.zeros(rows // 64, 256, device=device).index_add_(0, token, outputs)
torch.save(combined, f"{folder}/combined.pt")
