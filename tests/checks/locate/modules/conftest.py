import numpy as np
import pytest
import torch

import twinrun


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def locate(tmp_path):
    """Locate between two engines, on samples `x` of these shapes."""

    def run(candidate, baseline, shapes=((1, 12, 16),), **options):
        folder = tmp_path / "samples"
        folder.mkdir(exist_ok=True)
        random = np.random.default_rng(0)
        for number, shape in enumerate(shapes):
            np.savez(folder / f"{number}.npz", x=random.normal(size=shape).astype("float32"))
        return twinrun.locate(candidate, baseline=baseline, inputs=folder, **options)

    return run
