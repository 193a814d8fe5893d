import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinrun
from twinrun.render.text import render_text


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
    assert text_of(zeros, zeros) == "PASS  1,000 tensors identical\n"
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
        ([0, 0, 1, 2, 4, 8], "identical to step 1, differs from step 2; the error grows about 2x"),
        ([1, 1.1, 1, 50, 55], "differs from step 0; the error jumps 50x at step 3"),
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
