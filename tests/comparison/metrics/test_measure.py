from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.comparison.metrics.exact import ALL_DTYPES, array_pairs, close, fractions, tolerances
from twinrun.base.threads import thread_limit
from twinrun.comparison.metrics import block, measure
from twinrun.comparison.metrics.figures import Spot, Tolerance
from twinrun.tensors.tensor import ArrayValues, Tensor


def measured(baseline, candidate, tolerance, *, block_bytes=1 << 18, jobs=1, kernel=True):
    task = measure.Task(Tensor.from_array(baseline), Tensor.from_array(candidate), tolerance)
    with (
        mock.patch.multiple(measure, BLOCK_BYTES=block_bytes, SPAN_BLOCKS=3, _THREADED_BYTES=0),
        mock.patch.object(block, "kernel", block.kernel if kernel else None),
        thread_limit(jobs),
    ):
        (outcome,) = measure.measure_all([task])
    return outcome


@settings(max_examples=500)
@given(
    array_pairs(ALL_DTYPES, st.integers(1, 40)),
    tolerances(rescaled=False),
    st.sampled_from([8, 24, 4096]),
    st.booleans(),
)
def test_figures_equal_exact_fractions(pair, tolerance, block_bytes, kernel):
    metrics = measured(*pair, tolerance, block_bytes=block_bytes, kernel=kernel)
    baseline, candidate = map(fractions, pair)
    errors = [abs(c - b) for b, c in zip(baseline, candidate, strict=True)]
    assert metrics.differing == sum(map(bool, errors))
    assert close(metrics.squared_error, sum(error**2 for error in errors))
    assert close(metrics.squared_baseline, sum(value**2 for value in baseline))
    if all(side.dtype.kind in "iub" for side in pair):
        assert metrics.max_abs == max(errors)
        limits = [tolerance.atol + tolerance.rtol * float(abs(value)) for value in baseline]
        assert metrics.outside == sum(e > limit for e, limit in zip(errors, limits, strict=True))
    elif max(errors) < 2**1023:
        assert close(metrics.max_abs, max(errors))
    if 0 < max(errors) < 2**1023:
        assert close(errors[metrics.largest.position], max(errors))


@given(
    array_pairs(ALL_DTYPES, st.integers(1, 1500)),
    tolerances(rescaled=True),
    st.sampled_from([128, 1000, 5000]),
    st.integers(2, 5),
)
def test_block_size_threads_and_kernel_do_not_matter(pair, tolerance, block_bytes, jobs):
    pieces = measured(*pair, tolerance, block_bytes=block_bytes, jobs=jobs)
    assert pieces == measured(*pair, tolerance, block_bytes=block_bytes, jobs=1)
    whole = measured(*pair, tolerance, kernel=False)
    for name in ("count", "differing", "outside", "max_abs", "largest", "excess", "furthest"):
        assert getattr(pieces, name) == getattr(whole, name)
    for name in ("rmse", "relative_l2"):
        assert getattr(pieces, name) == pytest.approx(getattr(whole, name), rel=1e-12, abs=0)
    assert pieces.cosine == pytest.approx(whole.cosine, abs=1e-12)


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize("block_bytes", [8, 4096])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e5m2", "complex64"])
def test_values_that_are_not_finite_are_counted_apart(dtype, block_bytes, kernel):
    nan, inf = np.nan, np.inf
    baseline = np.array([nan, nan, 1, inf, inf, 1, 1, nan, 2]).astype(dtype)
    candidate = np.array([nan, 1, nan, inf, -inf, inf, 1, nan, 4]).astype(dtype)
    metrics = measured(baseline, candidate, Tolerance(), block_bytes=block_bytes, kernel=kernel)
    census = {kind: (found.total, found.first.position) for kind, found in metrics.oddities.items()}
    assert census == {
        "both_nan": (2, 0),
        "baseline_nan": (1, 1),
        "candidate_nan": (1, 2),
        "same_infinity": (1, 3),
        "other_infinity": (2, 4),
    }
    assert (metrics.count, metrics.max_abs, metrics.largest) == (2, 2, Spot(8, 2, 4))


def test_a_reader_that_ends_early_is_not_agreement():
    short = Tensor("uint8", (1 << 20,), ArrayValues(np.zeros(1 << 19, np.uint8)))
    with pytest.raises(ValueError, match="elements"):
        list(measure.measure_all([measure.Task(short, short)]))
