import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.comparison.metrics.exact import KERNEL_DTYPES, array_pairs, tolerances
from twinrun.comparison.metrics import _kernel
from twinrun.comparison.metrics.block import KERNEL_TYPES
from twinrun.comparison.metrics.figures import Tolerance
from twinrun.comparison.metrics.reference import measure_finite

SIZES = st.integers(0, 40) | st.sampled_from([511, 512, 513, 16_383, 16_384, 16_385, 40_001])
EXACT = Tolerance()
PORTABLE, AVX2, AVX512 = range(3)


def by_kernel(baseline, candidate, tolerance=EXACT, most=AVX512):
    b_type, c_type = KERNEL_TYPES[baseline.dtype.name], KERNEL_TYPES[candidate.dtype.name]
    return _kernel.measure(baseline, b_type, candidate, c_type, baseline.size, tolerance, most)


def assert_equals_reference(baseline, candidate, tolerance):
    figures = by_kernel(baseline, candidate, tolerance)
    for most in (PORTABLE, AVX2):
        assert figures == by_kernel(baseline, candidate, tolerance, most)
    if figures is None:
        assert {baseline.dtype.name, candidate.dtype.name} & {"float64", "int64"}
        return
    wide = [side.astype(np.float64) for side in (baseline, candidate)]
    expected = measure_finite(*wide, tolerance)
    assert figures[:7] == expected[:7]
    assert figures[7:10] == pytest.approx(expected[7:10], rel=1e-12, abs=0)
    norms = figures[8] ** 0.5 * figures[9] ** 0.5
    assert figures[10] == pytest.approx(expected[10], abs=1e-12 * norms)


@settings(max_examples=600)
@given(array_pairs(KERNEL_DTYPES, SIZES), tolerances(rescaled=True))
def test_kernel_equals_reference(pair, tolerance):
    assert_equals_reference(*pair, tolerance)


@settings(max_examples=200)
@given(array_pairs(["uint8"], SIZES), tolerances(rescaled=True))
def test_byte_loops_equal_reference(pair, tolerance):
    assert_equals_reference(*pair, tolerance._replace(rtol=0.0, cosine=False))


def test_byte_sums_do_not_wrap():
    white, black = np.full(100_000, 255, np.uint8), np.zeros(100_000, np.uint8)
    assert_equals_reference(white, black, EXACT)
    assert_equals_reference(white // 4, white // 2 + 1, EXACT)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_value_is_widened_exactly(dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float32)
    finite = np.isfinite(wide)
    assert by_kernel(values[finite], wide[finite])[0] == 0
    assert all(by_kernel(value, value) is None for value in values[~finite].reshape(-1, 1))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200, 1e-200])
def test_declines_what_float64_cannot_sum(value):
    odd, zeros = np.array([0, value, 0, 0, 0]), np.zeros(5)
    assert by_kernel(zeros, odd) is None
    assert by_kernel(odd, zeros) is None
    assert by_kernel(odd, odd) is None


def test_takes_int64_as_far_as_int32_reaches():
    ends = np.array([-(2**31), 2**31 - 1])
    assert by_kernel(ends, ends[::-1].copy())[2] == 2**32 - 1
    for beyond in (ends - 1, ends + 1, ends + 2**32):
        assert by_kernel(ends, beyond) is by_kernel(beyond, ends) is None
        assert by_kernel(beyond, beyond) is None


@pytest.mark.parametrize(("kind", "count"), [(9, 5), (9, -1), (11, 4), (-1, 4), (10, 4)])
def test_refuses_a_block_of_the_wrong_size(kind, count):
    block = np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="aligned elements"):
        _kernel.measure(block, kind, block, kind, count, EXACT)
