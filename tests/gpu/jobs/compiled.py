"""Two compiled steps, whose reductions Inductor tunes by timing. Arguments: FOLDER DEVICE MODE."""

import sys

import torch

folder, device, mode = sys.argv[1:]
# Inductor takes most of a minute to compile these for a CPU.
how = {"mode": mode} if device == "cuda" else {"backend": "eager"}


@torch.compile(**how)
def normalise(x):
    return torch.nn.functional.layer_norm(x, x.shape[-1:]) + x.softmax(1)


@torch.compile(**how)
def pool(x, y, z):
    return (x * x).sum(1), y.tanh().mean(1), z.exp().sum(0), (y * y.transpose(1, 2)).sum(2)


torch.manual_seed(0)
x, y, z = (torch.randn(s, device=device) for s in ((32, 300, 96), (24, 200, 200), (48, 9000)))
with torch.no_grad():
    for step in range(3):  # CUDA graphs are recorded on the second call, and replayed on the third.
        pooled = pool(normalise(x + step).clone(), y, z)
        torch.save([each.cpu() for each in pooled], f"{folder}/pooled_{step}.pt")
