"""`reference`: the baseline's own error sets the limit."""

import ml_dtypes
import numpy as np
import pytest

import twinrun
from twinrun.render.text import render_text
from twinrun.report.document import read_report, strict_json

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((64, 512)), RANDOM.standard_normal((512, 256))


def rounded(values):
    return values.astype(ml_dtypes.bfloat16).astype("f4")


def product(columns=slice(None)):
    return rounded(rounded(X[:, columns]) @ rounded(W[columns]))


TRUTH, OLD = X @ W, product()
NEW = rounded(product(slice(256)) + product(slice(256, None)))


def judged(new, old=OLD, truth=TRUTH, **options):
    return twinrun.compare({"y": old}, {"y": new}, reference={"y": truth}, **options)


def test_another_honest_kernel_passes_and_a_dropped_column_fails():
    report = judged(NEW)
    assert render_text(report).startswith("PASS  1 tensor about as close to the reference")
    assert report.rows[0].yardstick.ratios["relative_l2"] == pytest.approx(1.15, abs=0.1)
    assert judged(product(slice(-1))).verdict == "fail"
    assert judged(TRUTH.astype("f4")).passed


@pytest.mark.parametrize(("factor", "verdict"), [(None, "fail"), (4.9, "fail"), (5.1, "pass")])
def test_the_factor_is_the_multiple_of_the_baselines_error(factor, verdict):
    contract = {"rule": [{"reference_factor": factor}]} if factor else None
    report = judged(TRUTH + 5 * (OLD - TRUTH), OLD.astype(float), contract=contract)
    assert report.verdict == verdict


@pytest.mark.parametrize(("loudness", "figure"), [(1, "max_abs"), (30, "row")])
def test_a_wrong_tail_of_one_row_shows_even_beside_a_loud_row(loudness, figure):
    scale = np.r_[loudness, np.ones(63)].astype("f4")[:, None]
    new = NEW * scale
    new[40, -8:] += 2 * loudness**0.5
    report = judged(new, OLD * scale, TRUTH * scale)
    ratios = report.rows[0].yardstick.ratios
    assert (report.verdict, ratios["relative_l2"] < 3 < ratios[figure]) == ("fail", True)
    assert "[40, " in render_text(report)


def test_a_baseline_that_equals_the_reference_is_no_yardstick():
    report = judged(NEW, OLD, OLD.copy())
    assert report.verdict == "inconclusive"
    assert "no yardstick" in render_text(report)
    assert judged(OLD.copy(), OLD, OLD.copy()).passed
    assert judged(NEW, OLD, OLD.copy(), relative_l2=0.01).passed


def test_an_unrelated_reference_vouches_for_nothing():
    assert judged(0 * NEW, truth=TRUTH[::-1]).verdict == "inconclusive"


def test_limits_must_hold_too():
    assert [each.limit for each in judged(NEW, max_abs=1e-6).rows[0].broken] == ["max_abs"]


def test_the_rounding_of_a_mask_is_not_the_baselines_error():
    def masked(values, mask):
        return np.where(np.arange(256) < 20, values.dtype.type(mask), values)

    sides = masked(OLD, -9984), masked(TRUTH, -1e4)
    assert judged(masked(NEW, -9984), *sides).passed
    assert judged(masked(product(slice(-1)), -9984), *sides).verdict == "fail"


def test_ids_are_counted_and_not_measured():
    ids = np.arange(1000)
    assert judged(ids + 900 * (ids < 4), ids + (ids < 2), ids).passed
    assert judged(ids + (ids < 9), ids + 900 * (ids < 2), ids).verdict == "fail"
    assert judged(ids + (ids < 1), ids, ids.copy()).verdict == "fail"


@pytest.mark.parametrize(
    ("error", "verdict"), [(2e-4, "pass"), (1e-3, "inconclusive"), (0.1, "fail")]
)
def test_one_number_can_be_beyond_the_yardstick_by_chance(error, verdict):
    assert judged(np.array(1 + error), np.array(1.0001), np.array(1.0)).verdict == verdict


@pytest.mark.parametrize(
    ("reference", "verdict", "words"),
    [
        ({"z": TRUTH}, "error", "not in the reference"),
        ({"y": TRUTH[1:]}, "error", "the reference has shape [63, 256]"),
        ({"y": np.where(TRUTH > 60, np.nan, TRUTH)}, "inconclusive", "not finite"),
    ],
)
def test_a_bad_reference_never_passes(reference, verdict, words):
    report = twinrun.compare({"y": OLD}, {"y": NEW}, reference=reference)
    assert report.verdict == verdict
    assert words in report.rows[0].message


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_magnitude_does_not_matter(scale):
    old, new, bug = (each.astype(float) * scale for each in (OLD, NEW, product(slice(-1))))
    assert judged(new, old, TRUTH * scale).passed
    assert judged(bug, old, TRUTH * scale).verdict == "fail"


def test_files_of_any_name_and_a_stored_report(tmp_path):
    paths = [tmp_path / f"{name}.npy" for name in ("old", "bug", "truth")]
    for path, values in zip(paths, (OLD, product(slice(-1)), TRUTH), strict=True):
        np.save(path, values)
    report = twinrun.compare(*paths[:2], reference=paths[2])
    assert (report.verdict, report.reference) == ("fail", str(paths[2]))
    (tmp_path / "report.json").write_bytes(strict_json(report))
    assert render_text(read_report(tmp_path / "report.json")) == render_text(report)
    with pytest.raises(twinrun.TwinrunError, match="Give one of them"):
        twinrun.compare(*paths[:2], reference=paths[2], noise=[paths[2]])


def test_a_candidate_that_is_the_reference_passes_with_a_caveat():
    assert judged(TRUTH, OLD.astype(float)).caveats == ["the candidate equals the reference"]
    assert judged(NEW).caveats == []


def test_a_reference_of_strings_is_an_error():
    assert "holds string" in judged(NEW, truth=np.full(NEW.shape, "a")).rows[0].message
