import io
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from PIL import Image

import twinrun
from tests.render import reports
from twinrun.checks.compare.run import compare_sources
from twinrun.contract import make_criteria
from twinrun.render.html import render_html
from twinrun.render.pictures import frames, make_pictures, scanning
from twinrun.report.pictures import HEAT_COLOURS
from twinrun.tensors.tensor import Tensor


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture.data)))


@pytest.mark.parametrize("axes", ["hwc", "chw", "thwc", "tchw", "cthw", "bcthw", "btchw"])
@pytest.mark.parametrize("scale", [None, (0, 1), (-1, 1)])
def test_the_worst_frame_is_cut_out_of_any_layout(axes, scale, monkeypatch):
    monkeypatch.setattr(scanning, "_SLAB", 250)
    before = np.random.default_rng(0).integers(0, 256, (1, 4, 20, 24, 3), np.uint8)
    after = before.copy()
    after[0, 2, 5:9, 10:12, 1] ^= 64

    def stored(array):
        array = array if "t" in axes else array[:, 2:3]
        array = np.einsum(f"bthwc->{axes}", array)
        return np.interp(array, (0, 255), scale).astype(np.float32) if scale else array

    report = reports.compare_saved({"x": stored(before)}, {"x": stored(after)})
    (frame,) = make_pictures(report).rows[0].frames
    assert np.array_equal(pixels(frame.baseline), before[0, 2])
    assert np.array_equal(pixels(frame.candidate), after[0, 2])
    assert np.array_equal(pixels(frame.difference.picture) > 0, (before != after)[0, 2, ..., 1])
    assert frame.difference.peak == pytest.approx(report.rows[0].max_abs)


def test_a_huge_frame_is_thinned_and_keeps_its_one_wrong_pixel(monkeypatch):
    monkeypatch.setattr(frames, "_LONGEST_KEPT", 20)
    monkeypatch.setattr(frames, "_LONGEST_DIFFERENCE", 20)
    monkeypatch.setattr(scanning, "_SLAB", 400)
    before = np.random.default_rng(0).integers(0, 255, (50, 60, 3), np.uint8)
    after = before.copy()
    after[7, 31, 0] += 1
    (frame,) = make_pictures(reports.compare_saved({"x": before}, {"x": after})).rows[0].frames
    assert np.array_equal(pixels(frame.baseline), before[::3, ::3])
    assert np.argwhere(pixels(frame.difference.picture)).tolist() == [[2, 10]]


def test_a_candidate_of_another_type_is_clipped_and_its_nan_is_black():
    before = np.full((16, 16, 3), 200, np.uint8)
    after = before.astype(np.float32)
    after[0, 0] = 300, -5, np.nan
    (frame,) = make_pictures(reports.compare_saved({"x": before}, {"x": after})).rows[0].frames
    assert pixels(frame.candidate)[0, :2].tolist() == [[255, 0, 0], [200, 200, 200]]
    assert pixels(frame.difference.picture)[0, :2].tolist() == [len(HEAT_COLOURS), 0]


def test_activations_are_not_shown_as_pictures():
    before = np.random.default_rng(0).normal(size=(1, 16, 3, 20, 24))
    (shown,) = make_pictures(reports.compare_saved({"x": before}, {"x": before + 1})).rows
    assert (shown.frames, shown.plane.axes) == ([], (3, 4))


@given(array_shapes(max_dims=4, max_side=9), st.integers(1, 60), st.integers(1, 5), st.data())
def test_pools_agree_with_numpy(monkeypatch, shape, slab, cells, data):
    monkeypatch.setattr(scanning, "_SLAB", slab)
    before, after = np.random.default_rng(0).integers(-128, 128, (2, *shape), np.int8)
    axis = data.draw(st.integers(0, len(shape) - 1))
    pool = scanning.MaxPool(shape, [axis], cells)
    for box, *sides in scanning.paired_slabs(Tensor.from_array(before), Tensor.from_array(after)):
        pool.add(box, scanning.difference(*sides))
    sizes, span = np.moveaxis(abs(before.astype(int) - after), axis, 0), pool.spans[0]
    assert pool.cells.tolist() == [sizes[at : at + span].max() for at in range(0, len(sizes), span)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([np.nan, np.nan, np.inf, 1], [np.nan, 0, np.inf, 3], [0, np.inf, 0, 2]),
        ([2**62, 0], [2**62 + 1, 0], [1, 0]),
        ([True, False], [True, True], [0, 1]),
        ([3j, 0], [4, 0], [5, 0]),
    ],
)
def test_awkward_values(before, after, expected):
    report = reports.compare_saved({"x": before}, {"x": after})
    assert make_pictures(report).rows[0].profiles[0].values == expected


def test_a_raw_file_is_read_as_it_was():
    for name, value in (("a.bin", 1), ("b.bin", 3)):
        np.array([0, value], ml_dtypes.bfloat16).tofile(name)
    report = twinrun.compare("a.bin", "b.bin", read_as=["*.bin=bfloat16"])
    assert make_pictures(report).rows[0].profiles[0].values == [0, 2]


def test_files_that_moved_changed_or_went(tmp_path_factory, monkeypatch):
    report = reports.video()
    assert [row.name for row in make_pictures(report).rows] == ["latent_5", "pixels_5", "latent_4"]
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for side in ("old", "new"):
        shutil.move(side, elsewhere)
    monkeypatch.chdir(elsewhere)
    assert len(make_pictures(report).rows) == 3

    shutil.copy("new/pixels_4.npy", "new/pixels_5.npy")
    Path("old/latent_5.npy").unlink()
    pictures = make_pictures(report)
    assert [row.name for row in pictures.rows] == ["latent_4"]
    assert (
        "Pictures need the original files: old/latent_5.npy is not here; "
        "new/pixels_5.npy has changed since it was compared"
    ) in render_html(report, pictures)


def test_without_hashes_the_figures_must_fit():
    report = reports.compare_saved({"x": [0.0, 1]}, {"x": [0.0, 2]})
    report.rows[0].candidate_sha256 = None
    np.save("new/x.npy", [0.0, 5])
    assert make_pictures(report).lacking == [
        "the files of x do not give the figures in this report"
    ]


def test_boxes_are_never_drawn_on_another_photo():
    report = reports.engine()
    assert pixels(make_pictures(report).inputs[1])[0, 0].tolist() == [40, 150, 120]
    shutil.copy("photos/0.png", "photos/1.png")
    pictures = make_pictures(report)
    assert list(pictures.inputs) == [0]
    assert pictures.lacking == ["photos/1.png has changed since it was compared"]


@pytest.mark.parametrize("dtype", [np.uint64, np.float64])
def test_integers_too_large_for_a_float_are_pictured(dtype):
    before = np.full(4, 2**60, dtype)
    after = np.int64([2**60, 2**60, 2**60 + 1, 2**60])
    report = reports.compare_saved({"x": before}, {"x": after}, allow_dtype_change=True)
    pictures = make_pictures(report)
    assert (pictures.lacking, len(pictures.rows)) == ([], 1)


def test_runs_in_archives_have_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reports.video()
    sides = [shutil.make_archive(side, "zip", side) for side in ("old", "new")]
    pictures = make_pictures(compare_sources(*sides, make_criteria(), hash_files=True))
    assert (pictures.lacking, any(row.frames for row in pictures.rows)) == ([], True)
