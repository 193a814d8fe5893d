"""Row sums by a Triton kernel, whose block size is chosen by timing. Arguments: FOLDER DEVICE."""

import sys

import torch
import triton
import triton.language as tl

folder, device = sys.argv[1:]


# The sizes take about the same time, and each adds in its own order.
@triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 512, 1024)], key=["width"])
@triton.jit
def row_sums(values, sums, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        total += tl.load(values + row * width + start + tl.arange(0, BLOCK))
    tl.store(sums + row, tl.sum(total))


torch.manual_seed(0)
results = {}
for width in range(1024, 9216, 1024):
    values, sums = torch.randn(8, width, device=device), torch.empty(8, device=device)
    row_sums[(8,)](values, sums, width)
    torch.testing.assert_close(sums, values.sum(1), atol=1e-3, rtol=0)
    results[f"{width} wide"] = sums
torch.save(results, f"{folder}/sums.pt")
