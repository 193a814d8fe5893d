import re

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import twinrun
from twinrun.render.text import render_text
from twinrun.report.document import strict_json


def text_of(*sides, **options):
    return render_text(twinrun.compare(*sides, **options))


def test_a_failure_gives_the_limit_the_count_and_the_worst_element():
    baseline, candidate = np.ones((40, 50)), np.ones((40, 50))
    candidate[3, 7], candidate[9, 9] = 1.5, 1.25
    text = text_of({"x": baseline, "y": baseline}, {"x": candidate, "y": baseline}, atol=0.1)
    assert text.splitlines() == [
        "FAIL  1 of 2 tensors breaks the contract; first at x",
        "  x  2 of 2,000 elements outside atol 0.1",
        "     max_abs 0.5, rmse 0.0125, relative_l2 0.0125",
        "     worst at [3, 7]: baseline 1, candidate 1.5",
        "  passed: 1 identical",
        "  The tightest limits that these values would have met:",
        "    *  atol = 0.5",
    ]


def test_a_thousand_rows_are_summed_up_but_an_assertion_lists_them_all():
    zeros, ones = ({f"x{i}": np.full(1, value) for i in range(1000)} for value in (0, 1))
    assert (
        text_of(zeros, {name: x.copy() for name, x in zeros.items()})
        == "PASS  1,000 tensors identical\n"
    )
    assert len(text_of(zeros, ones).splitlines()) < 40
    with pytest.raises(AssertionError) as caught:
        twinrun.assert_matches(zeros, ones)
    assert str(caught.value).count("worst at") == 1000


@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.03]))
def test_the_tightest_limits_pass_and_are_tight(seed, rtol):
    rng = np.random.default_rng(seed)
    baseline = {name: rng.standard_normal(50) for name in "abc"}
    candidate = {name: x + rng.normal(0, rng.uniform(0.1, 1), 50) for name, x in baseline.items()}
    rule = dict.fromkeys(("atol", "max_abs", "rmse", "relative_l2"), 1e-9)
    rule |= {"rtol": rtol, "psnr_min": 99, "cosine_min": 1}
    text = text_of(baseline, candidate, contract={"rule": [rule]})
    advised = {key: float(value) for key, value in re.findall(r"(\w+) = ([^,\n]+)", text)}
    assert twinrun.compare(baseline, candidate, contract={"rule": [rule | advised]}).passed
    for key, limit in advised.items():
        tighter = (
            min(limit * 1.02, 1 if key == "cosine_min" else 99) if "min" in key else limit * 0.98
        )
        assert not twinrun.compare(
            baseline, candidate, contract={"rule": [rule | advised | {key: tighter}]}
        ).passed


@pytest.mark.parametrize(
    ("errors", "told"),
    [
        ([0, 0, 1, 2, 4, 8], "first differs at step 2; the error grows about 2x"),
        ([1, 1.1, 1, 50, 55], "first differs at step 0; the error jumps 50x at step 3"),
        ([1, 1.2, 0.9], "the error stays flat"),
        ([8, 4, 2, 1], "the error shrinks about 2x"),
        ([1, 4, 1, 4, 1], "the error varies"),
        ([0, 1, 0, 1], "1 of the 2 later steps are identical again"),
    ],
)
def test_a_series_is_described(tmp_path, errors, told):
    for run, scale in (("a", 0), ("b", 1e-3)):
        (tmp_path / run).mkdir()
        for step, error in enumerate(errors):
            np.save(tmp_path / run / f"x_{step}.npy", np.ones(3) + scale * error)
    assert told in text_of(tmp_path / "a", tmp_path / "b")


def test_a_saved_timing_gets_the_flag_that_leaves_it_out():
    text = text_of({"x": np.ones(1), "wall time": 1.5}, {"x": np.ones(1), "wall time": 2.5})
    assert "--exclude 'wall time'" in text


def test_a_name_cannot_drive_the_terminal():
    text = text_of({"\x1b[2J\nPASS": np.ones(1)}, {"\x1b[2J\nPASS": np.zeros(1)})
    assert "\x1b" not in text
    assert "\nPASS" not in text


def test_a_nan_is_not_lost_behind_small_differences():
    baseline = {f"x{i}": np.ones(1) for i in range(20)}
    candidate = {name: x + 1 for name, x in baseline.items()} | {"x17": np.full(1, np.nan)}
    text = text_of(baseline, candidate)
    assert re.findall(r"^  (x\d+) ", text, re.MULTILINE) == ["x0", "x1", "x2", "x3", "x17"]
    assert "  and 15 more: x4, x5, x6, x7, ...\n" in text


def test_frames_do_not_lend_their_limit_to_latents():
    baseline = {"latent": np.ones(1), "pixels": np.full(1, 100, np.uint8)}
    candidate = {"latent": np.full(1, 1.125), "pixels": np.full(1, 102, np.uint8)}
    assert text_of(baseline, candidate).splitlines()[-2:] == [
        "    * in float64  max_abs = 0.125 or relative_l2 = 0.125",
        "    * in uint8    max_abs = 2 or relative_l2 = 0.02",
    ]


def test_the_advised_excludes_spare_every_tensor(tmp_path):
    for run, seconds in (("a", 1.0), ("b", 2.0)):
        (tmp_path / run).mkdir()
        for step in range(2):
            torch.save({"x": torch.ones(1), "t": seconds}, tmp_path / run / f"s{step}.pt")
    assert text_of(tmp_path / "a", tmp_path / "b").endswith("out: --exclude 's*:t'\n")
    for run in "ab":
        torch.save({"t": torch.ones(1)}, tmp_path / run / "state.pt")
    assert text_of(tmp_path / "a", tmp_path / "b").endswith("--exclude s0:t --exclude s1:t\n")


@pytest.mark.parametrize("limits", [{}, {"max_abs": 1}, {"rtol": 0.5}])
def test_infinite_figures_read_the_same_from_a_saved_report(limits):
    report = twinrun.compare(np.array([1.7e308]), np.array([-1.7e308]), **limits)
    saved = msgspec.json.decode(strict_json(report), type=twinrun.Report)
    assert render_text(saved) == render_text(report)


def test_a_failing_series_is_not_lost_behind_passing_ones(tmp_path):
    for run, error in (("a", 0.0), ("b", 1.0)):
        (tmp_path / run).mkdir()
        for step in range(2):
            drifts = {key: np.full(1, 1 + error / 8) for key in "abcdefg"}
            np.savez(tmp_path / run / f"s{step}", **drifts, z=np.full(1, 1 + error * step))
    assert re.search(
        r"s\*:z +first differs at step 1", text_of(tmp_path / "a", tmp_path / "b", atol=0.5)
    )


def test_no_tolerance_is_offered_for_booleans():
    assert "tightest" not in text_of(np.array([True, True]), np.array([True, False]))
