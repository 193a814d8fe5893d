"""Tensors that lie on the device, given to `compare` and to the tracer's digest."""

import pytest
import torch

import twinrun
from twinrun.probe.tracer.digests import device_sums


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "int64"])
def test_compare_finds_the_one_changed_element(device, dtype):
    values = (torch.arange(4096) % 7).reshape(64, 64)
    changed = values.clone()
    changed[3, 5] += 2
    on_host, same, other = (
        each.to(getattr(torch, dtype)).to(place).t()
        for each, place in ((values, "cpu"), (values, device), (changed, device))
    )
    assert twinrun.compare(on_host, same).passed
    (row,) = twinrun.compare(same, other).rows
    assert (row.differing, row.max_abs, row.worst.index) == (1, 2, (5, 3))


def test_the_digest_on_the_device_is_that_on_the_host_and_sees_a_swap(device):
    values = torch.randn(5_000_001, generator=torch.Generator().manual_seed(0))
    swapped = values.clone()
    swapped[[0, 1]] = values[[1, 0]]
    assert device_sums(values.to(device)) == device_sums(values)
    assert device_sums(swapped.to(device)) != device_sums(values)
