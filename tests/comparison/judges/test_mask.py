import numpy as np
import pytest

import twinrun
from twinrun.render.text import render_text


def mask():
    classes = np.zeros((300, 300), "i8")
    classes[50:250, 50:250], classes[5:10, 5:10] = 1, 7
    return classes


def test_a_ragged_border_passes_and_a_small_class_cannot_vanish():
    ragged = mask()
    ragged[50, 50:250] = 0
    assert twinrun.compare(mask(), ragged.astype("u1"), judge="mask").passed
    for old, new, words in ((7, 0, "class 7: IoU 0; 25 pixels became 0"), (7, 9, "class 9")):
        report = twinrun.compare(mask(), np.where(mask() == old, new, mask()), judge="mask")
        assert report.verdict == "fail"
        assert words in render_text(report)


def test_the_iou_is_exact_and_the_limit_is_the_rules():
    new = mask()
    new[5:7, 5:10] = 0
    for limit, verdict in ((0.6, "pass"), (0.61, "fail")):
        rule = {"judge": "mask", "min_iou": limit}
        report = twinrun.compare(mask(), new, contract={"rule": [rule]})
        assert (report.verdict, report.rows[0].meaning.figures.least) == (verdict, 15 / 25)


@pytest.mark.parametrize("dtype", ["?", "f4"])
def test_binary_masks(dtype):
    old = (mask() == 1).astype(dtype)
    assert twinrun.compare(old, np.roll(old, 1, 0), judge="mask").passed
    assert not twinrun.compare(old, np.roll(old, 30, 0), judge="mask").passed


@pytest.mark.parametrize(("values", "words"), [(mask() / 9, "argmax"), (np.arange(9), "axes")])
def test_what_is_no_mask_is_refused(values, words):
    (row,) = twinrun.compare(values, values.copy(), judge="mask").rows
    assert row.status == "error"
    assert words in row.message


def test_a_reference_that_allows_anything_is_no_yardstick():
    lost = np.where(mask() == 7, 0, mask())
    report = twinrun.compare(lost, lost * 0, judge="mask", reference=mask())
    assert report.verdict == "inconclusive"


def test_the_judge_is_suggested_for_regions_only():
    assert 'judge = "mask"' in twinrun.compare(mask(), mask().T + 1).suggested_contract
    ids = np.random.default_rng(0).integers(0, 999, (32, 32))
    for name, values in (("ids", ids), ("attention_mask", ids // 999)):
        assert twinrun.compare({name: values}, {name: values + 1}).suggested_contract is None


@pytest.mark.parametrize("laid_out", [lambda x: x, lambda x: x[:, None], lambda x: x[..., None]])
def test_one_ruined_image_of_many_fails(laid_out):
    old = np.stack([mask()[40:100, 40:100]] * 100)
    new = old.copy()
    new[71] = 0
    report = twinrun.compare(laid_out(old), laid_out(new), judge="mask")
    assert report.verdict == "fail"
    assert "class 1 in image 71: IoU 0; 2,500 pixels became 0" in render_text(report)


def test_a_small_region_is_judged_with_those_of_the_other_images():
    old = np.stack([mask()] * 20)
    new = old.copy()
    new[3, 5, 5:10] = 0
    assert twinrun.compare(old, new, judge="mask").passed
