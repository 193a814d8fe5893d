"""The hash family is part of the file format: these tests pin it."""

from pathlib import Path

import numpy as np
import pytest
import xxhash

import twinrun
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.fingerprint import fingerprint
from twinrun.checks.snapshot.run import take_snapshot
from twinrun.checks.snapshot.sketch import CHUNK, splitmix64
from twinrun.sources import collect
from twinrun.tensors.tensor import Tensor

SAMPLE = Path(__file__).parents[2] / "samples" / "snapshot-v1.snapshot.json"


def ramp(size):
    return np.arange(size, dtype=np.int64) ** 2 % 251


def sample_run():
    return {
        "pixels": ramp(200_000).astype(np.uint8).reshape(400, 500),
        "latent": (ramp(70_000) / 64 - 2).astype(np.float32),
        "mask": np.array([0.5, -np.inf, -0.0], np.float16),
        "tiny": ramp(300) * 2.0**-1000,
        "loss": 0.25,
    }


def fingerprint_of(array):
    tensor = Tensor.from_array(array)
    return fingerprint(tensor, tensor.dtype)


def test_the_generator_is_splitmix64():
    assert splitmix64(1234567, 3).tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_the_sketch_has_these_very_values():
    assert fingerprint_of(ramp(200_000)).numbers[[0, 1, 100, 255]].tolist() == [
        981.25,
        -650.0,
        2089.75,
        -7611.0,
    ]


def test_a_stored_snapshot_is_written_byte_for_byte_and_still_judges():
    run = sample_run()
    assert snapshot_text(take_snapshot(collect(run))) == SAMPLE.read_text()
    assert [row.status for row in twinrun.compare(SAMPLE, run).rows] == ["identical"] * 5
    run["latent"] = run["latent"] * np.float32(1.001)
    [row] = twinrun.compare(SAMPLE, run, include="latent").rows
    assert row.relative_l2 == pytest.approx(1e-3, rel=0.2)


def test_the_digest_is_xxh3_of_the_little_endian_values():
    values = ramp(3 * CHUNK + 5).astype(">f4")
    expected = xxhash.xxh3_128_hexdigest(values.astype("<f4").tobytes())
    assert fingerprint_of(values).digest == expected


@pytest.mark.parametrize("size", [0, 1, 256, 257, CHUNK, CHUNK + 1, 4 * CHUNK + 64])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool"])
def test_bytes_give_the_sums_that_floats_give(size, dtype):
    values = ramp(size).astype(dtype)
    fast, plain = fingerprint_of(values), fingerprint_of(values.astype(np.float64))
    assert (fast.sketch, fast.norm, fast.sum) == (plain.sketch, plain.norm, plain.sum)
    assert fast.sum == values.sum(dtype=np.int64)


def test_byte_sums_survive_many_chunks_at_full_scale():
    values = np.full(130 * CHUNK, 255, np.uint8)
    fast, plain = fingerprint_of(values), fingerprint_of(values.astype(np.float32))
    assert (fast.sketch, fast.norm, fast.sum) == (plain.sketch, plain.norm, 255 * values.size)


def test_the_sketch_is_linear():
    one, other = ramp(150_000), ramp(150_000)[::-1] * 3
    total = fingerprint_of(one).numbers + fingerprint_of(other).numbers
    assert fingerprint_of(one + other).numbers.tolist() == total.tolist()


def regular_errors(size):
    places = np.arange(size)
    yield np.ones(size)
    yield (-1.0) ** places
    yield (-1.0) ** (places // CHUNK)
    for stride in (256, 4096, CHUNK):
        yield 1.0 * (places % stride == 3)
    for gap in (1, 16, 256, 512, CHUNK, 2 * CHUNK):
        yield 1.0 * (places == 7) - (places == 7 + gap)


def test_regular_errors_and_swaps_do_not_cancel():
    for error in regular_errors(4 * CHUNK):
        estimate = np.linalg.norm(fingerprint_of(error).numbers)
        assert estimate == pytest.approx(np.linalg.norm(error), rel=0.2)
