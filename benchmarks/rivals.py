"""What people run without twinrun:  rivals.py NAME BASELINE CANDIDATE"""

import sys
from pathlib import Path

import numpy as np
import torch


def script(baseline, candidate, pixels):
    """The contract of chunks.py, checked the obvious way."""
    baseline, candidate = baseline.float(), candidate.float()
    if pixels:
        baseline, candidate = baseline / 127.5 - 1, candidate / 127.5 - 1
    error = candidate - baseline
    max_abs, rmse = error.abs().max(), error.square().mean().sqrt()
    relative_l2 = error.norm() / baseline.norm()
    if pixels:
        assert max_abs <= 0.03
        assert rmse <= 0.01
    else:
        assert torch.allclose(candidate, baseline, 0.03, 0.03)
        assert relative_l2 <= 0.01


def limits(pixels):
    """The libraries check elements only, so they do less than the script."""
    return {"atol": 3, "rtol": 0} if pixels else {"atol": 0.03, "rtol": 0.03}


def assert_close(baseline, candidate, pixels):
    torch.testing.assert_close(candidate, baseline, **limits(pixels))


def assert_allclose(baseline, candidate, pixels):
    np.testing.assert_allclose(candidate.numpy(), baseline.numpy(), **limits(pixels))


def polygraphy(baseline, candidate, pixels):
    from polygraphy.comparator import CompareFunc, IterationResult
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.ERROR
    sides = (IterationResult({"x": side.numpy()}) for side in (candidate, baseline))
    assert CompareFunc.simple(**limits(pixels))(*sides)["x"]


RIVALS = {
    "script": script,
    "torch.testing.assert_close": assert_close,
    "numpy.testing.assert_allclose": assert_allclose,
    "Polygraphy": polygraphy,
}

if __name__ == "__main__":
    name, old, new = sys.argv[1:]
    for path in sorted(Path(old).glob("*.pt")):
        RIVALS[name](torch.load(path), torch.load(Path(new, path.name)), "pixels" in path.name)
