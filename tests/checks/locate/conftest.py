import pytest

import twinrun
from tests.checks.locate.networks import transformer, write_samples


@pytest.fixture
def samples(tmp_path):
    return write_samples(tmp_path / "samples")


@pytest.fixture
def baseline(tmp_path):
    return transformer(tmp_path / "baseline.onnx")


@pytest.fixture
def candidate(tmp_path):
    """Where to write it."""
    return tmp_path / "candidate.onnx"


@pytest.fixture
def locate(baseline, samples):
    return lambda candidate, **options: twinrun.locate(
        candidate, **{"baseline": baseline, "inputs": samples} | options
    )
