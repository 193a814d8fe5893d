import tomllib

import numpy as np
import pytest

import twinrun
from twinrun.base.errors import TwinrunError
from twinrun.render.text import render_text

ANCHORS, CLASSES, OBJECTS = 1200, 6, 3


def anchors():
    """Anchors by columns. Each object lights five, of which the first wins."""
    random = np.random.default_rng(0)
    table = np.hstack(
        [random.uniform(20, 300, (ANCHORS, 4)), random.uniform(0, 0.01, (ANCHORS, CLASSES))]
    )
    for number in range(OBJECTS):
        lit = slice(100 * number, 100 * number + 5)
        table[lit, :4] = [[60 + 90 * number + 2 * shift, 150, 60, 100] for shift in range(5)]
        table[lit, 4 + number] = 0.85 - np.arange(5) / 1000
    return table


def as_yolov5(table):
    objectness = np.sqrt(table[:, 4:].max(1, keepdims=True))
    return np.hstack([table[:, :4], objectness, table[:, 4:] / objectness])[None]


LAYOUTS = [
    ("yolov8", lambda table: table.T[None]),
    ("yolov8", lambda table: table[None]),
    ("yolov5", as_yolov5),
]


def judge(old, new, packed_format="yolov8", **keys):
    table = {"packed": "output0", "packed_format": packed_format, **keys}
    sides = [side if isinstance(side, dict) else {"output0": side} for side in (old, new)]
    return twinrun.compare(*sides, contract={"detections": table})


@pytest.mark.parametrize(("name", "laid_out"), LAYOUTS)
def test_another_winning_anchor_is_harmless_and_a_lost_object_is_not(name, laid_out):
    other, lost = anchors(), anchors()
    other[4, 4] = 0.86  # Its box overlaps the old winner's by 0.76 only.
    lost[100:105, 4:] = 0.001
    (image,) = judge(laid_out(anchors()), laid_out(other), name).detections
    assert (image.verdict, image.matched, len(image.objects)) == ("pass", OBJECTS, OBJECTS)
    for old, new, counts in ((anchors(), lost, (1, 0)), (lost, anchors(), (0, 1))):
        (image,) = judge(laid_out(old), laid_out(new), name).detections
        assert (image.verdict, image.lost, image.gained) == ("fail", *counts)


@pytest.mark.parametrize(("columns", "change"), [(0, 8), (4, -0.2), (4, 0.1)])
def test_an_object_that_moves_or_changes_its_score_fails(columns, change):
    new = anchors()
    new[:5, columns] += change
    assert judge(anchors().T, new.T).detections[0].drifted == 1


def test_objects_of_two_classes_in_one_place_are_both_kept():
    old = anchors()
    old[100:105, :4] = old[:5, :4]
    assert len(judge(old.T, old.T * (1 + 1e-6)).detections[0].objects) == OBJECTS


ROWS = np.array([[10, 10, 50, 50, 0.9, 3], [12, 10, 50, 50, 0.8, 3], [0, 0, 0, 0, 0, 0]])


def test_rows_are_taken_as_they_are():
    assert judge(ROWS, ROWS[::-1], "rows").detections[0].matched == 2
    assert judge(ROWS, ROWS[[0, 2]], "rows").detections[0].lost == 1


@pytest.mark.parametrize(
    ("values", "name", "words"),
    [
        (anchors().T * 10, "yolov8", "not [0, 1]"),
        (anchors(), "rows", "[images, rows, 6]"),
        (np.ones(7), "yolov5", "calls for"),
        (ROWS + 0.05, "rows", "not whole numbers"),
    ],
)
def test_a_wrong_format_is_refused(values, name, words):
    assert words in judge(values, values.copy(), name).detections[0].error


@pytest.mark.parametrize(
    "keys", [{"boxes": "x"}, {"background": "first"}, {"masks": "output0"}, {"packed_format": "v9"}]
)
def test_keys_that_do_not_go_together(keys):
    with pytest.raises(TwinrunError, match=next(iter(keys))):
        judge(ROWS, ROWS, **keys)


def segmented(sign=1):
    """Two prototypes: the left and right halves of each box."""
    coefficients = np.tile([sign, -sign], (ANCHORS, 1))
    stripes = np.tile(np.arange(80) // 4 % 2, (80, 1))
    prototypes = np.stack([stripes, 1 - stripes])[None].astype("f4")
    return {"output0": np.hstack([anchors(), coefficients]).T[None], "output1": prototypes}


def test_masks_are_made_from_prototypes():
    rounded = {
        name: values.astype("f2").astype(values.dtype) for name, values in segmented().items()
    }
    assert judge(segmented(), rounded, masks="output1").passed
    (image,) = judge(segmented(), segmented(-1), masks="output1").detections
    assert [match.mask_iou for match in image.objects] == [0] * OBJECTS


@pytest.mark.parametrize(
    "outputs",
    [
        {"output0": anchors().T[None]},
        {"output0": as_yolov5(anchors())},
        {"output0": np.tile(ROWS, (1, 100, 1))},
        segmented(),
    ],
)
def test_the_suggested_table_works(outputs):
    new = {name: values.astype("f2").astype(values.dtype) for name, values in outputs.items()}
    plain = twinrun.compare(outputs, new)
    assert "packed_format" in render_text(plain)
    assert twinrun.compare(outputs, new, contract=tomllib.loads(plain.suggested_contract)).passed
