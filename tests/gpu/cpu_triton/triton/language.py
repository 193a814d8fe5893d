from typing import NamedTuple

import torch

constexpr, float32, arange, sum = int, torch.float32, torch.arange, torch.sum
program = [0]
program_id = program.__getitem__


class Pointer(NamedTuple):
    tensor: torch.Tensor
    offset: int = 0

    def __add__(self, offset):
        return Pointer(self.tensor, self.offset + offset)


def zeros(shape, dtype):
    return torch.zeros(shape, dtype=dtype)


def load(pointer):
    return pointer.tensor.view(-1)[pointer.offset]


def store(pointer, value):
    pointer.tensor.view(-1)[pointer.offset] = value
