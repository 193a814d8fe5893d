"""The engine checks against a real server's limits, slips and settings."""

import numpy as np
import pytest

import twinrun
from tests.checks.engine.engines import verdicts
from tests.integration.servers import triton
from tests.integration.test_triton import write_repository


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    samples = tmp_path_factory.mktemp("samples")
    for index, seconds in enumerate([0, 0, 0, 3]):
        np.save(samples / f"{index}.npy", np.float32([[seconds, index, 1]]))
    with triton(write_repository(tmp_path_factory.mktemp("triton"), ["odd", "cached"])) as server:
        yield lambda model, frames=(0, 1, 2), **options: twinrun.engine(
            server.address("http", model), inputs=samples, frames=frames, **options
        )


def test_a_response_in_another_dtype_and_a_batch_above_the_limit_fail(check):
    assert check("odd", batches=[4, 5]).engine.checks.signature.faults == [
        "batch 5 is above the engine's limit of 4",
        "output 'y' is declared float32, but the response was float16",
    ]


def test_the_servers_limit_is_held_to_the_expected_profile(check):
    report = check("cached", expect_profile={"x": [[1, 3], [8, 3], [8, 3]]})
    assert "takes batches up to 4" in report.engine.checks.signature.faults[0]


def test_settings_that_could_fake_the_result_are_warnings(check):
    cache, batching = check("cached").warnings
    assert cache.startswith("candidate: ")
    assert "response cache" in cache
    assert "dynamic batching" in batching


def test_a_slow_server_ends_the_run_and_the_findings_stay(check):
    report = check("odd", frames=None, timeout=1.5)
    assert verdicts(report) == ("fail", "error", None, "error")
    assert (len(report.engine.frames), len(report.errors)) == (3, 1)
    assert "within 1.5 s" in report.errors[0]
