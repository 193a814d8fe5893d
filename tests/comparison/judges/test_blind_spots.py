"""Limits that hold for the wrong reason."""

import numpy as np
import pytest

import twinrun
from twinrun.render.text import render_text

LOWEST = np.finfo(np.float32).min


def judged(old, new, **limits):
    return twinrun.compare({"x": old}, {"x": new}, contract={"rule": [limits]})


def logits(mask, *scales):
    """The first, and for each scale one that lies so far from it. All share the mask."""
    first, other = np.random.default_rng(0).standard_normal((2, 4, 500)).astype("f4")
    runs = np.stack([first, *(first + scale * other for scale in scales)])
    runs[..., :50] = mask
    return runs


@pytest.mark.parametrize("mask", [-1e4, -1e9, LOWEST, [-1e4] * 25 + [-1e9] * 25])
@pytest.mark.parametrize("limit", [{"relative_l2": 0.01}, {"cosine_min": 0.9999}, {"psnr_min": 55}])
def test_a_shared_mask_does_not_carry_a_relative_limit(mask, limit):
    old, unrelated, drifted, close = logits(mask, 1, 0.05, 1e-4)
    report = judged(old, unrelated, **limit)
    assert report.verdict == "fail"
    assert report.rows[0].relative_l2 < 0.001
    assert "without the 200 masked values that both share" in render_text(report)
    assert "tightest" not in render_text(report)
    report = judged(old, drifted, **limit)
    assert (report.verdict, report.caveats) == ("pass", ["x: a limit holds only thanks to a mask"])
    report = judged(old, close, **limit)
    assert (report.verdict, report.caveats) == ("pass", [])


@pytest.mark.parametrize("large", [1e6, -np.geomspace(1e4, 1e6, 50)])
def test_large_real_values_are_no_mask(large):
    assert judged(*logits(large, 1), relative_l2=0.01).passed


@pytest.mark.parametrize("batch", [1, 40])
@pytest.mark.parametrize("limit", [{"relative_l2": 0.001}, {"cosine_min": 0.9999}, {"rmse": 0.1}])
def test_a_slice_far_outside_the_limit_is_named(batch, limit):
    random = np.random.default_rng(0)
    head = random.uniform(0, 0.05, (batch, 84, 700)).astype("f4")
    head[:, :4] *= 12800
    zeroed = head.copy()
    zeroed[:, 4:] = 0
    report = judged(head, zeroed, **limit)
    assert report.passed
    assert report.caveats == ["x is far outside the limit on axis 1, indices 4 to 83"]
    assert judged(head, head.astype("f2").astype("f4"), **limit).caveats == []


def test_among_many_tensors_those_that_differ_most_are_searched():
    table = np.random.default_rng(0).random((300, 5)) * [640, 640, 640, 640, 1]
    old = {f"x{i}": table for i in range(100)}
    new = dict.fromkeys(old, table * (1 + 1e-6)) | {"x99": table * [1, 1, 1, 1, 0]}
    report = twinrun.compare(old, new, relative_l2=0.01)
    assert report.caveats == ["x99 is far outside the limit on axis 1, index 4"]


def test_a_tolerance_on_ids_is_warned_of_and_never_suggested():
    ids = np.arange(20000, 20128)
    assert judged(ids, ids + 50, rtol=0.01).caveats == [
        "a tolerance forgives differing integers in x"
    ]
    assert "tightest" not in render_text(judged(ids, ids + 50))
    assert judged(ids, ids + (ids == 20000), mismatch_fraction=0.01).caveats == []
    pixels = np.arange(128, dtype="u1")
    assert judged(pixels, pixels + 1, atol=1).caveats == []
    assert "tightest" in render_text(judged(pixels, pixels + 1))


def test_a_limit_as_wide_as_the_type_can_never_fail():
    flags = np.arange(9) > 3
    assert judged(flags, ~flags, atol=1).caveats == ["the limits can never fail for x"]


def test_the_tightest_limits_name_what_would_still_fail():
    report = twinrun.compare(
        {"x": np.ones(2), "y": np.ones(2)}, {"x": np.zeros(2), "y": np.full(2, np.nan)}
    )
    assert "these would still fail: y" in render_text(report)


def test_a_max_abs_in_pixels_does_not_excuse_lost_scores():
    old = np.random.default_rng(0).random((300, 5)) * [640, 640, 640, 640, 1]
    report = twinrun.compare(old, old * [1, 1, 1, 1, 0], max_abs=2, relative_l2=0.01)
    assert "axis 1, index 4" in report.caveats[0]
