import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import twinrun
from twinrun.base.threads import thread_limit
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.run import take_snapshot
from twinrun.render.text import render_text
from twinrun.report.document import read_report, strict_json
from twinrun.sources import collect

VALUES = np.random.default_rng(0).standard_normal(5000)
ERRORS = np.random.default_rng(1).standard_normal(5000)


def text_of(run, jobs=None):
    with thread_limit(jobs):
        return snapshot_text(take_snapshot(collect(run)))


@pytest.fixture
def against(tmp_path):
    def compare(baseline, candidate, **options):
        path = tmp_path / "golden.snapshot.json"
        path.write_text(text_of(baseline))
        return twinrun.compare(path, candidate, **options)

    return compare


def rule(**keys):
    return {"contract": {"rule": [keys]}}


@pytest.mark.parametrize(("size", "status"), [(9, "differs"), (1000, "inconclusive")])
def test_a_mask_hides_no_change(against, size, status):
    logits = np.append(VALUES[:size], -3e38).astype(np.float32)
    [row] = against(logits, logits + 1, rmse=0.1).rows
    assert row.status == status
    assert status == "differs" or "finer than a snapshot resolves" in row.message


def test_the_file_depends_on_the_values_alone(tmp_path):
    values = np.random.default_rng(0).standard_normal((300, 400)).astype(np.float32)
    values[0, 0] = 0.0
    negative_zero = values.copy()
    negative_zero[0, 0] = -0.0
    writers = {
        "npz": lambda path: np.savez_compressed(path, x=np.asfortranarray(values)),
        "safetensors": lambda path: save_file({"x": negative_zero}, path),
        "pkl": lambda path: path.write_bytes(pickle.dumps({"x": values.astype(">f4")})),
    }
    texts = set()
    for jobs, (suffix, write) in enumerate(writers.items(), 1):
        (tmp_path / suffix).mkdir()
        write(tmp_path / suffix / f"out.{suffix}")
        texts.add(text_of(tmp_path / suffix, jobs))
    assert len(texts) == 1


def test_a_changed_tensor_changes_only_its_own_lines():
    before = text_of({"a": VALUES, "b": VALUES, "c": VALUES}).splitlines()
    after = text_of({"c": VALUES, "b": ERRORS, "a": VALUES}).splitlines()
    assert [i for i, line in enumerate(before) if line != after[i]] == [7, 8]


@pytest.mark.parametrize(
    "dtype",
    ["f8", "f4", "f2", "u1", "i8", "?", "c8", "c16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn],
)
def test_equality_is_exact(against, dtype):
    baseline = (np.abs(VALUES) * 9).astype(dtype)
    assert against(baseline, baseline.copy()).rows[0].status == "identical"
    candidate = baseline.copy()
    candidate.view(np.uint8)[-baseline.itemsize] ^= 1
    report = against(baseline, candidate)
    assert [broken.limit for broken in report.rows[0].broken] == ["exact"]
    assert "not equal" in render_text(report)


@pytest.mark.parametrize(
    ("limit", "verdict"), [(2e-3, "pass"), (1e-3, "inconclusive"), (5e-4, "fail"), (0, "fail")]
)
@pytest.mark.parametrize("key", ["rmse", "relative_l2"])
def test_an_estimate_decides_only_outside_its_error_bar(against, key, limit, verdict):
    report = against(VALUES, VALUES + 1e-3 * ERRORS, **{key: limit})
    assert report.verdict == verdict
    assert ("too close to its limit" in render_text(report)) == (verdict == "inconclusive")


@pytest.mark.parametrize(
    "key", ["atol", "rtol", "max_abs", "psnr_min", "cosine_min", "mismatch_fraction"]
)
def test_other_limits_pass_only_on_equal_values(against, key):
    report = against(VALUES, VALUES + 1e-9, **rule(rmse=1, **{key: 0.5}))
    assert report.verdict == "inconclusive"
    assert f"cannot judge {key}" in render_text(report)
    assert against(VALUES, VALUES, **rule(**{key: 0.5})).passed
    assert against(VALUES, VALUES + 9, **rule(rmse=1, **{key: 0.5})).verdict == "fail"


@settings(max_examples=80)
@given(
    size=st.sampled_from([1, 7, 256, 257, 5000]),
    scale=st.sampled_from([1e-320, 1e-200, 1e-30, 1.0, 1e150, 1e307]),
    change=st.sampled_from([1e-16, 1e-14, 1e-11, 1e-5, 1.0]),
    touched=st.sampled_from([1, 2, 5000]),
)
def test_the_true_figures_lie_within_the_bounds(against, size, scale, change, touched):
    baseline = VALUES[:size] * scale
    candidate = baseline.copy()
    candidate[:touched] += ERRORS[:size][:touched] * scale * change
    [true], [row] = twinrun.compare(baseline, candidate).rows, against(baseline, candidate).rows
    assert row.status == true.status
    if not true.exact_equal:
        assert row.estimate.rmse[0] <= true.rmse <= row.estimate.rmse[1]
        assert row.estimate.relative_l2[0] <= true.relative_l2 <= row.estimate.relative_l2[1]


def test_differences_far_below_the_values_are_resolved(against):
    assert against(VALUES, VALUES + 1e-11 * ERRORS, relative_l2=2e-11).verdict == "pass"
    assert against(VALUES, VALUES + 1e-11 * ERRORS, relative_l2=5e-12).verdict == "fail"


def test_magnitudes_may_grow_within_a_tensor(against):
    baseline = np.concatenate([np.full(70_000, 1e-300), np.ones(70_000), np.full(70_000, 1e300)])
    assert against(baseline, baseline * 1.01).rows[0].relative_l2 == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("size", [3, 5000])
def test_integers_beyond_float64_never_pass_unseen(against, size):
    baseline = np.full(size, 2**62)
    assert against(baseline, baseline + 1).verdict == "fail"
    assert against(baseline, baseline + 1, rmse=0.5).verdict == "inconclusive"


def test_a_baseline_of_zeros_fails_any_relative_limit(against):
    assert against(np.zeros(5000), 1e-300 * ERRORS, relative_l2=1e9).verdict == "fail"


def test_rescale_moves_the_norm_as_in_a_full_compare(against):
    baseline = (128 + 3 * VALUES).astype(np.uint8)
    options = rule(rescale={"from": [0, 255], "to": [-1, 1]}, relative_l2=0.1)
    [true] = twinrun.compare(baseline, baseline + 1, **options).rows
    [row] = against(baseline, baseline + 1, **options).rows
    assert row.status == true.status == "differs"
    assert row.rmse == pytest.approx(true.rmse, rel=0.2)
    assert row.relative_l2 / row.rmse == pytest.approx(true.relative_l2 / true.rmse, rel=1e-5)


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        (VALUES.astype("f2"), VALUES.astype("f2").astype("f8")),
        (VALUES.astype("f4"), VALUES),
        (np.arange(300, dtype="u2"), np.arange(300.0)),
        (np.array([2**64 - 1], "u8"), np.array([-1])),
        (np.array([2.0**53]), np.array([2**53 + 1])),
        (np.array([True]), np.array([257])),
    ],
)
def test_dtype_changes_are_judged_as_in_a_full_compare(against, baseline, candidate):
    assert [broken.limit for broken in against(baseline, candidate).rows[0].broken] == ["dtype"]
    expected = twinrun.compare(baseline, candidate, allow_dtype_change=True).rows[0].status
    assert against(baseline, candidate, allow_dtype_change=True).rows[0].status == expected


def test_real_against_complex_is_undecided(against):
    report = against(VALUES, VALUES + 1j, allow_dtype_change=True, rmse=9)
    assert report.verdict == "inconclusive"


def spoiled(value, place=3):
    values = VALUES.copy()
    values[place] = value
    return values


@pytest.mark.parametrize("keys", [{}, {"equal_nan": True}, {"finite": True}, {"gate": False}])
def test_nans_and_infinities_are_judged_as_in_a_full_compare(against, keys):
    sides = [spoiled(0), spoiled(np.nan), spoiled(np.nan, 4), spoiled(np.inf), spoiled(-np.inf)]
    cases = {f"{i}_{j}": (a, b) for i, a in enumerate(sides) for j, b in enumerate(sides)}
    baseline = {name: pair[0] for name, pair in cases.items()}
    for shift in (0, 1e-6):
        candidate = {name: pair[1] + shift for name, pair in cases.items()}
        options = rule(rmse=1e-3, **keys)
        full, small = (
            [(row.status, [broken.limit for broken in row.broken[:1]]) for row in report.rows]
            for report in (
                twinrun.compare(baseline, candidate, **options),
                against(baseline, candidate, **options),
            )
        )
        assert small == full


def test_missing_reshaped_and_empty_tensors(against):
    baseline = {"gone": VALUES, "shape": VALUES, "empty": np.zeros((0, 3))}
    candidate = {"new": VALUES, "shape": VALUES.reshape(50, 100), "empty": np.zeros((0, 3))}
    statuses = {row.name: row.status for row in against(baseline, candidate, rmse=1).rows}
    assert statuses == {
        "empty": "identical",
        "gone": "missing",
        "new": "missing",
        "shape": "differs",
    }


def test_detections_need_the_full_baseline(against):
    table = {"boxes": "a", "box_format": "xyxy", "scores": "b", "classes": "c"}
    with pytest.raises(twinrun.TwinrunError, match="Give the full baseline"):
        against({"a": VALUES}, {"a": VALUES}, contract={"detections": table})


def test_the_report_survives_json(against, tmp_path):
    report = against({"a": VALUES, "b": 0 * VALUES}, {"a": ERRORS, "b": ERRORS}, rmse=0.1)
    (tmp_path / "report.json").write_bytes(strict_json(report))
    assert render_text(read_report(tmp_path / "report.json")) == render_text(report)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: text[:900], "not a valid snapshot"),
        (lambda text: "", "not a valid snapshot"),
        (lambda text: "[]", "no format version"),
        (lambda text: text.replace('"sketch": "', '"sketch": "AAAA'), "wrong length"),
        (lambda text: text.replace('"key": "b"', '"key": "a"'), "one name"),
        (lambda text: text.replace('snapshot": 1', 'snapshot": 2'), "Upgrade twinrun"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, spoil, complaint):
    path = tmp_path / "golden.snapshot.json"
    path.write_text(spoil(text_of({"a": VALUES, "b": VALUES})))
    with pytest.raises(twinrun.TwinrunError, match=complaint):
        twinrun.compare(path, {"a": VALUES, "b": VALUES})


def test_a_reformatted_file_under_any_name_is_read(tmp_path):
    path = tmp_path / "golden"
    pretty = json.dumps(json.loads(text_of(VALUES)), indent=4)
    path.write_text(pretty, encoding="utf-8-sig", newline="\r\n")
    assert twinrun.compare(path, VALUES).passed


def test_the_first_failure_is_the_first_that_the_candidate_saved(against, tmp_path):
    np.savez(tmp_path / "old.npz", stem=VALUES, head=VALUES)
    np.savez(tmp_path / "new.npz", stem=-VALUES, head=-VALUES)
    assert "first at old:stem" in render_text(against(tmp_path / "old.npz", tmp_path / "new.npz"))


def test_a_snapshot_is_no_reference(against, tmp_path):
    against(VALUES, VALUES)
    with pytest.raises(twinrun.TwinrunError, match="can only be the baseline"):
        twinrun.compare(VALUES, -VALUES, reference=tmp_path / "golden.snapshot.json")


@pytest.mark.parametrize("mask", [-1e4, -1e9])
@pytest.mark.parametrize(
    ("error", "verdict", "caveats"), [(1e-3, "pass", 0), (0.03, "pass", 1), (1, "inconclusive", 0)]
)
def test_a_mask_does_not_carry_relative_l2(against, mask, error, verdict, caveats):
    old, new = (np.append(values, [mask] * 9) for values in (VALUES, VALUES + error * ERRORS))
    report = against(old, new, relative_l2=0.01)
    assert (report.verdict, len(report.caveats)) == (verdict, caveats)


def test_a_tolerance_on_ids_is_named(against):
    ids = np.arange(5000)
    assert "differing integers" in against(ids, ids + 1, relative_l2=0.01).caveats[0]
