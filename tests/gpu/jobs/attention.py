"""Fused attention, whose backward pass adds with atomics. Arguments: FOLDER DEVICE."""

import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

folder, device = sys.argv[1:]
length, dtype = (4096, torch.float16) if device == "cuda" else (32, torch.float32)

torch.manual_seed(0)
q, k, v, gradient = torch.randn(4, 1, 4, length, 64, device=device, dtype=dtype)
q.requires_grad_()
with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
    result = torch.nn.functional.scaled_dot_product_attention(q, k, v)
result.backward(gradient)
torch.save({"result": result.detach(), "gradient": q.grad}, f"{folder}/attention.pt")
