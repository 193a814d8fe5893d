"""Values on which common comparators give a wrong verdict, each with its right answer."""

import math
import tracemalloc
from unittest import mock

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
import torch

import twinrun
from twinrun.comparison.compare import compare_collections
from twinrun.comparison.metrics import block
from twinrun.contract import Criteria
from twinrun.sources import collect

NAN, INF = math.nan, math.inf
LEVELS = {"from": [0, 255], "to": [-1, 1]}


@pytest.fixture(autouse=True, params=["kernel", "reference"])
def arithmetic(request):
    with mock.patch.object(block, "kernel", block.kernel if request.param == "kernel" else None):
        yield


def row_of(baseline, candidate, dtype=None, **rule):
    sides = np.array(baseline, dtype), np.array(candidate, dtype)
    (row,) = twinrun.compare(*sides, contract={"rule": [rule]}).rows
    return row


def limits_broken(row):
    return [broken.limit for broken in row.broken]


@pytest.mark.parametrize(
    ("dtype", "baseline", "candidate", "atol", "rtol", "passes", "max_abs"),
    [
        ("uint8", [9, 14], [10, 10], 3, 0, False, 4),
        ("uint8", 2, 1, 10, 0, True, 1),
        ("int8", -128, 127, 1, 0, False, 255),
        ("int32", -(2**31), 2**31 - 1, 1, 0, False, 2**32 - 1),
        ("int64", 140499600015360, 140499600015872, 0, 0, False, 512),
        ("int64", 1589056744433029431, 1589056744433029441, 1, 0, False, 10),
        ("int64", -(2**63), -(2**63), 1e-8, 1e-5, True, 0),
        ("int64", 2**53, 2**53 + 1, 0, 0, False, 1),
        ("int64", -(2**63), 2**63 - 1, 1, 0, False, 2**64 - 1),
        ("int64", 0, 2**60 + 1, 2.0**60, 0, False, 2**60 + 1),
        ("int64", 0, 2**60 - 1, 2.0**60, 0, True, 2**60 - 1),
        ("uint64", 2, 1, 1, 0, True, 1),
        ("float32", 1, NAN, 0.03, 0.03, False, None),
        ("float32", NAN, NAN, 0.03, 0.03, False, 0),
        ("float16", INF, 65504, 0.03, 0.03, False, None),
        ("float16", [-INF, 1], [-INF, 1], 0, 0, True, 0),
        ("float32", [0, 0], [0, 0], 0, 1e-5, True, 0),
        ("float64", 0, 1e-18, 0, 0.03, False, 1e-18),
        ("bfloat16", [0, 1], [0, 1], 0, 0, True, 0),
        ("float8_e4m3fn", 0, 0.1, 0.2, 0, True, 0.1015625),
        ("float32", 0.0, -0.0, 0, 0, True, 0),
        ("bfloat16", 0, 0.030029296875, 0.03, 0, False, 0.030029296875),
        ("float16", 0, 5.96e-8, 5e-8, 0, False, 2**-24),
        ("float16", -60000, 60000, 0, 0, False, 120000),
        ("complex64", 1, 1 + 5j, 1, 0, False, 5),
        ("float64", 1, 1.05, 0.03, 0.03, True, 1.05 - 1),
        ("float64", -1e308, 1e308, 1, 1.9, False, INF),
        ("float64", -1e308, 1e308, 1, 2.1, True, INF),
        ("longdouble", 1, 1.5, 0.4, 0, False, 0.5),
        ("bool", [True, False], [True, True], 0, 0, False, 1),
    ],
)
def test_elementwise_verdicts(dtype, baseline, candidate, atol, rtol, passes, max_abs):
    row = row_of(baseline, candidate, dtype, atol=atol, rtol=rtol)
    assert (row.passed, row.max_abs) == (passes, max_abs)


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        (np.int64(2**53 + 1), np.float64(2**53)),
        (np.int64(-1), np.uint64(2**64 - 1)),
        (np.uint64(2**64 - 1), np.float64(2**64)),
        (np.int64(-1), np.float64(-1 + 2**-53)),
    ],
)
def test_mixed_types_are_not_rounded_into_agreement(baseline, candidate):
    assert not row_of(baseline, candidate, allow_dtype_change=True).passed


@pytest.mark.parametrize(("before", "after"), [((), (0,)), ((4, 3, 2), (3, 2)), ((1,), ())])
def test_shapes_never_broadcast(before, after):
    assert limits_broken(row_of(np.zeros(before), np.zeros(after), atol=1)) == ["shape"]


def test_empty_tensors_of_one_shape_agree():
    assert row_of(np.zeros((0, 3)), np.zeros((0, 3)), rmse=0).status == "identical"


def test_nan_policy():
    assert limits_broken(row_of([NAN, 1], [NAN, 1])) == ["nan"]
    assert row_of([NAN, 1], [NAN, 1], equal_nan=True).passed
    assert not row_of([NAN, 1], [1, NAN], equal_nan=True).passed
    assert not row_of([NAN, 1], [NAN, 2], equal_nan=True).passed
    assert not row_of([1.0] * 99 + [NAN], [1.0] * 100, mismatch_fraction=0.5).passed
    assert row_of([NAN], [1.0], gate=False).status == "differs"


def test_infinity_policy():
    assert limits_broken(row_of([INF], [-INF], atol=1e300)) == ["infinity"]
    assert limits_broken(row_of([INF], [INF], finite=True)) == ["finite"]
    assert row_of([-INF, 3], [-INF, 4], rmse=2).rmse == 1


def test_an_infinite_limit_is_refused():
    with pytest.raises(twinrun.TwinrunError, match="rtol must be finite"):
        row_of(0, 0, rtol=INF)


def test_nothing_compared_is_not_a_pass():
    with pytest.raises(twinrun.TwinrunError, match="no tensors"):
        twinrun.compare({}, {})


@pytest.mark.parametrize(
    ("before", "after"), [(["a"], ["b"]), (["a", "b"], ["a"]), (["o_1"], ["o_10"])]
)
def test_names_never_pair_loosely(before, after):
    sides = ({name: np.ones(1) for name in names} for names in (before, after))
    report = twinrun.compare(*sides)
    assert (report.verdict, report.summary.missing) == ("fail", len(set(before) ^ set(after)))


def test_names_pair_whatever_their_order():
    two, ten = np.array(2), np.array(10)
    report = twinrun.compare({"o_10": ten, "o_2": two}, {"o_2": two, "o_10": ten})
    assert [(row.name, row.passed) for row in report.rows] == [("o_2", True), ("o_10", True)]


def test_relative_error_of_a_zero_baseline():
    assert row_of([0.0], [0.0], relative_l2=0).relative_l2 == 0
    row = row_of([0.0], [1e-300], relative_l2=1e300)
    assert (row.relative_l2, row.passed) == (INF, False)


@pytest.mark.parametrize("size", [1e-320, 1e-200, 1, 1e200, 2.0**1020])
def test_norms_hold_at_every_magnitude(size):
    row = row_of([3 * size, 4 * size], [4 * size, 3 * size], cosine_min=0.97)
    assert row.relative_l2 == pytest.approx(2**0.5 / 5, rel=1e-12)
    assert row.cosine == pytest.approx(0.96, rel=1e-12)
    assert limits_broken(row) == ["cosine_min"]


def test_half_precision_sums_do_not_overflow():
    row = row_of(np.ones(299_520), np.full(299_520, 1.1), "float16", relative_l2=0.01)
    assert row.relative_l2 == pytest.approx(float(np.float16(1.1)) - 1, rel=1e-12)
    assert not row.passed


def test_large_sums_neither_drift_nor_take_memory():
    step = np.float32(2 / 255)
    baseline, candidate = np.zeros(14_376_960, np.float32), np.full(14_376_960, step)
    candidate[-1] = 2 * step
    tracemalloc.start()
    (row,) = twinrun.compare(baseline, candidate, rmse=1, jobs=1).rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row.rmse == pytest.approx(float(step) * (1 + 3 / baseline.size) ** 0.5, rel=1e-12)
    assert row.worst.index == (baseline.size - 1,)
    assert peak < baseline.nbytes / 4


@pytest.mark.parametrize(("levels", "passes"), [(3, True), (4, False)])
def test_rescaled_limits_count_levels(levels, passes):
    row = row_of([100, 0], [100 + levels, 0], "uint8", rescale=LEVELS, max_abs=0.03)
    assert (row.passed, row.outside) == (passes, int(not passes))
    assert row.max_abs == pytest.approx(levels / 127.5)
    assert row.relative_l2 == pytest.approx(levels / math.hypot(27.5, 127.5))


def test_floats_are_not_shrunk_by_accident():
    assert row_of([-1.0], [1.0], rescale=LEVELS, max_abs=0.03).status == "error"
    assert row_of([-1.0], [1.0], rescale=LEVELS | {"floats": True}, max_abs=0.03).passed
    assert row_of([-1.0], [1.0], rescale=LEVELS | {"floats": "as-is"}, max_abs=0.03).max_abs == 2
    assert row_of([0.0], [0.5], rescale={"from": [0, 1], "to": [-1, 1]}).max_abs == 1


def test_every_limit_of_a_rule_must_hold():
    limits = {"atol": 0.5, "max_abs": 0.5, "rmse": 0.4, "relative_l2": 0.1, "psnr_min": 20}
    row = row_of([2.0] * 4, [2, 2, 2, 3.0], **limits, cosine_min=0.99)
    assert set(limits_broken(row)) == {*limits, "cosine_min"}
    assert (row.rmse, row.relative_l2) == (0.5, 0.25)
    assert row.psnr == pytest.approx(20 * math.log10(4))
    for key, limit in {"atol": 1, "max_abs": 1, "rmse": 0.5, "relative_l2": 0.25}.items():
        assert row_of([2.0] * 4, [2, 2, 2, 3.0], **{key: limit}).status == "within"


@pytest.mark.parametrize(("share", "passes"), [(0.03, True), (0.029, False)])
def test_mismatch_fraction(share, passes):
    row = row_of([0] * 100, [5] * 3 + [1] * 97, atol=1, mismatch_fraction=share)
    assert (row.passed, row.outside) == (passes, 3)


def test_the_worst_element_is_the_one_furthest_outside():
    row = row_of([[1000.0, 0], [0, 1]], [[1005.0, 0], [0, 2]], rtol=0.01)
    assert (row.worst.index, row.worst.baseline, row.worst.candidate) == ((1, 1), 1, 2)
    assert row.max_abs == 5


def test_ungated_values_are_measured_but_never_pass():
    report = twinrun.compare(np.zeros(2), np.ones(2), contract={"rule": [{"gate": False}]})
    assert (report.verdict, report.rows[0].max_abs) == ("inconclusive", 1)


def test_a_changed_dtype_fails_and_is_still_measured():
    baseline = torch.tensor([1.0, 1.001])
    (row,) = twinrun.compare(baseline, baseline.bfloat16(), atol=1).rows
    assert (limits_broken(row), row.max_abs) == (["dtype"], baseline[1].item() - 1)
    assert twinrun.compare(baseline, baseline.bfloat16(), atol=1, allow_dtype_change=True).passed


def test_a_run_of_empty_tensors_says_that_it_held_no_values():
    (warning,) = twinrun.compare(np.zeros((0, 3)), np.zeros((0, 3))).warnings
    assert warning.startswith("every tensor is empty")


@pytest.mark.parametrize(("dtype", "top"), [("bool", 255), ("uint8", 65535)])
def test_a_type_narrower_than_the_rescaled_range_is_not_shrunk(dtype, top):
    rule = {"rescale": {"from": [0, top], "to": [-1, 1]}, "max_abs": 0.03}
    (row,) = twinrun.compare(np.zeros(4, dtype), np.ones(4, dtype), contract={"rule": [rule]}).rows
    assert row.status == "error"
    assert "cannot span" in row.message


@pytest.mark.parametrize(
    ("rule", "passes"),
    [
        ({"atol": 1}, False),
        ({"rtol": 0.04}, False),
        ({"rtol": 0.05}, True),
        ({"psnr_min": 30}, False),
    ],
)
def test_a_modulus_beyond_float64_does_not_lift_the_limit(rule, passes):
    baseline, candidate = np.array([1.7e308 + 1.7e308j]), np.array([1.7e308 + 1.6e308j])
    assert twinrun.compare(baseline, candidate, contract={"rule": [rule]}).passed == passes


def test_the_smallest_difference_breaks_a_limit_of_zero():
    tiny = np.full(1, np.finfo(np.longdouble).smallest_subnormal)
    assert twinrun.compare(tiny * 0, tiny, max_abs=0).verdict == "fail"


def test_nans_are_counted_on_each_side_and_the_caller_may_take_them_as_equal():
    old, new = np.array([np.nan, np.nan, 1, 1]), np.array([np.nan, 1, np.nan, np.nan])
    (row,) = twinrun.compare(old, new).rows
    assert (row.baseline_nans, row.candidate_nans, row.broken[0].measured) == (2, 3, 4)
    sides = collect(old), collect(old.copy())
    assert compare_collections(*sides, Criteria()).verdict == "fail"
    assert compare_collections(*sides, Criteria(equal_nan=True)).verdict == "pass"


def test_a_row_says_once_how_its_tensors_were_stored(tmp_path):
    for name in "ab":
        torch.save(torch.eye(3).to_sparse(), tmp_path / f"{name}.pt")
    (row,) = twinrun.compare(tmp_path / "a.pt", tmp_path / "b.pt").rows
    assert (row.status, row.notes) == ("identical", ("stored as sparse_coo",))
