"""Combine the outputs of experts, as a mixture-of-experts layer does."""

import sys

import torch

torch.manual_seed(0)
outputs = torch.randn(65_536, 256, device="cuda")
token = torch.randint(1024, (65_536,), device="cuda")
combined = torch.zeros(1024, 256, device="cuda").index_add_(0, token, outputs)
torch.save(combined.cpu(), f"{sys.argv[1]}/combined.pt")
