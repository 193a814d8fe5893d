"""A compiled block that draws random numbers, and its backward pass."""

import sys

import torch
from torch._dynamo.utils import counters


@torch.compile(fullgraph=True)
def block(x, weight):
    return torch.nn.functional.dropout(x @ weight, 0.5).sin()


torch.manual_seed(0)
x, weight = torch.randn(8, 16), torch.nn.Parameter(torch.randn(16, 16))
torch.seed()
y = block(x, weight)
y.sum().backward()
assert counters["stats"]["unique_graphs"] == 1, "it ran eagerly"
torch.save(weight.grad * 2, f"{sys.argv[1]}/gradient.pt")
