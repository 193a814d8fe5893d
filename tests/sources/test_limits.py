"""Past a limit, a file is refused at once, in little memory."""

import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import torch

from tests.sources.reading import lists_of, refusal_of
from twinrun.base.errors import TwinrunError
from twinrun.sources import collect, limits


def nested(depth, leaf):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def sparse_file(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def write_files_past_the_limits(folder):
    """Returns the words that each file's refusal must hold."""
    doubling = ["text"]
    for _ in range(60):
        doubling = [doubling, doubling]
    torch.save([torch.ones(1), doubling], folder / "doubling.pt")
    torch.save(nested(101, torch.ones(1)), folder / "deep.pt")
    (folder / "deeper.pkl").write_bytes(b"\x80\2N" + b"\x85" * 200_000 + b".")
    torch.save(torch.ones(1).expand(10**6, 10**6), folder / "expanded.pt")
    torch.save(torch.sparse_coo_tensor([[0]], [1.0], (10**12,)), folder / "sparse.pt")
    sparse_file(folder / "header.safetensors", struct.pack("<Q", 3 << 30) + b'{"', 4 << 30)
    sparse_file(folder / "npy_header.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 3 << 30), 4 << 30)
    sparse_file(folder / "integer.pkl", b"\x80\2\x8b" + struct.pack("<I", 3 << 30), 4 << 30)
    sparse_file(folder / "large.pb", b"\x08\1", 3 << 30)
    header = b'{"a":' + b"[" * 100_000
    (folder / "brackets.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    with zipfile.ZipFile(folder / "inflating.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", b"")
        archive.getinfo("a.npy").file_size = 1 << 40
    chunks = (b"IHDR" + struct.pack(">IIB4x", 50_000, 50_000, 8), b"IDAT", b"IEND")
    png = b"".join(struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    (folder / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + png)
    return {
        "doubling": "containers",
        **dict.fromkeys(("deep", "deeper", "brackets"), "nesting"),
        **dict.fromkeys(("expanded", "sparse"), "expanded"),
        **dict.fromkeys(("header", "npy_header"), "header"),
        "integer": "bytes of pickle",
        "large": "ONNX",
        "inflating": "decompression",
        "huge": "pixels",
    }


CAPPED = """
import json, resource, sys
from twinrun.sources import collect
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
print(json.dumps({item.name: item.message for item in collect(sys.argv[1]).unreadable}))
"""


@pytest.mark.filterwarnings("ignore")
def test_refusals_under_a_memory_cap(tmp_path):
    expected = write_files_past_the_limits(tmp_path)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread reserves address space.
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path], env=environment)
    errors = json.loads(printed)
    assert errors.keys() == expected.keys()
    for name, words in expected.items():
        assert words in errors[name].partition("past the limit of")[2]


@pytest.mark.parametrize(
    "name", ["TENSORS", "PICKLE_STEPS", "NAME_CHARACTERS", "OBJECTS", "PICKLE_BYTES"]
)
def test_limits_that_only_a_long_file_reaches(tmp_path, monkeypatch, name):
    path = tmp_path / "t.pkl"
    path.write_bytes(pickle.dumps({f"key{i}": np.ones(1) for i in range(50)}))
    assert len(lists_of(path)) == 50
    lowered = limits.FileLimit(49, getattr(limits, name).of)
    monkeypatch.setattr(limits, name, lowered)
    assert f"limit of 49 {lowered.of}" in refusal_of(path)


def test_containers_have_a_limit_of_their_own(monkeypatch):
    monkeypatch.setattr(limits, "CONTAINERS", limits.FileLimit(3, "containers"))
    assert len(collect([[np.ones(1)], []]).tensors) == 1
    with pytest.raises(TwinrunError, match="3 containers"):
        collect([[np.ones(1)], [], []])


LONG_TABLE = b"}(" + b"X\1\0\0\0aN" * 100 + b"u"


@pytest.mark.parametrize(
    "shared",
    [
        b"ctorch._utils\n_rebuild_parameter_with_state\n(NNN" + LONG_TABLE + b"tR",
        b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_wrapper_subclass\nN)"
        + LONG_TABLE
        + b"tR",
        b"ctorch._utils\n_rebuild_njt\n" + LONG_TABLE + b"\x85R",
        b"ccollections\nOrderedDict\n(" + b"N" * 100 + b"l\x85R",
        b"cm\nC\n(" + b"N" * 100 + b"tR}X\1\0\0\0aNsb",
    ],
    ids=["parameter", "subclass", "jagged", "ordered_dict", "object"],
)
def test_objects_that_are_sifted_out_still_count(tmp_path, monkeypatch, shared):
    """Or a long table, referred to many times, would take time as the product of the two."""
    monkeypatch.setattr(limits, "OBJECTS", limits.FileLimit(1000, "objects"))
    (tmp_path / "t.pkl").write_bytes(b"\x80\2(" + shared + b"2" * 20 + b"l.")
    assert "1,000 objects" in refusal_of(tmp_path / "t.pkl")


def test_just_inside_the_limits():
    (deep,) = collect(nested(100, np.ones(1))).tensors
    assert deep.key == ".".join("0" * 100)
    with pytest.raises(TwinrunError, match="levels of nesting"):
        collect(nested(101, np.ones(1)))


def test_the_pickles_of_one_file_share_their_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_STEPS", limits.FileLimit(100, "steps"))
    (tmp_path / "t.pkl").write_bytes(pickle.dumps(None) * 100)
    assert "100 steps" in refusal_of(tmp_path / "t.pkl")
