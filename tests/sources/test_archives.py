"""A packed run reads as the folder that it was, and a cut one is an error."""

import io
import os
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from tests.sources.media import write_video
from tests.sources.reading import flip_bit, lists_of, outcome
from twinrun.base.errors import TwinrunError
from twinrun.sources import collect, limits, local_copy

A = np.arange(300.0)
KINDS = ["zip", "tar", "gztar", "bztar", "xztar"]


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "run"
    (folder / "out").mkdir(parents=True)
    np.save(folder / "out/é.npy", A)
    np.savez_compressed(folder / "out/pair.npz", a=A, b=A.reshape(3, -1).T)
    (folder / "data.pkl").write_bytes(pickle.dumps(A))
    (folder / "run.log").write_text("done")
    (folder / "._litter.npy").write_text("x")
    return folder


def pack(folder, kind, with_folder=False):
    places = (folder.parent, folder.name) if with_folder else (folder,)
    return shutil.make_archive(folder, kind, *places)


@pytest.mark.parametrize("with_folder", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_is_the_folder_that_was_packed(run, kind, with_folder):
    archive = pack(run, kind, with_folder)
    assert lists_of(archive) == lists_of(run)
    packed = collect(archive)
    (log,) = packed.skipped
    assert (packed.single_file, log.name, log.content.read().tobytes()) == (
        False,
        "run.log",
        b"done",
    )
    assert packed.sha256(log.path) == collect(run).sha256(str(run / "run.log"))
    assert len({packed.identity(path) for path in packed.files}) == 4


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_every_format_reads_inside_an_archive(run, samples, kind):
    for name, data in samples.items():
        (run / name).write_bytes(data)
    write_video(run / "clip.mkv")
    assert lists_of(pack(run, kind)) == lists_of(run)


def test_a_path_leads_into_an_archive(run):
    archive = pack(run, "zip")
    assert lists_of(f"{archive}/out/") == lists_of(run / "out")
    for tensor in collect(archive).tensors:
        assert tensor.key in [found.key for found in collect(tensor.path).tensors]
    with pytest.raises(TwinrunError, match=r"run\.zip/absent does not exist"):
        collect(f"{archive}/absent")


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_cut_anywhere_is_an_error(run, kind):
    path = run.parent / os.path.basename(pack(run, kind))
    whole = path.read_bytes()
    end = len(whole.rstrip(b"\0")) if kind == "tar" else len(whole) - 1
    for size in {*range(0, end, 512), *range(0, end, 97), end}:
        path.write_bytes(whole[:size])
        with pytest.raises(TwinrunError, match=path.name):
            collect(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_member_is_an_error_row(tmp_path, method):
    path, values = tmp_path / "t.zip", np.random.default_rng(0).random(9000)
    np.save(tmp_path / "x.npy", values)
    with zipfile.ZipFile(path, "w", method, compresslevel=0) as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    flip_bit(path, values[4000].tobytes())
    assert "t.zip/x.npy: it is damaged" in outcome(path)[1]["x"]


def test_archives_in_a_run_are_folders_to_a_depth(run, tmp_path):
    inner = pack(run, "zip")
    names = []
    for depth in range(3):
        folder = tmp_path / f"level{depth}"
        folder.mkdir()
        shutil.move(inner, folder / "in.zip")
        arrays, errors = outcome(folder)
        names.append([name for name in arrays if name.endswith("data")])
        inner = pack(folder, "zip")
    assert names == [["in.zip/data"], ["in.zip/in.zip/data"], []]
    assert "past the limit of 2 archives" in errors["in.zip/in.zip/in"]


@pytest.mark.parametrize("kind", ["tar", "gztar"])
def test_archives_joined_end_to_end_are_not_read_as_the_first(run, kind):
    path = run.parent / os.path.basename(pack(run, kind))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(TwinrunError, match="joined end to end"):
        collect(path)


def test_unpacking_has_a_limit(run, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.FileLimit(1000, "bytes unpacked"))
    with pytest.raises(TwinrunError, match=r"run\.tar\.gz: it is past the limit of 1,000"):
        collect(pack(run, "gztar"))


def test_links_are_followed_only_within_a_tar(run):
    os.link(run / "data.pkl", run / "hard.pkl")
    (run / "latest").symlink_to("out")
    (run / "outside.pkl").symlink_to(run / "data.pkl")
    arrays, errors = outcome(pack(run, "tar"))
    assert {"data", "hard", "latest/é", "out/é"} <= set(arrays)
    assert list(errors) == ["outside"]


def test_a_local_copy_stays_in_its_folder_and_goes(run, tmp_path):
    with local_copy(str(run)) as path:
        assert path == run
    with local_copy(pack(run, "gztar", with_folder=True)) as path:
        assert lists_of(path) == lists_of(run)
    assert not path.exists()
    with tarfile.open(tmp_path / "odd.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped.txt"), io.BytesIO())
    with pytest.raises(TwinrunError, match="leads outside"), local_copy(str(tmp_path / "odd.tar")):
        pass
