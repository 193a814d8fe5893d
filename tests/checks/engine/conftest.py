import numpy as np
import pytest

import twinrun


@pytest.fixture
def samples(tmp_path):
    """Six samples for the input `x`. Sample i is [[i, i + 10, i + 20]]."""
    folder = tmp_path / "samples"
    folder.mkdir()
    for index in range(6):
        np.savez(folder / f"s{index}.npz", x=np.float32([[0, 10, 20]]) + index)
    return folder


@pytest.fixture
def check(samples):
    return lambda candidate, **options: twinrun.engine(candidate, inputs=samples, **options)
