"""What the kernel reads for itself gives the figures of the same values in memory, to the bit."""

import math
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import twinrun
from tests.comparison.metrics.exact import KERNEL_DTYPES, array_pairs, tolerances
from twinrun.base.threads import thread_limit
from twinrun.comparison.judges import limits
from twinrun.comparison.metrics import in_files, measure
from twinrun.comparison.metrics.figures import Tolerance
from twinrun.sources import collect
from twinrun.sources.storage import records
from twinrun.sources.storage.folders import Folder
from twinrun.sources.values import strided
from twinrun.sources.values.stored import ContiguousValues
from twinrun.tensors.tensor import Tensor


def stored(path, array, by_name):
    path.write_bytes(b"odd" + array.tobytes())
    with Folder(str(path.parent)).open(path.name) as source:
        values = ContiguousValues(source.record, 3, array.dtype.name if by_name else array.dtype)
    return Tensor(array.dtype.name, array.shape, values)


def bytes_asked(preadv):
    return sum(len(call.args[1][0]) for call in preadv.call_args_list)


@settings(max_examples=300)
@given(
    pair=array_pairs(KERNEL_DTYPES, st.integers(0, 1500)),
    tolerance=tolerances(rescaled=True),
    block_bytes=st.sampled_from([8, 1000, 5000, 1 << 20]),
    by_name=st.booleans(),
)
def test_files_give_the_figures_of_memory(tmp_path_factory, pair, tolerance, block_bytes, by_name):
    folder = tmp_path_factory.getbasetemp()
    files = [stored(folder / name, side, by_name) for name, side in zip("ab", pair, strict=True)]
    tasks = [measure.Task(*sides, tolerance) for sides in (files, map(Tensor.from_array, pair))]
    sizes = {"BLOCK_BYTES": block_bytes, "_THREADED_BYTES": block_bytes // 4, "SPAN_BLOCKS": 3}
    with mock.patch.multiple(measure, **sizes):
        from_files, from_memory = measure.measure_all(tasks)
    assert repr(from_files) == repr(from_memory)  # Which also tells 1 from 1.0.


@settings(max_examples=200)
@given(
    data=st.data(),
    shape=st.lists(st.sampled_from([1, 2, 3, 17, 40, 131]), min_size=2, max_size=4),
    dtype=st.sampled_from([torch.uint8, torch.bfloat16, torch.float32, torch.float64]),
    tile_bytes=st.sampled_from([600, 5000, 1 << 20]),
    step=st.sampled_from([1, 1, 2]),
)
def test_tiles_give_what_python_gathers(tmp_path_factory, data, shape, dtype, tile_bytes, step):
    assume(math.prod(shape) < 50_000)
    random = torch.Generator().manual_seed(0)
    old, new = (99 * torch.rand([shape[0] * step + 1, *shape[1:]], generator=random) for _ in "ab")
    order = data.draw(st.permutations(range(len(shape))))
    sides = [old[1::step].permute(order).contiguous(), new.to(dtype)[1::step].permute(order)]
    folder = tmp_path_factory.getbasetemp()
    torch.save(data.draw(st.permutations(sides)), folder / "sides.pt")
    task = measure.Task(*collect(folder / "sides.pt").tensors, Tolerance(1, 0.1, cosine=True))
    with (
        mock.patch.multiple(measure, BLOCK_BYTES=2000, _THREADED_BYTES=0),
        mock.patch.object(strided, "TILE_BYTES", tile_bytes),
    ):
        (by_kernel,) = measure.measure_all([task])
        with mock.patch.object(measure, "measure_tile", return_value=None):
            (by_python,) = measure.measure_all([task])
    assert repr(by_kernel) == repr(by_python)


@settings(max_examples=100)
@given(
    data=st.data(),
    shape=st.sampled_from([(300, 411), (3, 131, 260), (2, 5, 140, 129)]),
    dtype=st.sampled_from([torch.uint8, torch.bfloat16, torch.float32, torch.float64]),
    tile_bytes=st.sampled_from([5000, 70_000, 1 << 21]),
    harmed=st.sampled_from([0, 1]),
)
def test_tiles_give_the_crc_and_catch_any_flipped_bit(
    tmp_path_factory, data, shape, dtype, tile_bytes, harmed
):
    values = (99 * torch.rand(shape, generator=torch.Generator().manual_seed(0))).to(dtype)
    view = values.permute(data.draw(st.permutations(range(len(shape)))))
    assume(not view.is_contiguous())
    paths = [tmp_path_factory.getbasetemp() / name for name in ("view.pt", "plain.pt")]
    for side, path in zip((view, view.contiguous()), paths, strict=True):
        torch.save(side, path)
    task = measure.Task(*(collect(path).tensors[0] for path in paths))
    record, tiles = task[harmed].values.record, []

    def noting(*arguments):
        tiles.append(in_files.measure_tile(*arguments))
        return tiles[-1]

    with mock.patch.object(strided, "TILE_BYTES", tile_bytes):
        with (
            mock.patch.object(measure, "measure_tile", noting),
            mock.patch.object(records.os, "preadv", wraps=os.preadv) as read,
        ):
            (metrics,) = measure.measure_all([task])
        assert (metrics.count, metrics.differing) == (view.numel(), 0)
        assert tiles
        if all(tiles):  # The kernel declines tiles of very many runs.
            assert bytes_asked(read) < 8192

        content = bytearray(paths[harmed].read_bytes())
        at = record.offset + data.draw(st.integers(0, record.size - 1))
        content[at] ^= 1 << data.draw(st.integers(0, 7))
        paths[harmed].write_bytes(content)
        assert "CRC-32" in twinrun.compare(*paths, atol=1e30).rows[0].message


@pytest.mark.parametrize("strides", [(1, 200), (1, 0), (1, 400), (2, 300)])
def test_damage_shows_where_tiles_overlap_or_leave_gaps(tmp_path, monkeypatch, strides):
    monkeypatch.setattr(strided, "TILE_BYTES", 1 << 18)
    stored = torch.rand(300 * 400, generator=torch.Generator().manual_seed(0))
    view = stored.as_strided((300, 299), strides)
    paths = tmp_path / "view.pt", tmp_path / "plain.pt"
    for side, path in zip((view, view.contiguous()), paths, strict=True):
        torch.save(side, path)
    assert twinrun.compare(*paths).passed
    content = bytearray(paths[0].read_bytes())
    content[content.index(stored[-9:].numpy().tobytes()) + 32] ^= 1  # Outside the view.
    paths[0].write_bytes(content)
    assert "CRC-32" in twinrun.compare(*paths).rows[0].message


def as_it_is(path):
    return path


def in_tar(path):
    with tarfile.open(packed := path.with_suffix(".tar"), "w") as archive:
        archive.add(path, path.name)
    return packed


def in_zip(path):
    """The tensor then lies under two CRCs."""
    with zipfile.ZipFile(packed := path.with_suffix(".zip"), "w") as archive:
        archive.write(path, path.name)
    return packed


@pytest.mark.parametrize("pack", [as_it_is, in_tar, in_zip])
@pytest.mark.parametrize("count", [10_000, 300_000])
def test_the_crc_is_taken_on_the_way_and_catches_damage(tmp_path, monkeypatch, pack, count):
    monkeypatch.setattr(measure, "BLOCK_BYTES", 4096)
    values = torch.arange(float(count))
    torch.save(values, tmp_path / "x.pt")
    path = pack(tmp_path / "x.pt")
    task = measure.Task(collect(path).tensors[0], collect(path).tensors[0])
    with mock.patch.object(records.os, "preadv", wraps=os.preadv) as read:
        (metrics,) = measure.measure_all([task])
    assert metrics.count == count
    assert bytes_asked(read) < 8192

    data = bytearray(path.read_bytes())
    data[data.index(values[-9:].numpy().tobytes())] ^= 1
    path.write_bytes(data)
    report = twinrun.compare(path, path)
    assert report.verdict == "error"
    assert "CRC-32" in report.rows[0].message


@pytest.mark.parametrize("pack", [as_it_is, in_tar, in_zip])
@pytest.mark.parametrize("suffix", ["pt", "npz"])
def test_tiles_are_read_once_in_any_container(tmp_path, pack, suffix):
    view = torch.arange(1025.0 * 1027).reshape(1025, 1027).T  # Its edge tiles have short runs.
    paths = [tmp_path / f"{name}.{suffix}" for name in ("view", "plain")]
    for side, path in zip((view, view.contiguous()), paths, strict=True):
        torch.save(side, path) if suffix == "pt" else np.savez(path, side.numpy())
    task = measure.Task(*(collect(pack(path)).tensors[0] for path in paths))
    with mock.patch.object(records.os, "preadv", wraps=os.preadv) as read:
        (metrics,) = measure.measure_all([task])
    assert (metrics.count, metrics.differing) == (view.numel(), 0)
    assert bytes_asked(read) < 16384


@pytest.mark.parametrize("count", [4, 100_000])
@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns + 1)), "changed"),
        (lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9)), "changed"),
        (lambda path: os.truncate(path, 130), "shrank"),
        (os.remove, "No such file"),
    ],
)
def test_a_file_that_changes_after_it_was_listed(tmp_path, harm, cause, side, count):
    for name in "ab":
        np.save(tmp_path / name, np.ones(count))
    task = measure.Task(*collect(tmp_path).tensors)
    harm(tmp_path / f"{side}.npy")
    assert cause in str(*measure.measure_all([task]))


def test_batches_keep_their_order_among_pairs_that_the_kernel_declines(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_BATCH", 3)
    kinds = [
        np.zeros(5),
        np.zeros(5, "u8"),
        np.zeros(5, ">f4"),
        np.zeros(50_000),
        np.zeros(5, "u1"),
    ]
    for side in (0, 1):
        (tmp_path / str(side)).mkdir()
        for step in range(20):
            kind = kinds[step % 5]
            np.save(tmp_path / f"{side}/{step}", (kind + step * side).astype(kind.dtype))
    for jobs in (1, 4):
        with thread_limit(jobs):
            rows = twinrun.compare(tmp_path / "0", tmp_path / "1").rows
        assert [row.max_abs for row in rows] == list(range(20))


def test_an_interrupt_between_two_rows_stops_the_threads(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, x=np.ones(100_000), y=np.ones(100_000))
    before = threading.active_count()
    with (
        mock.patch.object(limits, "broken_limits", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt) as held,
    ):
        twinrun.compare(tmp_path / "a.npz", tmp_path / "b.npz")
    assert held.traceback  # It keeps the frames alive, as an uncaught one does until the exit.
    assert threading.active_count() == before


def test_the_usual_files_pass_without_numpy_being_imported(tmp_path):
    for side, shift in (("a", 0), ("b", 1)):
        (folder := tmp_path / side).mkdir()
        values = torch.arange(40_000.0) % 100 + shift
        torch.save({"frame": values.byte(), "hidden": values.bfloat16()}, folder / "step_0.pt")
        safetensors.torch.save_file({"w": values.half()}, folder / "weights.safetensors")
        view = values.reshape(100, -1).T
        torch.save([view, view.contiguous() if shift else view], folder / "transposed.pt")
        np.save(folder / "small", values[:9])
        np.savez(folder / "several", x=values.long())
    command = [sys.executable, "-X", "importtime", "-m", "twinrun", "compare", "a", "b", "--atol=1"]
    done = subprocess.run([*command, "--json=r.json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("PASS  7 tensors")
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "click" in imported
    assert "numpy" not in imported
    assert f'"numpy": "{np.__version__}"' in (tmp_path / "r.json").read_text()
