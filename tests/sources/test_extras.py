"""GGUF, HDF5 and sound, each from its real writer."""

import sys
import wave

import gguf
import h5py
import numpy as np
import pytest
import soundfile

from tests.sources.reading import arrays_of, lists_of, outcome, read_range, refusal_of
from twinrun.sources import collect

MATRIX = np.random.default_rng(0).standard_normal((6, 256)).astype("f4")
SAMPLES = (9000 * np.sin(np.arange(9000) / 7)).astype("i2")


def write_gguf(path, stored=MATRIX, kind=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_rope_freq_base(10000.0)
    writer.add_token_list(["a", "b"])
    writer.add_token_scores([0.5, 1.0])
    writer.add_tensor("odd", np.arange(3, dtype="i4"))
    writer.add_tensor("w", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("layers/w", data=MATRIX.astype(">f4"), compression="gzip")
        file["layers/w"].attrs["unit"] = "volt"
        file["step"], file["words"], file["tag"] = 7, ["cat", "犬"], "a note"
        file["table"] = np.array([(1, 0.5)], [("id", "i4"), ("score", "f8")])
        file["alias"] = h5py.SoftLink("/step")
    return path


def write_sound(path):
    soundfile.write(path, SAMPLES, 16000)
    return path


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q6_K", "IQ4_NL"])
def test_gguf_blocks_give_the_values_that_its_own_reader_does(tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    try:
        stored = gguf.quantize(MATRIX, kind)
    except NotImplementedError:  # Any bytes are a block.
        shape = gguf.quant_shape_to_byte_shape(MATRIX.shape, kind)
        stored = np.random.default_rng(0).integers(0, 60, shape, np.uint8)
    path = write_gguf(tmp_path / "t.gguf", stored, kind)
    expected = gguf.dequantize(gguf.GGUFReader(path).tensors[1].data, kind).ravel()
    odd, tensor = collect(path).tensors
    assert (odd.read().tolist(), tensor.shape) == ([0, 1, 2], MATRIX.shape)
    for start, stop, size in ((0, MATRIX.size, 1000), (33, 700, 7)):
        found = read_range(tensor.values, start, stop, size)
        assert np.array_equal(found.astype("f4"), expected[start:stop])


def test_a_ggufs_settings_are_noted(tmp_path):
    run = collect(write_gguf(tmp_path / "t.gguf"))
    assert run.strings[run.origin]["llama.rope.freq_base"] == "10000.0"
    assert [item.key for item in run.skipped] == ["tokenizer.ggml.tokens", "tokenizer.ggml.scores"]


def test_hdf5(tmp_path):
    path = write_hdf5(tmp_path / "t.h5")
    assert lists_of(path) == {
        "t:layers.w": MATRIX.tolist(),
        "t:step": 7,
        "t:words": ["cat", "犬"],
        "t:table.id": [1],
        "t:table.score": [0.5],
    }
    noted = {"layers.w.attrs.unit": "volt", "tag": "a note", "alias": "a link to /step"}
    assert collect(path).strings == {str(path): noted}


def test_hdf5_values_that_lie_elsewhere_are_errors(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("other.h5", "/x")
        layout = h5py.VirtualLayout((3,), "f4")
        layout[:] = h5py.VirtualSource("other.h5", "x", (3,))
        file.create_virtual_dataset("virtual", layout)
    arrays, errors = outcome(tmp_path)
    assert (arrays, list(errors)) == ({}, ["t:linked", "t:virtual"])


def test_sound_is_the_same_in_any_container(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "w") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(SAMPLES.tobytes())
    write_sound(tmp_path / "b.flac")
    soundfile.write(tmp_path / "c.wav", np.c_[SAMPLES, -SAMPLES] / 32768, 22050, "FLOAT")
    found = lists_of(tmp_path)
    assert found["a"] == found["b"] == (SAMPLES / 32768).tolist() == [x for x, _ in found["c"]]
    assert (found["b:sample_rate"], found["c:sample_rate"]) == (["16000 Hz"], ["22050 Hz"])


WRITERS = {"t.gguf": write_gguf, "t.h5": write_hdf5, "t.wav": write_sound, "t.flac": write_sound}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    whole = path.read_bytes()
    assert arrays_of(path)
    for size in {*range(0, len(whole), len(whole) // 30), len(whole) - 1}:
        path.write_bytes(whole[:size])
        assert "cannot read" in refusal_of(path), size


@pytest.mark.parametrize(
    ("name", "module"), [("t.gguf", "gguf"), ("t.h5", "h5py"), ("t.wav", "soundfile")]
)
def test_without_its_extra_a_file_is_skipped(tmp_path, monkeypatch, name, module):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    run = collect(tmp_path)
    assert (run.tensors, run.unreadable) == ([], [])
    assert "pip install" in run.skipped[0].reason
    assert run.warnings == [run.skipped[0].reason]
