import hashlib

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file

from twinrun.base.errors import TwinrunError
from twinrun.runners.inputs import Preprocessing, open_inputs

ONE = np.arange(3, dtype=np.float32)[None]


def save_image(path, mode="RGB", colour=(255, 0, 51), **options):
    path.parent.mkdir(exist_ok=True)
    Image.new(mode, (4, 2), colour).save(path, **options)
    return path


def test_files_come_in_natural_order_without_hidden_ones(tmp_path):
    for name in ("10.png", "2.PNG", "sub/1.jpg", "._2.png", ".cache/3.png"):
        save_image(tmp_path / name)
    (tmp_path / "notes.txt").touch()
    inputs = open_inputs(tmp_path)
    assert [(sample.index, sample.name) for sample in inputs] == [(0, "2"), (1, "10"), (2, "sub/1")]
    assert [sample.name for sample in open_inputs(tmp_path, frames=[2, 1])] == ["10", "sub/1"]
    assert inputs.count == 3


def test_names_keep_their_suffixes_when_they_would_clash(tmp_path):
    save_image(tmp_path / "a.png")
    save_image(tmp_path / "a.jpg")
    assert [sample.name for sample in open_inputs(tmp_path)] == ["a.jpg", "a.png"]


@pytest.mark.parametrize(("mode", "colour"), [("L", 51), ("RGBA", (51, 51, 51, 9))])
def test_any_image_becomes_rgb_under_the_engines_input_name(tmp_path, mode, colour):
    [sample] = open_inputs(save_image(tmp_path / "a.png", mode, colour), input_names=["images"])
    expected = np.full((1, 3, 2, 4), 0.2, np.float32)
    np.testing.assert_array_equal(sample.arrays["images"], expected, strict=True)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    [sample] = open_inputs(save_image(tmp_path / "a.jpg", exif=exif))
    assert sample.picture_size == (4, 2)


def test_every_writer_gives_the_same_sample(tmp_path):
    arrays = {"x": ONE, "ids": np.array([[7]])}
    np.savez(tmp_path / "a.npz", **arrays)
    save_file(arrays, tmp_path / "b.safetensors")
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, tmp_path / "c.pt")
    digest = hashlib.sha256(arrays["ids"].tobytes() + ONE.tobytes()).hexdigest()
    samples = list(open_inputs(tmp_path, input_names=["x", "ids"]))
    assert [(set(sample.arrays), sample.sha256) for sample in samples] == [
        ({"x", "ids"}, digest)
    ] * 3


def test_a_bare_tensor_needs_an_engine_with_one_input(tmp_path):
    np.save(tmp_path / "a.npy", ONE)
    assert [list(sample.arrays) for sample in open_inputs(tmp_path, input_names=["x"])] == [["x"]]
    with pytest.raises(TwinrunError, match="one unnamed array, but the engine takes x, ids"):
        list(open_inputs(tmp_path, input_names=["x", "ids"]))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.txt", lambda path: path.touch(), "holds no images or tensor files"),
        ("a.png", lambda path: path.write_bytes(b"\x89PNG"), r"cannot read the image .*a\.png"),
        ("a.png", lambda path: save_image(path, "I;16", 999), "more than 8 bits"),
        ("a.npy", lambda path: path.write_bytes(b"\x93NUMPY"), r"a\.npy"),
        ("a.npy", lambda path: np.save(path, ONE[0]), r"shape \[3\]\. A sample needs a leading"),
        ("a.npz", lambda path: np.savez(path), r"a\.npz holds no tensors"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(TwinrunError, match=message):
        list(open_inputs(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": [1]}, "has no sample 1: .* from 0 to 0"),
        ({"fps": 10}, "--start and --fps sample a video"),
        ({"preprocess": Preprocessing()}, "Drop the preprocessing options"),
    ],
)
def test_options_that_cannot_apply_are_refused(tmp_path, options, message):
    np.save(tmp_path / "a.npy", ONE)
    with pytest.raises(TwinrunError, match=message):
        open_inputs(tmp_path, **options)


def test_a_mixed_folder_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", ONE)
    save_image(tmp_path / "b.png")
    with pytest.raises(TwinrunError, match=r"mixes images and tensor files, such as a\.npy and b"):
        open_inputs(tmp_path)


@pytest.mark.parametrize("source", ["", "absent.mp4"])
def test_missing_inputs_are_named(source):
    with pytest.raises(TwinrunError, match=f"the inputs '{source}' do not exist"):
        open_inputs(source)
