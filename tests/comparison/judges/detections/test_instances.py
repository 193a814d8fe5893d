"""Masks that follow their objects, the background class, and objects at the threshold."""

import tomllib

import numpy as np
import pytest

import twinrun
from tests.comparison.judges.detections.scenes import TABLE, scene
from twinrun.render.text import render_text

DECODED = {"boxes": "boxes", "box_format": "xyxy", "scores": "scores", "classes": "classes"}


def judge(old, new, **table):
    return twinrun.compare(old, new, contract={"detections": table})


def instances(stored=lambda masks: masks):
    boxes = np.array([[2, 2, 22, 22], [30, 30, 60, 50], [5, 40, 20, 60]])
    masks = np.zeros((3, 61, 63), bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    scores = np.array([0.9, 0.8, 0.1])
    return {"boxes": boxes, "scores": scores, "classes": np.arange(3), "masks": stored(masks)}


@pytest.mark.parametrize(
    "stored",
    [lambda m: m, lambda m: m * np.uint8(255), lambda m: 0.2 + 0.6 * m[:, None], lambda m: m - 0.7],
)
def test_masks_follow_their_objects(stored):
    old = instances(stored)
    reordered = {name: values[::-1] for name, values in old.items()}
    assert judge(old, reordered, masks="masks", **DECODED).passed
    report = judge(old, old | {"masks": reordered["masks"]}, masks="masks", **DECODED)
    assert [match.mask_iou for match in report.detections[0].objects] == [0, 1]
    assert "of masks 0.000" in render_text(report)
    assert report.verdict == "fail"


def test_outputs_that_differ_only_in_a_mask_are_not_equal():
    old, new = instances(), instances()
    assert judge(old, new, masks="masks", **DECODED).detections[0].exact_equal
    new["masks"][0, 2, 2] = False
    report = judge(old, new, masks="masks", **DECODED)
    assert (report.verdict, report.detections[0].exact_equal) == ("pass", False)


@pytest.mark.parametrize("shape", [(0, 61, 63), (1, 0, 61, 63)])
def test_an_image_without_objects_may_have_no_masks(shape):
    none = {name: values[:0] for name, values in instances().items()}
    none["masks"] = none["masks"].reshape(shape)
    assert judge(instances(), none, masks="masks", **DECODED).detections[0].lost == 2


@pytest.mark.parametrize(
    ("stored", "verdict", "words"),
    [
        (lambda m: m[:2] * 1.0, "error", "the boxes call for [3, height, width]"),
        (lambda m: m[:, :50] * 1.0, "fail", "mask height"),
        (lambda m: m * np.nan, "fail", "not finite"),
    ],
)
def test_masks_that_cannot_be_compared(stored, verdict, words):
    report = judge(instances(lambda m: m * 1.0), instances(stored), masks="masks", **DECODED)
    assert report.verdict == verdict
    assert words in render_text(report)


def test_a_candidate_whose_logits_look_like_probabilities_fails():
    """Only the baseline can show that the table is wrong."""
    squashed = scene() | {"labels": 1 / (1 + np.exp(-scene()["labels"]))}
    assert judge(scene(), squashed, **TABLE).verdict == "fail"
    assert judge(squashed, scene(), **TABLE).verdict == "error"


def with_background(column, moved=0.0):
    outputs = scene(objects=0)
    outputs["labels"][3:, column] = outputs["labels"][:3, -1 - column] = 9
    outputs["dets"][:3, :2] += moved
    return outputs


@pytest.mark.parametrize(
    ("column", "right", "wrong"), [(0, "first", "last"), (-1, "last", "first")]
)
def test_the_background_is_where_the_table_says(column, right, wrong):
    sides, table = (
        (with_background(column), with_background(column, 0.3)),
        TABLE | {"activation": "softmax"},
    )
    (image,) = judge(*sides, background=right, **table).detections
    assert image.lost == 3
    assert image.objects[0].baseline.class_id == (4 if right == "first" else 0)
    refused = judge(*sides, background=wrong, **table)
    assert refused.verdict == "error"
    assert f'background = "{right}"' in refused.detections[0].error
    suggested = tomllib.loads(twinrun.compare(*sides).suggested_contract)["detections"]
    assert suggested.get("background", "last") == right


def test_softmax_is_refused_for_a_sigmoid_head():
    sunk = scene() | {"labels": scene()["labels"] - 9}
    report = judge(scene(), sunk, **TABLE | {"activation": "softmax"})
    assert 'activation = "sigmoid"' in report.detections[0].error


@pytest.mark.parametrize(
    ("falling", "rising", "words"),
    [
        (40, 0, "40 fell under"),
        (0, 9, "9 rose over"),
        (0, 0, ""),
        (2, 1, "2 fell under and 1 rose"),
    ],
)
def test_objects_that_cross_the_threshold_are_in_the_first_line(falling, rising, words):
    corners = np.arange(82.0).reshape(41, 2) * 50
    found = {"boxes": np.hstack([corners, corners + 30]), "classes": np.arange(41)}
    old = np.array([0.51] * falling + [0.49] * rising + [0.9] * (41 - falling - rising))
    new = np.where(old < 0.6, 1 - old, old)
    report = judge(found | {"scores": old}, found | {"scores": new}, **DECODED)
    headline = render_text(report).splitlines()[0]
    assert report.passed
    assert words in headline
    assert ("min_score" in headline) == bool(words)


def test_a_reference_loosens_only_the_default_limits():
    def scored(score):
        return instances() | {"scores": np.array([score, 0.8, 0.1])}

    def verdict(score, **limits):
        table = {"detections": DECODED | limits}
        options = {"contract": table, "reference": scored(0.9), "exclude": "masks"}
        return twinrun.compare(scored(0.94), scored(score), **options).verdict

    assert (verdict(0.86), verdict(0.7)) == ("pass", "fail")
    assert verdict(0.86, max_score_delta=0.06) == "fail"


def test_a_reference_loosens_the_default_overlap():
    def verdict(shift, **limits):
        exact = instances()
        old, new = (exact | {"boxes": exact["boxes"] + by} for by in (0.6, shift))
        table = {"detections": DECODED | limits}
        return twinrun.compare(old, new, contract=table, reference=exact, exclude="masks").verdict

    assert (verdict(-0.6), verdict(-6.0)) == ("pass", "fail")
    assert verdict(-0.6, min_iou=0.85) == "fail"
