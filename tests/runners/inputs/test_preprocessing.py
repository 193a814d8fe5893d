import sys

import numpy as np
import pytest
from PIL import Image

from twinrun.base.errors import TwinrunError
from twinrun.runners.inputs import Preprocessing, open_inputs

PICTURE = np.full((2, 4, 3), (255, 102, 0), np.uint8)


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    Image.fromarray(PICTURE // 3).save(tmp_path / "b.png")
    return tmp_path


def test_mean_and_std_follow_the_channel_order():
    steps = Preprocessing(size=(6, 3), channels="bgr", mean=(0.1, 0.2, 0.5), std=(0.5, 0.1, 0.25))
    result = steps(PICTURE)
    assert (result.shape, result.dtype) == ((1, 3, 6, 3), np.float32)
    assert result[0, :, 5, 2] == pytest.approx([-0.2, 2, 2])


@pytest.mark.parametrize(("dtype", "pixel"), [("uint8", [255, 102, 0]), ("float16", [1, 0.4, 0])])
def test_layout_and_dtype(dtype, pixel):
    expected = np.full((1, 2, 4, 3), pixel, dtype)
    result = Preprocessing(layout="nhwc", dtype=dtype)(PICTURE)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"layout": "chw"}, "Did you mean 'nchw'"),
        ({"size": (0, 4)}, "Give a height and a width"),
        ({"mean": (0.5, 0.5)}, "one finite number, or three"),
        ({"mean": (123.7, 116.3, 103.5)}, "Divide both mean and std by 255"),
        ({"std": (0,)}, "above 0"),
        ({"dtype": "uint8", "mean": (0.5,)}, "take no mean or std"),
    ],
)
def test_bad_steps_are_refused(steps, message):
    with pytest.raises(TwinrunError, match=message):
        Preprocessing(**steps)


def test_a_users_function_is_found_in_the_working_folder(folder, monkeypatch):
    (folder / "my_steps.py").write_text(
        "def prepare(picture):\n    return {'x': picture[None], 'size': [picture.shape[:2]]}\n"
    )
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    [sample] = open_inputs(folder, frames=[0], preprocess="my_steps:prepare")
    assert sample.arrays["size"].tolist() == [[2, 4]]
    np.testing.assert_array_equal(sample.arrays["x"][0], PICTURE)


def test_a_reused_buffer_does_not_make_samples_equal(folder):
    buffer = np.empty((1, *PICTURE.shape), np.uint8)
    first, second = open_inputs(folder, preprocess=lambda picture: np.add(picture, 0, out=buffer))
    assert first.sha256 != second.sha256


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda picture: None, r"returned nothing for .*a\.png"),
        (lambda picture: picture, "needs a leading batch axis of 1"),
        (lambda picture: (picture[None], picture[None]), "Return an array, or a dictionary"),
        (lambda picture: 1 / 0, r"failed on .*a\.png: ZeroDivisionError"),
    ],
)
def test_a_failing_function_names_the_picture(folder, function, message):
    with pytest.raises(TwinrunError, match=message):
        list(open_inputs(folder, preprocess=function))
