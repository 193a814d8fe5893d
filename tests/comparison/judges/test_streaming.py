from unittest import mock

import numpy as np
import pytest

from twinrun.comparison.judges.meanings.streaming import leading_rows
from twinrun.sources import collect
from twinrun.sources.values import strided


@pytest.mark.parametrize("count", [0, 1, 2, 3, 500])
def test_the_first_rows_of_a_view_need_no_copy_of_it(tmp_path, monkeypatch, count):
    monkeypatch.setattr(strided, "SLAB_BYTES", 1 << 15)
    values = np.arange(count * 1000.0).reshape(1000, count).T
    np.save(tmp_path / "x.npy", values)
    (tensor,) = collect(tmp_path / "x.npy").tensors
    blocks = leading_rows(tensor, 1000, 2000)
    with mock.patch.object(strided, "Scratch") as scratch:
        first = next(blocks, np.empty((0, 1000)))
    assert not scratch.called
    assert np.array_equal(np.concatenate([first, *blocks]), values)
