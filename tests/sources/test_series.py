"""The short cuts for small files give what the readers give, whatever is wrong with a file."""

import os
from unittest import mock

import numpy as np
import pytest
import torch

import twinrun
from tests.sources.reading import outcome
from twinrun.sources import reading
from twinrun.sources.storage import ahead, records

SAVED = {
    "bare.npy": lambda n: np.arange(6, dtype=">f4").reshape(2, 3) + n,
    "bools.npy": lambda n: np.arange(5) > n % 5,
    "bare.pt": lambda n: torch.arange(6.0) + n,
    "keys.pt": lambda n: {"a": (torch.arange(9) + n)[2:], "b": torch.ones(2).bfloat16() * n},
}


def save(path, value):
    np.save(path, value) if path.suffix == ".npy" else torch.save(value, path)


def without_short_cuts():
    return mock.patch.object(records, "reads", None)


def found(folder):
    arrays, errors = outcome(folder)
    return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}, errors


@pytest.mark.parametrize("name", SAVED)
def test_a_series_is_parsed_once_and_judged_as_ever(tmp_path, monkeypatch, name):
    monkeypatch.setattr(ahead, "_BATCH", 4)
    for side, shift in (("a", 1), ("b", 2)):
        (tmp_path / side).mkdir()
        for step in range(10):
            save(tmp_path / side / f"{step}{name}", SAVED[name](step * shift + 1))
    with mock.patch.object(reading, "_parse", wraps=reading._parse) as parse:
        rows = twinrun.compare(tmp_path / "a", tmp_path / "b", atol=3).rows
    assert parse.call_count == 2
    with without_short_cuts():
        assert rows == twinrun.compare(tmp_path / "a", tmp_path / "b", atol=3).rows


@pytest.mark.parametrize("name", SAVED)
def test_damage_to_any_byte_reads_as_it_does_alone(tmp_path, name):
    save(tmp_path / f"0000{name}", SAVED[name](1))
    save(tmp_path / f"0001{name}", SAVED[name](2))
    sound = (tmp_path / f"0001{name}").read_bytes()
    harmed = [sound[:at] + bytes([byte ^ 1]) + sound[at + 1 :] for at, byte in enumerate(sound)]
    harmed += [sound.replace(b"0001", folder) for folder in (b"00/1", b"00\xff1")]
    for number, data in enumerate(harmed, 2):
        (tmp_path / f"{number:04}{name}").write_bytes(data)
    quick = found(tmp_path)
    with without_short_cuts():
        assert quick == found(tmp_path)


def test_a_file_saved_without_its_data_is_refused_in_a_series(tmp_path):
    torch.save(torch.ones(4), tmp_path / "0.pt")
    with torch.serialization.skip_data():
        torch.save(torch.ones(4), tmp_path / "1.pt")
    assert "skip_data" in outcome(tmp_path)[1]["1"]


def test_only_small_regular_files_are_read_ahead(tmp_path):
    (tmp_path / "small\udcff").write_bytes(b"abc")
    (tmp_path / "large").write_bytes(bytes(ahead.SMALL + 1))
    os.mkfifo(tmp_path / "pipe")
    paths = [str(tmp_path / name) for name in ("small\udcff", "large", "pipe", "gone", "")]
    status = os.stat(paths[0])
    small = b"abc", status.st_mtime_ns, status.st_dev, status.st_ino
    assert list(ahead.read_ahead([*paths, ""])) == [small, *[None] * 5]
