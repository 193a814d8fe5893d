"""Runs on a web server of the test's own, with and without ranges."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from tests.sources.reading import lists_of, outcome
from twinrun.base.errors import TwinrunError
from twinrun.sources import collect, local_copy
from twinrun.sources.storage import without_secrets

LARGE = np.arange(1 << 17, dtype="f8")


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        path, server = Path(self.translate_path(self.path)), self.server
        if self.path in server.failing:
            return self.send_error(server.failing[self.path])
        if not path.is_file():
            return super().do_GET()
        data = path.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and server.has_ranges:
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{len(data)}")
            data = data[int(wanted[1]) : int(wanted[2]) + 1]
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        server.sent += len(data)
        return self.wfile.write(data[: server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture(params=[True, False], ids=["ranges", "whole"])
def server(request, tmp_path, monkeypatch):
    (tmp_path / "run/step 1").mkdir(parents=True)
    np.save(tmp_path / "run/large.npy", LARGE)
    np.savez(tmp_path / "run/step 1/é#.npz", a=LARGE[:5])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.has_ranges, server.failing, server.cut_at, server.sent = request.param, {}, None, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # The client hangs up on what it did not ask for.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_folder_a_file_and_an_archive_read_as_they_do_on_disk(server, tmp_path):
    shutil.make_archive(tmp_path / "run", "zip", tmp_path / "run")
    for place in ("run", "run/", "run/large.npy", "run.zip", "run.zip/large.npy"):
        assert lists_of(f"{server.url}/{place}") == lists_of(f"{tmp_path}/{place}")
    with local_copy(f"{server.url}/run") as copy:
        assert lists_of(copy) == lists_of(tmp_path / "run")


def test_only_the_header_is_fetched_until_values_are_wanted(server):
    collect(f"{server.url}/run/large.npy")
    assert (server.sent < LARGE.nbytes / 8) == server.has_ranges


def test_a_connection_that_is_cut_is_an_error(server):
    server.cut_at = 100_000
    arrays, errors = outcome(f"{server.url}/run")
    assert "large" not in arrays
    assert "run/large.npy: the request failed" in errors["large"]


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_folder_that_cannot_be_listed_is_no_shorter_run(server, status):
    server.failing["/run/step%201/"] = status
    with pytest.raises(TwinrunError, match="run/step 1/"):
        collect(f"{server.url}/run")


def test_inspect_takes_a_url_and_prints_no_secret(server, cli):
    signed = server.url.replace("//", "//me:hunter2@") + "/run/{}.npy?signature=hunter2"
    assert "large  float64  [131072]" in cli("inspect", signed.format("large")).stdout
    absent = cli("inspect", signed.format("absent"))
    assert f"{server.url}/run/absent.npy does not exist" in absent.stderr
    assert "hunter2" not in absent.stderr


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@host/run", "https://host/run"),
        ("https://me:a/b+c@host/run@2", "https://host/run@2"),
        ("ftp://me:123@host:21/run", "ftp://host:21/run"),
        ("ftp://me@corp:p@ss@host/run", "ftp://host/run"),
        ("zip://a::https://me:pw@host/a.zip?sig=x@y", "zip://a::https://host/a.zip"),
        ("http://host:80/run@2", "http://host:80/run@2"),
        ("http://[::1]:80/run@2", "http://[::1]:80/run@2"),
        ("abfs://container@account/run", "abfs://container@account/run"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize("ending", ["?signature=hunter2", "/#top"])
def test_a_folder_with_a_query_is_not_read_as_copies_of_its_index(server, ending):
    with pytest.raises(TwinrunError, match="is a folder, so its URL cannot") as refusal:
        collect(f"{server.url}/run{ending}")
    assert "hunter2" not in str(refusal.value)


def test_a_snapshot_may_lie_at_a_url_and_a_contract_may_not(server, cli, tmp_path):
    cli("snapshot", "run", "-o", "run.snapshot.json")
    assert cli("compare", f"{server.url}/run.snapshot.json", "run").returncode == 0
    np.save(tmp_path / "run/large.npy", LARGE + 1)
    assert cli("compare", f"{server.url}/run.snapshot.json", "run", "--json", "r").returncode == 1
    contract = server.url.replace("//", "//me:SECRET@") + "/limits.toml"
    refused = cli("compare", "run", "run", "--json", "r", "--contract", contract)
    assert (refused.returncode, "is a URL" in refused.stderr) == (2, True)
    assert "SECRET" not in refused.stderr + refused.stdout + (tmp_path / "r").read_text()
