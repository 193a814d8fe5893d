import tomllib

import numpy as np
import pytest

import twinrun
from tests.comparison.judges.detections.scenes import (
    CONTRACT,
    TABLE,
    decoded,
    scene,
    shuffled,
    stacked,
)
from twinrun.base.errors import TwinrunError
from twinrun.render.text import render_text

LAYOUTS = [
    "frame_{i}/{name}",
    "{name}/frame_{i}",
    "{name}_{i}",
    "frame_{i}_{name}",
    "frame_{i}.{name}",
]


def save_apart(folder, layout, images):
    for i, image in enumerate(images):
        for name, array in image.items():
            path = folder / f"{layout.format(i=i, name=name)}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, array)
    return folder


def save_together(folder, images):
    folder.mkdir()
    for i, image in enumerate(images):
        np.savez(folder / f"frame_{i}.npz", **image)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_outputs_in_separate_files(tmp_path, layout):
    old = save_apart(tmp_path / "old", layout, [scene(0), scene(1)])
    new = save_apart(tmp_path / "new", layout, [shuffled(scene(0)), scene(2)])
    report = twinrun.compare(old, new, contract=CONTRACT)
    names = ["0", "1"] if layout == "{name}_{i}" else ["frame_0", "frame_1"]
    assert [(image.name, image.verdict) for image in report.detections] == list(
        zip(names, ["pass", "fail"], strict=True)
    )
    assert tomllib.loads(twinrun.compare(old, new).suggested_contract) == CONTRACT


def test_keys_in_each_file_with_or_without_an_image_axis(tmp_path):
    old = save_together(
        tmp_path / "old", [scene(0), stacked(scene(1)), stacked(scene(2), scene(3))]
    )
    new = save_together(
        tmp_path / "new", [stacked(scene(0)), scene(1), stacked(scene(2), scene(3))]
    )
    report = twinrun.compare(old, new, contract=CONTRACT)
    names = [image.name for image in report.detections]
    assert (report.verdict, names) == ("pass", ["frame_0", "frame_1", "frame_2[0]", "frame_2[1]"])
    assert {row.status for row in report.rows} == {"not_judged"}


def test_a_list_of_results():
    report = twinrun.compare([scene(0), scene(1)], [scene(0), scene(0)], contract=CONTRACT)
    assert [image.verdict for image in report.detections] == ["pass", "fail"]


def test_other_outputs_are_still_judged_element_by_element():
    old, new = ({**scene(), "aux_labels": np.full(3, value)} for value in (1, 2))
    report = twinrun.compare(old, new, contract=CONTRACT)
    assert [row.name for row in report.rows if row.status == "differs"] == ["aux_labels"]
    assert (report.verdict, report.detections[0].verdict) == ("fail", "pass")


def test_an_output_that_is_absent_never_passes(tmp_path):
    boxes_only = {"dets": scene()["dets"]}
    whole = save_together(tmp_path / "whole", [scene(), scene()])
    partial = save_together(tmp_path / "partial", [scene(), boxes_only])
    assert twinrun.compare(whole, partial, contract=CONTRACT).verdict == "fail"
    assert twinrun.compare(partial, whole, contract=CONTRACT).verdict == "fail"
    on_both_sides = twinrun.compare(partial, partial, contract=CONTRACT)
    assert on_both_sides.verdict == "error"
    assert "neither side has 'labels'" in on_both_sides.detections[1].error
    with pytest.raises(TwinrunError, match=r"names 'label'.*Did you mean 'labels'"):
        twinrun.compare(whole, whole, contract={"detections": {**TABLE, "logits": "label"}})


def test_an_unreadable_file_is_reported_as_such(tmp_path):
    np.savez(tmp_path / "old.npz", **scene())
    for name in ("new.npz", "worse.npz"):
        (tmp_path / name).write_bytes((tmp_path / "old.npz").read_bytes()[:200])
    for old in ("old.npz", "worse.npz"):
        report = twinrun.compare(tmp_path / old, tmp_path / "new.npz", contract=CONTRACT)
        assert report.verdict == "error"
        assert "new.npz" in report.rows[0].message


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        (stacked(scene(), scene()), "images: 1 in the baseline, 2 in the candidate"),
        (scene(classes=6), "classes: 5 in the baseline, 6 in the candidate"),
    ],
)
def test_only_the_number_of_rows_may_differ(new, fault):
    report = twinrun.compare(scene(), new, contract=CONTRACT)
    assert (report.verdict, report.detections[0].fault) == ("fail", fault)


@pytest.mark.parametrize(
    ("outputs", "changes", "complaint"),
    [
        (scene(), {"boxes": "labels", "logits": "dets"}, "not [rows, 4]"),
        ({**scene(), "labels": scene()["labels"][:9]}, {}, "call for [20, classes]"),
        (scene(), {"box_format": "xyxy"}, "Check box_format"),
        ({**scene(), "labels": 1 / (1 + np.exp(-scene()["labels"]))}, {}, "like probabilities"),
        ({name: array[:0] for name, array in stacked(scene()).items()}, {}, "no image"),
    ],
)
def test_a_table_that_does_not_fit_is_an_error(outputs, changes, complaint):
    report = twinrun.compare(outputs, outputs, contract={"detections": {**TABLE, **changes}})
    assert report.verdict == "error"
    assert complaint in report.detections[0].error


def with_background(outputs):
    background = np.where(outputs["labels"].max(-1, keepdims=True) > 0, -9, 3).astype("f4")
    return {**outputs, "labels": np.concatenate([outputs["labels"], background], -1)}


@pytest.mark.parametrize("form", [lambda outputs: outputs, with_background, decoded])
def test_the_suggested_table_makes_a_reordering_pass(form):
    old, new = form(stacked(scene())), form(stacked(shuffled(scene())))
    contract = tomllib.loads(twinrun.compare(old, new).suggested_contract)
    report = twinrun.compare(old, new, contract=contract)
    assert (report.verdict, report.detections[0].matched) == ("pass", 3)
    assert contract["detections"]["box_format"] == ("xyxy" if form is decoded else "cxcywh")


def test_weights_get_no_suggestion():
    def layer(seed):
        random = np.random.default_rng(seed)
        return {"up": random.normal(size=(16, 4)), "down": random.normal(size=(16, 8))}

    assert twinrun.compare(layer(0), layer(1)).suggested_contract is None


@pytest.mark.filterwarnings("error")
def test_complex_outputs_are_not_taken_for_detections():
    old = {"boxes": np.ones((9, 4), np.complex64), "logits": np.ones((9, 3), np.complex64)}
    report = twinrun.compare(old, {name: values + 1 for name, values in old.items()})
    assert report.verdict == "fail"
    assert "[detections]" not in render_text(report)
