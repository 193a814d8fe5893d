import os
from unittest import mock

import numpy as np
import pytest
import torch

import twinrun
from twinrun.base.threads import thread_limit
from twinrun.comparison.metrics import measure
from twinrun.sources import collect
from twinrun.sources.storage import records
from twinrun.sources.values import strided
from twinrun.sources.values.strided import StridedValues

SHAPE = (3, 40, 50, 8)
LAYOUTS = {
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "stepped": lambda x: x.mT.repeat_interleave(2, 1).contiguous()[:, ::2].mT,
    "in order": lambda x: x,
}


def saved(folder, name, tensor):
    torch.save(tensor, folder / name)
    return folder / name


@pytest.mark.parametrize("odd", [9.0, np.nan])
@pytest.mark.parametrize("new_layout", LAYOUTS)
@pytest.mark.parametrize("old_layout", LAYOUTS)
def test_the_layout_changes_no_figure(tmp_path, monkeypatch, old_layout, new_layout, odd):
    monkeypatch.setattr(measure, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(strided, "TILE_BYTES", 7000)
    old = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    new = (old * 1.01).double()
    new[1, 37, 2, 5] = odd
    paths = (
        saved(tmp_path, "old.pt", LAYOUTS[old_layout](old)),
        saved(tmp_path, "new.pt", LAYOUTS[new_layout](new)),
    )
    (row,), (plain,) = (
        twinrun.compare(*sides, atol=0.01, allow_dtype_change=True).rows
        for sides in (paths, (old, new))
    )
    assert row.worst.index == (1, 37, 2, 5)
    for figure in ("differing", "outside", "max_abs", "rmse"):
        assert (getattr(row, figure) or 0) == pytest.approx(getattr(plain, figure) or 0, rel=1e-12)


def test_views_that_are_transposed_alike_are_not_gathered_and_damage_shows(tmp_path, monkeypatch):
    monkeypatch.delattr(StridedValues, "blocks")
    paths = [saved(tmp_path, name, torch.ones(500, 300).T) for name in ("old.pt", "new.pt")]
    assert twinrun.compare(*paths).passed
    data = bytearray(paths[1].read_bytes())
    data[len(data) // 2] ^= 1
    paths[1].write_bytes(data)
    assert "CRC-32" in twinrun.compare(*paths, atol=10).rows[0].message


@pytest.mark.parametrize("harmed", [0, 1])
def test_one_transposed_side_is_read_in_tiles_and_damage_shows(tmp_path, monkeypatch, harmed):
    monkeypatch.delattr(StridedValues, "blocks")
    monkeypatch.setattr(strided, "TILE_BYTES", 1 << 16)
    monkeypatch.setattr(strided, "CALL_BYTES", 0)
    old = torch.rand(500, 300, generator=torch.Generator().manual_seed(0)).T
    paths = [saved(tmp_path, "old.pt", old), saved(tmp_path, "new.pt", (old * 2).contiguous())]
    rows = twinrun.compare(*paths).rows
    assert rows[0].max_abs == old.max()
    with thread_limit(1), mock.patch.object(records, "reads", None):
        assert twinrun.compare(*paths).rows == rows
    data = bytearray(paths[harmed].read_bytes())
    data[len(data) // 2] ^= 1
    paths[harmed].write_bytes(data)
    assert "CRC-32" in twinrun.compare(*paths, atol=10).rows[0].message
    task = measure.Task(*(collect(path).tensors[0] for path in paths))
    os.truncate(paths[harmed], len(data) // 2)
    assert "shrank" in str(*measure.measure_all([task]))


def test_the_first_nan_is_the_first_across_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr(strided, "TILE_BYTES", 1 << 14)
    new = torch.zeros(300, 500)
    new[1, 400] = new[5, 2] = np.nan
    paths = saved(tmp_path, "old.pt", torch.zeros(500, 300).T), saved(tmp_path, "new.pt", new)
    assert twinrun.compare(*paths).rows[0].worst.index == (1, 400)
