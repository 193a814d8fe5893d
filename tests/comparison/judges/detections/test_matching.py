from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import twinrun
from tests.comparison.judges.detections.scenes import (
    TABLE,
    decoded,
    logit,
    scene,
    shuffled,
    stacked,
)
from twinrun.comparison.judges.detections.matching import assign, iou
from twinrun.comparison.judges.detections.outputs import ImageOutputs, predictions
from twinrun.contract.detections import DetectionRule
from twinrun.render.text import render_text

COUNTS = ("matched", "reordered", "drifted", "lost", "gained", "class_changed", "borderline")
DECODED = {"boxes": "boxes", "box_format": "xyxy", "scores": "scores", "classes": "classes"}


def judge(old, new, table=TABLE, **changes):
    return twinrun.compare(old, new, contract={"detections": {**table, **changes}})


def counts(report):
    (image,) = report.detections
    return {name: getattr(image, name) for name in COUNTS if getattr(image, name)}


def changed(output, index, value):
    outputs = scene()
    outputs[output][index] = value
    return outputs


@settings(max_examples=20)
@given(seed=st.integers(0, 999), rows=st.integers(3, 40))
def test_the_order_of_rows_never_matters(seed, rows):
    report = judge(scene(seed, rows), shuffled(scene(seed, rows), seed))
    assert (report.verdict, counts(report)) == ("pass", {"matched": 3, "reordered": 3})
    assert report.detections[0].only_reordered
    assert "only a reordering" in render_text(report)


def test_rounding_on_top_of_a_reordering_passes_and_shows_the_raw_difference():
    rounded = {name: array.astype("f2").astype("f4") for name, array in scene().items()}
    new = shuffled(rounded)
    report = judge(scene(), new)
    (image,) = report.detections
    assert (report.verdict, image.only_reordered, image.rows_moved) == ("pass", False, 20)
    assert image.max_abs["dets"] == pytest.approx(np.abs(new["dets"] - scene()["dets"]).max())
    assert "20 rows reordered, no object changed" in render_text(report)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (changed("labels", (0, 0), logit(0.94)), {"matched": 3}),
        (changed("labels", (0, 0), logit(0.84)), {"matched": 2, "drifted": 1}),
        (changed("labels", (0, 0), logit(0.2)), {"matched": 2, "drifted": 1}),
        (changed("labels", 0, [-8, -9, -9, -9, -9]), {"matched": 2, "drifted": 1}),
        (changed("labels", 9, scene()["labels"][9] + 6), {"matched": 3, "drifted": 1}),
        (changed("labels", 0, [-9, -9, -9, logit(0.9), -9]), {"matched": 2, "class_changed": 1}),
        (changed("labels", (0, 4), logit(0.8)), {"matched": 3, "drifted": 1}),
        (changed("dets", (0, 2), scene()["dets"][0, 2] * 0.91), {"matched": 3}),
        (changed("dets", (0, 2), scene()["dets"][0, 2] * 0.89), {"matched": 2, "drifted": 1}),
        (changed("dets", (0, 2), 0.001), {"matched": 2, "lost": 1, "gained": 1}),
    ],
)
def test_each_change_has_its_outcome(new, expected):
    report = judge(scene(), new)
    assert counts(report) == expected
    assert report.verdict == ("pass" if expected == {"matched": 3} else "fail")


@pytest.mark.parametrize(("score", "outcome"), [(0.48, "borderline"), (0.45, "drifted")])
def test_an_object_that_slips_under_the_floor_is_not_lost(score, outcome):
    old, new = (changed("labels", (0, 0), logit(each)) for each in (0.52, score))
    for report in (judge(old, new), judge(new, old)):
        assert counts(report) == {"matched": 2, outcome: 1}
        assert report.passed == (outcome == "borderline")


def test_the_limits_are_the_contracts():
    smaller = changed("dets", (0, 2), scene()["dets"][0, 2] * 0.4)
    assert judge(scene(), smaller, min_iou=0.35).passed
    weaker = changed("labels", (0, 0), logit(0.7))
    assert judge(scene(), weaker, max_score_delta=0.25).passed
    faint = changed("labels", (9, 4), logit(0.4))
    assert judge(scene(), faint).passed
    assert not judge(scene(), faint, min_score=0.3).passed


def test_a_failure_names_the_frame_class_box_and_both_scores():
    old, new = changed("dets", 1, [0.5, 0.5, 0.2, 0.4]), changed("dets", 1, [0.5, 0.5, 0.2, 0.4])
    new["labels"][1, 1] = logit(0.6)
    text = render_text(judge(stacked(scene(), old), stacked(scene(), new)))
    assert text.startswith("FAIL  detections differ in 1 of 2 images; first at image[1]")
    assert "image[1]  drifted  class 1  score 0.900 -> 0.600  IoU 1.000" in text
    assert "xyxy [0.400, 0.300, 0.600, 0.700]" in text


@pytest.mark.parametrize("seed", range(20))
def test_the_assignment_is_the_cheapest_of_all(seed):
    rule = DetectionRule(**TABLE)
    sides = [scene(seed + offset, rows=5) for offset in (0, 100)]
    for side in sides:
        side["dets"][:, 2:] *= 4
        side["labels"] = 2 * side["labels"].clip(max=-5) + 12
    old, new = (predictions(ImageOutputs(side, None, 0), rule) for side in sides)

    def cost(columns):
        overlap = iou(old.corners, new.corners[list(columns)])
        distance = np.abs(old.probabilities - new.probabilities[list(columns)]).max(1)
        return np.sum(1 - overlap + distance)

    assert cost(assign(old, new, rule)[1]) == pytest.approx(min(map(cost, permutations(range(5)))))


def test_iou():
    first = np.array([[0, 0, 2, 2], [0, 0, 1, 1], [3, 3, 3, 3], [0, 0, 0, 0]], float)
    second = np.array([[1, 0, 3, 2], [2, 2, 3, 3], [3, 3, 3, 3], [5, 5, 5, 5]], float)
    assert iou(first, second).tolist() == [pytest.approx(1 / 3), 0, 1, 0]


@pytest.mark.parametrize(
    ("box_format", "box"),
    [("cxcywh", [20, 40, 20, 40]), ("xywh", [10, 20, 20, 40]), ("xyxy", [10, 20, 30, 60])],
)
def test_box_formats(box_format, box):
    outputs = {"dets": np.array([box], float), "labels": np.array([[3.0]])}
    (match,) = judge(outputs, outputs, box_format=box_format).detections[0].objects
    assert match.baseline.box == (10, 20, 30, 60)


def test_under_softmax_the_last_class_is_background():
    outputs = scene(rows=3)
    outputs["labels"] = np.log([[0.1, 0.7, 0.2], [0.1, 0.1, 0.8], [0.3, 0.3, 0.4]])
    (match,) = judge(outputs, outputs, activation="softmax").detections[0].objects
    assert (match.baseline.class_id, match.baseline.score) == (1, pytest.approx(0.7))


def test_scores_and_classes_with_different_numbers_of_rows():
    old, new = decoded(scene()), decoded(shuffled({k: v[:7] for k, v in scene().items()}))
    assert counts(judge(old, new, DECODED)) == {"matched": 3, "reordered": 3}
    assert judge(old, new, DECODED).passed
    for rows, expected in ((2, {"matched": 2, "lost": 1}), (0, {"lost": 3})):
        report = judge(old, {name: array[:rows] for name, array in old.items()}, DECODED)
        assert (report.verdict, counts(report)) == ("fail", expected)


def test_a_dense_head_is_matched_on_its_best_rows():
    old = scene(rows=8400)
    new = shuffled(old)
    assert counts(judge(old, new)) == {"matched": 3, "reordered": 3}
    assert "raise min_score" in judge(old, new, min_score=0).detections[0].error


@pytest.mark.parametrize("edge", [3e38, 1.7e308])
def test_an_absurd_but_finite_box_is_only_a_lost_object(edge):
    old, new = ({name: array.astype(float) for name, array in scene().items()} for _ in range(2))
    new["dets"][0] = edge
    report = judge(old, new)
    assert counts(report) == {"matched": 2, "lost": 1, "gained": 1}
    assert np.isfinite(report.detections[0].objects[-1].candidate.box).all()
    assert max(map(len, render_text(report).splitlines())) < 120


def test_padding_that_stays_in_place_has_not_moved():
    old = scene()
    old["dets"][5:], old["labels"][5:] = 0, -9
    assert judge(old, {**old, "labels": old["labels"] + 0.01}).detections[0].rows_moved == 0


def test_a_run_without_objects_passes_only_if_it_is_identical():
    empty, other = scene(objects=0), scene(1, objects=0)
    assert judge(empty, empty).verdict == "pass"
    assert judge(empty, other).verdict == "inconclusive"
    assert judge(stacked(scene(), empty), stacked(scene(), other)).verdict == "pass"


def test_gate_false_shows_objects_and_judges_none():
    report = judge(scene(), scene(1), gate=False)
    assert (report.verdict, report.detections[0].lost) == ("inconclusive", 3)
    assert "not judged (gate = false)" in render_text(report)


@pytest.mark.parametrize("gate", [True, False])
@pytest.mark.parametrize(
    ("output", "value"),
    [("dets", np.nan), ("labels", np.nan), ("dets", -np.inf), ("labels", np.inf)],
)
def test_nan_and_overflow_never_pass_even_in_a_background_row(output, value, gate):
    broken = changed(output, (19, 1), value)
    fewer = {name: array[:9] for name, array in scene().items()}
    for old, new in ((scene(), broken), (broken, scene()), (broken, broken), (fewer, broken)):
        report = judge(old, new, gate=gate)
        assert report.verdict == "fail"
        assert f"'{output}' is" in report.detections[0].fault


@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_masked_logits_are_fine(activation):
    masked = changed("labels", (slice(None), 3), -np.inf)
    masked["labels"][19] = -np.inf
    assert judge(masked, shuffled(masked), activation=activation).passed


@pytest.mark.parametrize("form", [dict, decoded])
def test_thousands_of_objects(form):
    old = scene(rows=1500)
    old["labels"][:, 0], old["dets"][:, 2:] = 3, 0.01
    new = {name: array[10:] for name, array in shuffled(old).items()}
    new["dets"][:20, :2] += 2
    found = counts(judge(form(old), form(new), TABLE if form is dict else DECODED))
    assert (found["matched"], found["lost"], found["gained"]) == (1470, 30, 20)


@pytest.mark.parametrize("box_format", ["cxcywh", "xywh"])
def test_corners_are_not_read_as_sizes(box_format):
    old = decoded(scene())
    report = judge(old, old | {"boxes": old["boxes"] + 8}, DECODED, box_format=box_format)
    assert report.verdict == "error"
    assert 'box_format = "xyxy"' in render_text(report)
