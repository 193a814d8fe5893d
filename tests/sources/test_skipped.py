"""Nothing vanishes: what gives no row is skipped with its bytes, or noted as a string."""

import array
import datetime
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image, PngImagePlugin
from safetensors.numpy import save_file

from tests.sources.media import write_video
from tests.sources.reading import lists_of, refusal_of
from twinrun.base.errors import UnreadableError
from twinrun.sources import collect, with_rows_of
from twinrun.sources.hints import parse_hint

A = np.arange(3.0)
WORDS = np.array([["bird", "café"], ["", "犬"]])


def skipped_bytes(source):
    return {item.name: item.content.read().tobytes() for item in collect(source).skipped}


def test_other_files_and_members_keep_their_bytes(tmp_path):
    np.savez(tmp_path / "t.npz", x=A)
    with zipfile.ZipFile(tmp_path / "t.npz", "a") as archive:
        archive.writestr("notes.txt", "member")
    (tmp_path / "field.grib").write_bytes(b"GRIB")
    assert skipped_bytes(tmp_path) == {"field.grib": b"GRIB", "t:notes.txt": b"member"}


@pytest.mark.parametrize("protocol", [2, 5, None])
def test_long_bytes_are_skipped_alike_in_pickles_and_memory(tmp_path, protocol):
    nest = {"x": A, "jpeg": bytes(range(256))}
    (tmp_path / "t.pkl").write_bytes(pickle.dumps(nest, protocol))
    assert list(skipped_bytes(tmp_path if protocol else nest).values()) == [nest["jpeg"]]


@pytest.mark.parametrize("protocol", [2, 5, None])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"a", b"b"),
        ({1, 2}, {1, 3}),
        (Path("a/b"), Path("a/c")),
        (np.dtype("f4"), np.dtype("f2")),
        (datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
        (range(3), range(4)),
        (["a"] * 10_001, ["a"] * 10_000 + ["b"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_settings_beside_tensors_are_noted(tmp_path, protocol, old, new):
    def noted(value):
        nest = {"x": A, "setting": value}
        (tmp_path / "t.pkl").write_bytes(pickle.dumps(nest, protocol))
        run = collect(tmp_path if protocol else nest)
        assert [tensor.key for tensor in run.tensors] == ["x"]
        return run.strings

    assert noted(old) == noted(old) != noted(new)


def test_the_metadata_of_files_is_noted(tmp_path):
    save_file({"x": A}, tmp_path / "t.safetensors", {"format": "pt", "scale": "0.5"})
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("prompt", "a cat")
    Image.new("L", (1, 1)).save(tmp_path / "p.png", pnginfo=chunks)
    noted = list(collect(tmp_path).strings.values())
    assert noted == [{"prompt": "a cat"}, {"__metadata__.scale": "0.5"}]


@pytest.mark.parametrize(
    "words",
    [
        WORDS,
        WORDS.astype(">U9"),
        np.asfortranarray(WORDS),
        np.char.encode(WORDS),
        WORDS.astype(object),
    ],
)
def test_strings_are_tensors_however_they_are_stored(tmp_path, words):
    np.save(tmp_path / "a.npy", words)
    np.savez_compressed(tmp_path / "b.npz", k=words, tag="a note")
    (tmp_path / "c.pkl").write_bytes(pickle.dumps(words, 2))
    onnx.save_tensor(onnx.numpy_helper.from_array(WORDS.astype(object)), tmp_path / "d.pb")
    assert lists_of(tmp_path) == dict.fromkeys(("a", "b:k", "c", "d"), WORDS.tolist())
    assert lists_of(words) == {"value": WORDS.tolist()}
    run = collect(tmp_path)
    assert {(tensor.dtype, tensor.edition) for tensor in run.tensors} == {("string", 2)}
    assert list(run.strings.values()) == [{"tag": "a note"}]


def test_a_newly_read_file_renames_no_older_row(tmp_path):
    np.save(tmp_path / "x.npy", WORDS)
    np.savez(tmp_path / "x.npz", k=A)
    assert list(lists_of(tmp_path)) == ["x.npy", "x:k"]


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_the_standard_librarys_arrays(tmp_path, code):
    (tmp_path / "t.pkl").write_bytes(pickle.dumps({"ids": array.array(code, [1, 2, 100])}))
    assert lists_of(tmp_path) == {"t:ids": [1, 2, 100]}


def test_a_videos_sound_and_rates(tmp_path):
    found = skipped_bytes(write_video(tmp_path / "t.mkv", audio=True))
    assert len(found.pop("t:audio")) > 0
    assert found == {"t:frame rate": b"10", "t:audio rate": b"8000"}


def test_a_video_that_is_left_open_ends_quietly(tmp_path):
    script = "import sys, twinrun.sources as s; s.collect(sys.argv[1]).tensors[0].read()"
    command = [sys.executable, "-c", script, write_video(tmp_path / "t.mkv")]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_keys_keep_their_place_where_the_format_does(tmp_path):
    np.savez(tmp_path / "kept.npz", z=A, a=A)
    save_file({"z": A}, tmp_path / "sorted.safetensors")
    positions = {tensor.name: tensor.position for tensor in collect(tmp_path).tensors}
    assert positions == {"kept:z": 0, "kept:a": 1, "sorted:z": None}


def test_a_hint_reaches_a_text_suffix_only_by_naming_it(tmp_path):
    for name in ("scores.out", "run.log"):
        A.tofile(tmp_path / name)
    hints = ["*.data=float32", "*=uint8", "*.out=float64"]
    assert lists_of(tmp_path, *hints) == {"scores": A.tolist()}
    assert collect(tmp_path, list(map(parse_hint, hints))).unused_hints == ["*.data", "*"]


def test_a_file_that_is_rewritten_gives_neither_values_nor_a_hash(tmp_path):
    path = tmp_path / "t.npy"
    np.save(path, A)
    os.utime(path, (0, 0))
    run = collect(path)
    assert len(run.sha256(str(path))) == 64
    np.save(path, A + 1)
    for ask in (run.tensors[0].read, lambda: run.sha256(str(path))):
        with pytest.raises(UnreadableError, match=r"t\.npy: it changed while"):
            ask()


def test_a_log_gives_rows_only_on_request(tmp_path):
    np.save(tmp_path / "log.npy", A)
    (tmp_path / "config.json").write_text('{"seed": 1}')
    answer = {"custom_id": "q", "response": {"choices": [{"text": "Paris"}]}}
    (tmp_path / "log.jsonl").write_text(json.dumps(answer))
    run = collect(tmp_path)
    assert with_rows_of(run, lambda item: False, "generations") is run
    opened = with_rows_of(run, lambda item: True, "generations")
    assert [tensor.name for tensor in opened.tensors] == ["log", "log.jsonl:q"]
    assert [item.name for item in opened.skipped] == ["config.json"]
    assert len(run.tensors) == 1
    direct = with_rows_of(collect(tmp_path / "log.jsonl"), lambda item: True, "generations")
    assert [(tensor.name, tensor.format) for tensor in direct.tensors] == [("log:q", "generations")]


@pytest.mark.parametrize("compress", [0, 3])
def test_a_joblib_file_is_not_called_damaged(tmp_path, compress):
    import joblib

    joblib.dump({"x": A}, tmp_path / "t.pkl", compress)
    message = refusal_of(tmp_path / "t.pkl")
    assert "joblib" in message.partition("t.pkl")[2]
    assert "damaged" not in message.partition("t.pkl")[2]


@pytest.mark.parametrize("value", [A, [A, A], None])
def test_an_onnx_optional_is_not_called_damaged(tmp_path, value):
    proto = onnx.numpy_helper.from_optional(value, "maybe")
    (tmp_path / "t.pb").write_bytes(proto.SerializeToString())
    assert "an optional value" in refusal_of(tmp_path / "t.pb")


def test_an_array_with_cudas_interface_and_no_get():
    class LikeJax:
        def __array__(self, dtype=None, copy=None):
            return A

        @property
        def __cuda_array_interface__(self):
            raise ValueError("it is sharded")

    assert lists_of({"x": LikeJax()}) == {"x": A.tolist()}


@pytest.mark.filterwarnings("ignore:.*jit.*")
def test_a_scripts_code_is_kept_beside_its_weights(tmp_path):
    traced = torch.jit.trace(torch.nn.PReLU(), torch.ones(2))
    traced.save(tmp_path / "t.pt", _extra_files={"labels.txt": "cat"})
    found = skipped_bytes(tmp_path)
    assert found.pop("t:extra/labels.txt") == b"cat"
    assert b"torch.prelu(" in b"".join(found.values())
