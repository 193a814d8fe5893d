from functools import partial

import torch

from triton import language


class Kernel:
    def __getitem__(self, grid):
        return partial(self.run, grid=grid, warmup=False)


class JITFunction(Kernel):
    def __init__(self, fn):
        self.fn = fn

    def run(self, *args, grid, warmup, **kwargs):
        args = [language.Pointer(arg) if torch.is_tensor(arg) else arg for arg in args]
        for language.program[0] in range(grid[0]):
            self.fn(*args, **kwargs)
