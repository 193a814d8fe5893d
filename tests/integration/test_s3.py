"""Runs in a bucket of a real S3 server, MinIO, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import s3fs
import torch

from tests.integration.environments import conda_environment
from twinrun.base.errors import UnreadableError
from twinrun.sources import collect

USER, PASSWORD = "tester", "a-test-password"
STEPS = 1100  # One page of a listing holds 1,000.


@contextmanager
def minio(folder):
    """Yields the server's process, and the variables that lead a client to it and nowhere else."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "UPDATE": "off", "BROWSER": "off"}
    program = conda_environment(("minio-server",)) / "bin/minio"
    server = subprocess.Popen(
        [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"],
        env={"HOME": str(folder), **{f"MINIO_{key}": value for key, value in settings.items()}},
    )
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
                patch.delenv(name)
            for name, value in variables.items():
                patch.setenv(name, value)
            yield server, first_bucket(server, variables["AWS_ENDPOINT_URL"])
    finally:
        server.kill()
        server.wait()


def first_bucket(server, endpoint):
    client = s3fs.S3FileSystem(key=USER, secret=PASSWORD, endpoint_url=endpoint)
    deadline = time.monotonic() + 120
    while True:
        try:
            client.call_s3("create_bucket", Bucket="runs")
            return client
        except Exception:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def upload(client, folder):
    """In one request: MinIO unpacks a tar file into objects."""
    packed = Path(shutil.make_archive(folder, "tar", folder.parent, folder.name)).read_bytes()
    unpack = {"snowball-auto-extract": "true"}
    client.call_s3("put_object", Bucket="runs", Key="all.tar", Body=packed, Metadata=unpack)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as (_, client):
        yield client


def test_every_page_of_a_long_listing_is_compared(bucket, cli, tmp_path):
    (tmp_path / "run/out").mkdir(parents=True)
    for step in range(STEPS):
        np.save(tmp_path / f"run/out/step_{step}.npy", np.full(3, step, "f4"))
    upload(bucket, tmp_path / "run")
    np.save(tmp_path / "run/out/step_999.npy", np.zeros(3, "f4"))  # The last in S3's order.
    result = cli("compare", "run", "s3://runs/run", "--json", "report.json")
    assert result.stdout.startswith("FAIL  1 of 1,100 tensors")
    rows = json.loads((tmp_path / "report.json").read_text())["rows"]
    assert [row["candidate_path"] for row in rows if row["status"] == "differs"] == [
        "s3://runs/run/out/step_999.npy"
    ]


def test_a_large_file_is_read_by_ranges_and_must_not_change_meanwhile(bucket, tmp_path):
    state = {"weight": torch.rand(700, 900), "transposed": torch.rand(300, 500).T}
    torch.save(state, tmp_path / "model.pt")
    bucket.put(str(tmp_path / "model.pt"), "runs/large/model.pt")
    tensors = collect("s3://runs/large/model.pt").tensors
    assert {t.key: t.read().tolist() for t in tensors} == {k: v.tolist() for k, v in state.items()}

    tensors = collect("s3://runs/large").tensors
    torch.save({key: value + 1 for key, value in state.items()}, tmp_path / "model.pt")
    bucket.put(str(tmp_path / "model.pt"), "runs/large/model.pt")
    with pytest.raises(
        UnreadableError, match=r"s3://runs/large/model\.pt: it (changed|is damaged)"
    ):
        tensors[0].read()


def test_a_wrong_path_or_key_is_named(bucket, cli, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3))
    bucket.put(str(tmp_path / "x.npy"), "runs/small/x.npy")
    absent = cli("compare", "x.npy", "s3://runs/smal")
    assert (absent.returncode, "s3://runs/smal does not exist" in absent.stderr) == (2, True)
    wrong_key = os.environ | {"AWS_SECRET_ACCESS_KEY": "another-password"}
    denied = cli("compare", "x.npy", "s3://runs/small/x.npy", env=wrong_key)
    assert (denied.returncode, "access is denied" in denied.stderr) == (2, True)


def test_a_server_that_stops_midway_is_an_error_and_not_a_shorter_run(tmp_path):
    (tmp_path / "run").mkdir()
    np.save(tmp_path / "run/weights.npy", np.ones(1 << 18))
    for step in range(200):
        np.save(tmp_path / f"run/step_{step}.npy", np.ones(3))
    with minio(tmp_path) as (server, client):
        upload(client, tmp_path / "run")
        (weights,) = collect("s3://runs/run/weights.npy").tensors
        cut = collect("s3://runs/run", progress=lambda *_: (server.kill(), server.wait()))
        assert cut.tensors
        assert len(cut.tensors) + len(cut.unreadable) == 201
        assert "the request failed" in cut.unreadable[-1].message
        with pytest.raises(
            UnreadableError, match=r"s3://runs/run/weights\.npy: the request failed"
        ):
            weights.read()
