import tomllib

import ml_dtypes
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

import twinrun
from twinrun.comparison.judges.logits import divergence
from twinrun.render.text import render_text


def logits(shape=(2, 30, 200), seed=0):
    return 3 * np.random.default_rng(seed).standard_normal(shape, np.float32)


def judge(old, new, reference=None, jobs=None, **keys):
    contract = {"rule": [{"judge": "logits", **keys}]}
    return twinrun.compare(old, new, contract=contract, reference=reference, jobs=jobs)


def figures(report):
    return report.rows[0].meaning.figures


@pytest.mark.parametrize("shape", [(7,), (3, 5, 100), (70, 1500), (2, 70_000)])
def test_the_figures_are_scipys(shape):
    old = logits(shape)
    new = old + logits(shape, 1) / 4
    kl = rel_entr(softmax(old.astype("f8"), -1), softmax(new.astype("f8"), -1)).sum(-1)
    found = figures(judge(old, new, tie_margin=0))
    assert (found.mean_kl, found.max_kl) == pytest.approx((kl.mean(), kl.max()), rel=1e-3)
    assert found.worst.index == np.unravel_index(kl.argmax(), kl.shape)
    assert found.top1 == pytest.approx(np.mean(old.argmax(-1) == new.argmax(-1)))


@pytest.mark.parametrize("width", [2, 9, 256, 1001, 70_000])
def test_the_kernel_and_numpy_agree(width, monkeypatch):
    assert divergence.kernel, "the kernel was not built"
    old = logits((6, width)) * np.float32([[0.1], [1], [1], [1], [9], [30]])
    new = old + logits(old.shape, 1) * np.float32([[0], [1e-3], [0.1], [1], [0.1], [30]]) + 50
    old[2, 0] = new[2, 0] = -1e9
    old[0] = new[0] = np.finfo("f4").min
    exact = divergence.kl_of_rows(*(x.astype("f8") for x in (old, new, old.max(1), new.max(1))))
    for kernel in (divergence.kernel, None):
        monkeypatch.setattr(divergence, "kernel", kernel)
        found = divergence.kl_of_rows(old, new, old.max(1), new.max(1))
        assert found == pytest.approx(exact, rel=1e-4, abs=2e-6)


def test_figures_do_not_depend_on_the_threads():
    old = logits((4500, 1000))
    new = old.astype("f2")
    assert figures(judge(old, new, jobs=1)) == figures(judge(old, new, jobs=3))


@pytest.mark.parametrize(
    "change", [lambda x: x + 70, lambda x: x.astype("f2"), lambda x: x.astype(ml_dtypes.bfloat16)]
)
def test_shifts_and_rounding_pass(change):
    assert judge(logits(), change(logits())).rows[0].status == "within"


def test_one_ruined_position_in_thousands_fails():
    old = logits((5000, 50))
    new = old.copy()
    new[4321] = old[0]
    report = judge(old, new)
    assert [each.limit for each in report.rows[0].broken] == ["kl_max", "top1_min"]
    assert "position 4321" in render_text(report)


def test_a_flip_at_a_tie_is_counted_and_forgiven():
    old = np.array([[8, 7.99, 0], [8, 1, 0]], "f4")
    new = np.array([[7.99, 8, 0], [8, 1, 0]], "f4")
    report = judge(old, new)
    assert (report.verdict, figures(report).ties, figures(report).changed) == ("pass", 1, 0)
    assert judge(old, new, tie_margin=0.001).verdict == "fail"


def test_a_tie_on_one_side_only_is_no_tie():
    old, new = np.array([8, 7.99, 0], "f4"), np.array([5, 8, 0], "f4")
    assert judge(old, new, top1_min=1).verdict == judge(new, old, top1_min=1).verdict == "fail"


def test_limits_that_are_given_replace_the_defaults():
    old, new = logits(), logits() + logits(seed=1) / 5
    assert not judge(old, new).passed
    assert judge(old, new, mean_kl_max=1).passed
    assert not judge(old, old + 1, mean_kl_max=1, max_abs=0.5).passed


def test_tight_limits_are_resolved():
    old = logits()
    assert judge(old, old + logits(seed=1) * 1e-6, mean_kl_max=1e-10).passed
    assert not judge(old, old + logits(seed=1) * 1e-4, mean_kl_max=1e-10).passed


@pytest.mark.parametrize("mask", [-np.inf, -1e9, -65504, np.finfo("f4").min])
def test_a_shared_mask_is_harmless_and_hides_nothing(mask):
    old, new, other = logits(), logits(), logits(seed=1)
    old[..., 100:], new[..., 100:], other[..., 100:] = -np.inf, mask, mask
    assert judge(old, new).passed
    assert judge(old, other).verdict == "fail"


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
@pytest.mark.parametrize("place", [(1, 3, 7), (1, 3)])
def test_what_only_one_side_masks_or_loses_fails(value, place):
    new = logits()
    new[place] = value
    assert judge(logits(), new).verdict == judge(new, logits()).verdict == "fail"


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_an_overflow_on_both_sides_hides_nothing(value):
    old, new = logits(), logits()
    new[1, 3] = new[1, 4]
    old[1, 3, 7] = new[1, 3, 7] = value
    assert judge(old, new, equal_nan=True).verdict == "fail"
    assert judge(old, old.copy(), equal_nan=True).passed


@pytest.mark.parametrize("padding", [-np.inf, -1e4, 0])
def test_positions_that_both_sides_mask_are_left_out(padding):
    old = logits()
    old[1] = padding
    assert figures(judge(old, old + 1)).positions == 30
    assert judge(old[1], old[1].astype("f2")).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (softmax(logits(), -1), "like probabilities"),
        (np.array([0.25, 0.75]), "like probabilities"),
        (np.concatenate([np.zeros((99, 200)), softmax(logits()[0], -1)]), "like probabilities"),
        (np.arange(6), "takes floats"),
        (np.ones((5, 1)), "two or more classes"),
        (np.array(1.0), "two or more classes"),
    ],
)
def test_what_is_not_logits_is_refused(values, words):
    (row,) = judge(values, values.copy()).rows
    assert row.status == "error"
    assert words in row.message


def test_a_reference_sets_the_limits():
    truth = logits()
    old, new, bad = (truth + logits(seed=s) * size for s, size in ((1, 0.1), (2, 0.1), (3, 0.3)))
    assert not judge(old, new).passed
    assert judge(old, new, truth).passed
    assert judge(old, bad, truth).verdict == "fail"
    assert judge(old, bad, truth, reference_factor=30).passed
    assert judge(old, new, truth, mean_kl_max=1e-3).verdict == "fail"
    assert judge(truth, new, truth).verdict == "inconclusive"
    assert judge(truth, new, truth, mean_kl_max=0.1).passed


def test_the_judge_is_suggested_and_not_applied():
    old = {f"step_{n}": {"logits": logits(), "ids": np.arange(3)} for n in range(5)}
    new = {name: outputs | {"logits": logits() + 1} for name, outputs in old.items()}
    plain = twinrun.compare(old, new)
    assert plain.verdict == "fail"
    assert twinrun.compare(old, new, contract=tomllib.loads(plain.suggested_contract)).passed
    assert twinrun.compare({"x": logits()}, {"x": logits() + 1}).suggested_contract is None


def test_an_unrelated_reference_is_no_yardstick():
    assert judge(logits(), logits(seed=1), logits(seed=2)).verdict == "inconclusive"


def test_a_map_of_scores_is_not_taken_for_logits_in_silence():
    old = {"logits": logits((1, 5, 32, 32))}
    new = {"logits": old["logits"] + np.arange(5, dtype="f4")[:, None, None]}
    assert twinrun.compare(old, new).suggested_contract is None
    assert judge(old, new).caveats == ["the last axis was taken for the classes"]
