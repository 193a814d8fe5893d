"""`make test-gpu` runs these tests on a GPU. The ordinary tests run them on the CPU."""

import os

import pytest

DEVICE = os.environ.get("TWINRUN_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session", autouse=True)
def device():
    import torch

    if DEVICE == "cuda" and not torch.cuda.is_available():
        pytest.exit(f"no GPU: torch {torch.__version__} finds no CUDA device", returncode=1)
    return DEVICE
