"""Damage is an error that names the file: never a pass, and never a difference."""

import zipfile

import numpy as np
import pytest
import torch

import twinrun
from tests.sources.reading import flip_bit, lists_of, outcome, read_range, refusal_of
from tests.sources.samples import NAMES, A
from twinrun.sources import collect

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.mark.parametrize("name", NAMES)
def test_a_file_cut_anywhere(tmp_path, samples, name):
    whole, path = samples[name], tmp_path / name
    path.write_bytes(whole)
    assert lists_of(path)
    sizes = {*range(0, len(whole), len(whole) // 40 + 1), *range(12), len(whole) - 1}
    for size in sizes:
        path.write_bytes(whole[:size])
        assert "cannot read" in refusal_of(path), size


@pytest.mark.parametrize("name", ["bare.pt", "deflated.pt", "stored.npz", "compressed.npz"])
def test_no_flipped_bit_changes_what_a_zip_file_gives(tmp_path, samples, name):
    whole, path = samples[name], tmp_path / name
    path.write_bytes(whole)
    expected = lists_of(path)
    for position in range(len(whole)):
        data = bytearray(whole)
        data[position] ^= 1 << position % 8
        path.write_bytes(data)
        arrays, errors = outcome(path)
        found = {row: array.tolist() for row, array in arrays.items()}
        assert found.items() <= expected.items(), position
        assert errors or found == expected, position


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize(
    ("name", "harm", "cause"),
    [
        ("bare.pt", lambda path: flip_bit(path, A.tobytes()), "CRC-32"),
        ("stored.npz", lambda path: flip_bit(path, A.tobytes()), "CRC-32"),
        ("frame.png", lambda path: flip_bit(path, path.read_bytes()[-16:]), "damaged"),
        ("bare.pt", lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        ("fortran.npy", lambda path: path.write_bytes(path.read_bytes() + b"x"), "stray bytes"),
        ("two.safetensors", lambda path: path.write_bytes(b""), "empty"),
        ("two.safetensors", lambda path: path.write_bytes(LFS_POINTER), "git lfs pull"),
        ("outputs.json", lambda path: path.write_bytes(LFS_POINTER), "git lfs pull"),
    ],
)
def test_the_verdict_is_error_and_other_files_are_still_compared(
    tmp_path, samples, name, harm, cause, both
):
    for side in "ab":
        (tmp_path / side).mkdir()
        (tmp_path / side / name).write_bytes(samples[name])
        np.save(tmp_path / side / "zz.npy", A)
        if both or side == "b":
            harm(tmp_path / side / name)
    report = twinrun.compare(tmp_path / "a", tmp_path / "b")
    assert (report.verdict, report.rows[-1].status) == ("error", "identical")
    (error,) = (row for row in report.rows if row.status == "error")
    assert name in error.message
    assert cause in error.message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.pth", b"<!DOCTYPE html><title>404</title>", "not a .pth file"),
        ("model.pt", bytes(1000), "not a .pt file"),
        ("model.mat", b"MATLAB 5.0", "not supported"),
        ("model.h5", b"\x89HDF\r\n\x1a\n", "cut short"),
        ("x.npy.gz", b"\x1f\x8b\x08\0", "Unpack it"),
    ],
)
def test_a_suffix_that_promises_tensors(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal_of(tmp_path / name)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([("x", [2], 0, 2), ("x", [2], 2, 4)], "names x twice"),
        ([("x", [3], 0, 3), ("y", [2], 2, 4)], "data of y"),
        ([("x", [5], 0, 4)], "shape of x"),
        ([("x", [-4], 0, 4)], "shape"),
    ],
)
def test_a_safetensors_header_that_contradicts_itself(tmp_path, entries, cause):
    fields = (
        f'"{key}": {{"dtype": "U8", "shape": {shape}, "data_offsets": [{start}, {stop}]}}'
        for key, shape, start, stop in entries
    )
    header = f"{{{','.join(fields)}}}".encode()
    path = tmp_path / "t.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
    assert cause in refusal_of(path)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_zip_members_that_are_repeated_or_oddly_compressed(tmp_path, samples):
    path = tmp_path / "t.npz"
    for count, method, cause in ((2, zipfile.ZIP_STORED, "two members"), (1, 12, "deflate")):
        with zipfile.ZipFile(path, "w", method) as archive:
            for _ in range(count):
                archive.writestr("a.npy", samples["fortran.npy"])
        assert cause in refusal_of(path)


def test_a_storage_beyond_four_gibibytes(tmp_path):
    """torch writes the zip64 records; the file is sparse, and its last storage is patched in."""
    path, marker = tmp_path / "t.pt", np.arange(4, dtype=np.uint8)
    torch.serialization.set_crc32_options(False)
    try:
        with torch.serialization.skip_data():
            torch.save([torch.empty(2**32 + 8, dtype=torch.uint8), torch.from_numpy(marker)], path)
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(path) as archive, path.open("r+b") as file:
        file.seek(archive.getinfo("t/data/1").header_offset + 26)
        file.seek(int(np.frombuffer(file.read(4), "<u2").sum()), 1)
        assert file.tell() > 2**32
        file.write(marker)
    large, small = collect(path).tensors
    assert (large.size, small.read().tolist()) == (2**32 + 8, marker.tolist())
    assert read_range(large.values, 2**32, large.size, 8).tolist() == [0] * 8
