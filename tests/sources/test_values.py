"""Any range of any view, in blocks of any size, and the CRC that is taken on the way."""

import os
import tempfile
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.reading import arrays_of, deflate, flip_bit, read_range
from twinrun.base.errors import UnreadableError
from twinrun.sources import collect
from twinrun.sources.storage.decoded import Inflated
from twinrun.sources.storage.records import MemoryRecord, Part
from twinrun.sources.values import strided
from twinrun.sources.values.stored import ViewLayout
from twinrun.tensors.tensor import ArrayValues


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(1, 9), max_size=4))
    dtype = np.dtype(draw(st.sampled_from(["u1", ">i2", "<f4", "<c16"])))
    if draw(st.booleans()):
        steps = [draw(st.integers(0, 40)) for _ in shape]
    else:
        order = draw(st.permutations(range(len(shape))))
        steps = [int(np.prod([shape[a] for a in order[: order.index(b)]])) for b in sorted(order)]
    offset = draw(st.integers(0, 5))
    count = 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    data = bytes(offset) + np.arange(count).astype(dtype).tobytes()
    strides = [step * dtype.itemsize for step in steps]
    return data, offset, np.ndarray(shape, dtype, data, offset, strides)


@settings(max_examples=200)
@given(views(), st.data())
def test_any_range_of_any_view(view, data):
    raw, offset, array = view
    start = data.draw(st.integers(0, array.size // 2))
    stop = array.size - data.draw(st.integers(0, array.size // 2))
    size = data.draw(st.integers(1, 70))
    record = MemoryRecord("m", raw)
    if data.draw(st.booleans()):
        record = Inflated(MemoryRecord("m", zlib.compress(raw, wbits=-15)), len(raw))
    record = Part(record, 0, len(raw), zlib.crc32(raw))
    expected = array.ravel()[start:stop].tolist()
    with pytest.MonkeyPatch.context() as patch:  # So that small arrays take the paths of large.
        patch.setattr(strided, "SLAB_BYTES", data.draw(st.sampled_from([64, 512, 1 << 20])))
        patch.setattr(strided, "READ_BYTES", data.draw(st.sampled_from([32, 1 << 20])))
        patch.setattr(strided, "CALL_BYTES", data.draw(st.sampled_from([0, 16, 4096])))
        values = ViewLayout(offset, array.dtype, array.shape, array.strides).values(record)
        assert read_range(values, start, stop, size).tolist() == expected
    values.verify()
    assert read_range(ArrayValues(array), start, stop, size).tolist() == expected


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100))), st.integers(0, 99))
def test_damage_is_found_whichever_ranges_were_read(ranges, damaged_at):
    whole = bytes(range(100))
    damaged = whole[:damaged_at] + b"\xff" + whole[damaged_at + 1 :]
    good, bad = (
        Part(MemoryRecord("m", data), 0, 100, zlib.crc32(whole)) for data in (whole, damaged)
    )
    for record in (good, bad):
        for ends in ranges:
            read_range(ViewLayout(0, np.dtype("u1"), (100,)).values(record), *sorted(ends), 7)
    good.verify()
    for _ in range(2):
        with pytest.raises(UnreadableError, match="CRC-32"):
            bad.verify()


@pytest.fixture
def bytes_read(monkeypatch):
    counts, preadv = [], os.preadv

    def counting(*arguments):
        counts.append(preadv(*arguments))
        return counts[-1]

    monkeypatch.setattr(os, "preadv", counting)
    return counts


@pytest.mark.parametrize("name", ["t.pt", "t.npz"])
def test_spans_in_any_order_read_each_byte_once(tmp_path, bytes_read, name):
    array = np.arange(300_000, dtype=np.float32)
    torch.save(torch.from_numpy(array), tmp_path / "t.pt")
    np.savez(tmp_path / "t.npz", array)
    (tensor,) = collect(tmp_path / name).tensors
    bytes_read.clear()
    for start in (200_000, 0, 100_000):
        read_range(tensor.values, start, start + 100_000, 30_000)
    tensor.values.verify()
    assert array.nbytes <= sum(bytes_read) <= array.nbytes + 128


@pytest.mark.parametrize("compressed", [False, True])
def test_a_storage_that_many_views_share_is_not_read_for_each(tmp_path, bytes_read, compressed):
    flat = torch.from_numpy(np.random.default_rng(0).random(500_000, dtype=np.float32))
    path = tmp_path / "t.pt"
    torch.save(list(flat.chunk(100)), path)
    if compressed:
        deflate(path)
    found = [tensor.read() for tensor in collect(path).tensors]
    assert np.array_equal(np.concatenate(found), flat)
    assert sum(bytes_read) < 4 * flat.nbytes


def test_damage_outside_a_view_is_still_damage(tmp_path):
    flat = torch.arange(1000.0)
    torch.save(flat[:10], tmp_path / "t.pt")
    flip_bit(tmp_path / "t.pt", flat[900:902].numpy().tobytes())
    with pytest.raises(UnreadableError, match="CRC-32"):
        collect(tmp_path).tensors[0].read()


@pytest.mark.parametrize("shape", [(50_000, 64), (1600, 2000), (64, 50_000)])
def test_a_large_transpose_costs_in_step_with_its_size(tmp_path, bytes_read, monkeypatch, shape):
    monkeypatch.setattr(strided, "SLAB_BYTES", 256 << 10)
    array = np.arange(3_200_000, dtype=np.int32).reshape(shape).T
    np.save(tmp_path / "t.npy", array)
    assert np.array_equal(arrays_of(tmp_path)["t"], array)
    assert sum(bytes_read) + strided.CALL_BYTES * len(bytes_read) < 12 * array.nbytes


def test_no_room_for_the_scratch_file(tmp_path, monkeypatch):
    np.save(tmp_path / "t.npy", np.zeros((5000, 64), np.int32).T)
    monkeypatch.setattr(strided, "SLAB_BYTES", 16 << 10)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(UnreadableError, match=r"t\.npy.*TMPDIR"):
        collect(tmp_path).tensors[0].read()


def test_values_hold_no_file_and_outlive_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(torch.ones(2), "t.pt")
    open_before = os.listdir("/proc/self/fd")
    (tensor,) = collect(".").tensors
    monkeypatch.chdir("/")
    assert (tensor.path, tensor.read().tolist()) == ("t.pt", [1, 1])
    assert len(os.listdir("/proc/self/fd")) <= len(open_before)


def test_a_file_that_shrinks_or_goes_after_it_was_listed(tmp_path):
    path = tmp_path / "t.npy"
    np.save(path, np.ones(100))
    (tensor,) = collect(path).tensors
    os.truncate(path, 200)
    with pytest.raises(UnreadableError, match=r"t\.npy: it shrank"):
        tensor.read()
    path.unlink()
    with pytest.raises(UnreadableError, match=r"t\.npy: No such file"):
        tensor.read()
